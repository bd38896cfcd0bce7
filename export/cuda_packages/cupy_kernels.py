"""PWC-Net's cost volume as a CuPy kernel, which DBSR and many flow networks keep in a file of their own."""

import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from .correlation import spatial_correlation_sample

KERNEL, FUNCTION = "kernel_Correlation_updateOutput", "_FunctionCorrelation"
SHIFTS = 9
# The kernel's shifts and its mean over the channels. Other networks have changed these and kept the names.
KERNEL_MARKS = ("top_channel % 9 - 4;", "top_channel / 9 - 4;", "total_sum / (float)sumelems")


class CostVolume:
    @staticmethod
    def apply(first: Tensor, second: Tensor) -> Tensor:
        return spatial_correlation_sample(first, second, patch_size=SHIFTS).flatten(1, 2) / first.shape[1]


def _memoize(**_: Any) -> Any:
    return lambda function: function


# Enough for that file to be imported. Libraries that find `cupy` loaded ask whether their input is its `ndarray`.
CUPY = {"memoize": _memoize, "util": types.SimpleNamespace(memoize=_memoize), "ndarray": type("ndarray", (), {})}


def is_imported_by_kernel_file() -> bool:
    """Whether the import in progress comes from that file. Other code tries `import cupy` to look for a GPU."""
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    path = Path(frame.f_code.co_filename)
    return path.is_file() and _holds_kernel(path.read_text(errors="replace"))


def kernel_files() -> Iterator[dict[str, Any]]:
    """The globals of each loaded module that holds the kernel."""
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is types.ModuleType else {}
        if FUNCTION in names and _holds_kernel(str(names.get(KERNEL))):
            yield names


def _holds_kernel(source: str) -> bool:
    return all(mark in source for mark in (KERNEL, *KERNEL_MARKS))
