"""Reduced precision: what must stay fp32, the ranges of the rest, and what that costs the picture."""

from .training import fake_quantize

__all__ = ["fake_quantize"]
