"""From PyTorch to a bundle."""

from burstport.errors import require

require("torch", "torch", "torchvision")

from .exporter import export  # noqa: E402

__all__ = ["export"]
