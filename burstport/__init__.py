"""Burstport puts burst-photography networks on phones."""
