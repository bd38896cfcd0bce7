"""One runner per runtime. To add one, write its module and list it here."""

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from burstport.errors import BurstportError

# Where a figure came from: the target hardware, the real runtime on this computer, a simulation, or nowhere.
Evidence = Literal["device", "host", "emulated", "unverified"]

# Best evidence first. All but the last of each have a static method `is_available`.
RUNNERS = {
    "executorch": ("executorch:ExecuTorchRunner",),
    "executorch-vulkan": ("replays.delegates:VulkanReplay",),
    "executorch-qnn": ("qualcomm:QnnSimulator", "qualcomm:NoSimulator"),
    "executorch-coreml": ("replays.delegates:CoreMLDelegateRunner", "replays.delegates:CoreMLDelegateReplay"),
    "coreml": ("coreml:CoreMLRunner", "replays.coreml:CoreMLReplay"),
    "onnx": ("onnx:OnnxRunner",),
    "tensorrt": ("tensorrt:TensorRTRunner", "replays.tensorrt:TensorRTReplay"),
}


class Runner(Protocol):
    """One loaded artifact."""

    runtime: str  # its name and version
    evidence: Evidence

    def __init__(self, artifact: Path, threads: int) -> None: ...

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """Milliseconds in each kind of operator, in one run."""


class Emulation:
    """A runner that stands in for hardware that is not here. Its speed says nothing of that hardware's."""

    runtime: str
    evidence: Evidence = "emulated"

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        raise BurstportError(f"{self.runtime} gives no latency. Time the bundle on its device, with --device.")


def find_runner(target: str) -> type[Runner]:
    """The runner with the best evidence that this computer can give."""
    if target not in RUNNERS:
        raise BurstportError(f"A bundle for {target} cannot run on this computer.")
    for candidate in RUNNERS[target]:
        module, name = candidate.split(":")
        runner = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        if candidate == RUNNERS[target][-1] or runner.is_available():
            break
    return runner


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "burstport")
