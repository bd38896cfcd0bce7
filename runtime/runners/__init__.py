"""One runner per runtime. To add one, write its module and list it here."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from burstport.errors import BurstportError

# Where a figure came from: the target hardware, the real runtime on this computer, a simulation, or nowhere.
Evidence = Literal["device", "host", "emulated", "unverified"]

RUNNERS = {"executorch": "executorch:ExecuTorchRunner", "onnx": "onnx:OnnxRunner"}


class Runner(Protocol):
    """One loaded artifact."""

    runtime: str  # its name and version
    evidence: Evidence

    def __init__(self, artifact: Path, threads: int) -> None: ...

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """Milliseconds in each kind of operator, in one run."""


def find_runner(target: str) -> type[Runner]:
    if target not in RUNNERS:
        raise BurstportError(f"A bundle for {target} cannot run on this computer.")
    module, name = RUNNERS[target].split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
