"""Running, verifying and timing bundles. An ONNX bundle needs no PyTorch for any of it."""

from .bench import bench
from .loader import load
from .photo import run
from .verify import verify

__all__ = ["bench", "load", "run", "verify"]
