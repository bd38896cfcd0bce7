"""Small, named, exact rewrites of the graph. Each target lists the ones that it wants."""

from .rewriting import Lowering, lower, made_by, only

__all__ = ["Lowering", "lower", "made_by", "only"]
