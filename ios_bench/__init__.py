"""The Swift runner for Core ML and ExecuTorch, and the driver that takes it to an iPhone."""

from .iphone import IPhone, attached_ios

__all__ = ["IPhone", "attached_ios"]
