"""Scores for a network or a bundle, beside the classical baselines."""
