"""Running, verifying and timing bundles. An ONNX bundle needs no PyTorch for any of it."""

from .bench import bench
from .loader import load
from .photo import make_contact_sheet, run
from .report import write_report
from .verify import verify

__all__ = ["bench", "load", "make_contact_sheet", "run", "verify", "write_report"]
