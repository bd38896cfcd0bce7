"""Small, named, exact rewrites of the graph. Each target lists the ones that it wants."""

from .rewriting import Lowering, lower, only

__all__ = ["Lowering", "lower", "only"]
