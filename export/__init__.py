"""From PyTorch to a bundle."""

from burstport.errors import require
from burstport.signature import Picture, Signature

require("torch", "torch", "torchvision")

from .cpu_only import on_cpu  # noqa: E402
from .cuda_packages import make_importable  # noqa: E402
from .exporter import export  # noqa: E402
from .layer_check import compare_layers  # noqa: E402
from .tuning import tune  # noqa: E402

make_importable()

__all__ = ["Picture", "Signature", "compare_layers", "export", "on_cpu", "tune"]
