"""Operators that the networks need and PyTorch lacks, or runs slowly."""

from burstport.errors import require

require("torch", "torch", "torchvision")

from burstport.ops.deform import deform_conv2d  # noqa: E402
from burstport.ops.scan import selective_scan  # noqa: E402

__all__ = ["deform_conv2d", "selective_scan"]
