"""Reduced precision: which nodes stay in fp32, the quantization parameters of the rest, and the PSNR that it costs."""

from .training import fake_quantize

__all__ = ["fake_quantize"]
