"""The C++ runner for ExecuTorch, and the drivers that take it to an Android phone or an emulated ARM core."""

from .android import Android, attached_android
from .qemu import Qemu

__all__ = ["Android", "Qemu", "attached_android"]
