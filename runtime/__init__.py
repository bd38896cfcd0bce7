"""Running, verifying and timing bundles. An ONNX bundle needs no PyTorch for any of it."""

from .engine import load
from .latency.bench import bench
from .parity.verify import verify
from .photo import make_contact_sheet, run
from .report import write_report

__all__ = ["bench", "load", "make_contact_sheet", "run", "verify", "write_report"]
