"""Moved to engine.py."""

from .engine import LoadedBundle, conform, load, thread_count

__all__ = ["LoadedBundle", "conform", "load", "thread_count"]
