"""Layers that the networks and their presets share."""
