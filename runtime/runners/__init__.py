"""One runner per runtime, and the table of what each target needs in order to run.

To add a target, write its runner in this package and add a line to `RUNTIMES`. The package is copied to Linux boards,
so this file needs only Python 3.10 and NumPy.
"""

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from burstport.errors import BurstportError

# Where a figure came from:
#   device      the target hardware
#   host        the real runtime on this computer
#   emulated    the maker's own code on other hardware: QEMU, a vendor's simulator, a software GPU
#   replayed    anything else that stands in for the runtime
#   unverified  nothing ran
Evidence = Literal["device", "host", "emulated", "replayed", "unverified"]
TIMED_EVIDENCE = ("device", "host")  # nothing else is given a latency

DeviceKind = Literal["android", "ios", "ssh", "qemu"]
Worker = Literal["python", "cpp", "swift", "tool"]  # the program that serves a job on a device


@dataclass(frozen=True)
class TargetRuntime:
    """How one target's artifacts run. Code is named as "module:name" in this package, and imported when needed."""

    runners: tuple[str, ...]  # for this computer, best evidence first; all but the last have `is_available()`
    workers: Mapping[DeviceKind, Worker] = field(default_factory=dict)  # the other devices that can run it
    checked_at_export: bool = False  # its real runtime is installed wherever it can be exported
    timeout_seconds: int = 600  # the default limit on one job
    compute_units: tuple[str, ...] = ("all",)  # what --compute-units may choose
    integer_dtype: str | None = None  # the one type that it takes for integers and booleans, if it has only one
    build_flag: str | None = None  # the option of `build-runner` that adds its delegate to the C++ runner
    compatibility_check: str | None = None  # compares what an artifact was built with to what the device has
    benchmark_tool: str | None = None  # the runtime's own, for a "tool" worker. It times, and returns no outputs


_COMPUTE_UNITS = ("all", "cpu", "cpu-gpu", "cpu-neural-engine")

RUNTIMES = {
    "executorch": TargetRuntime(
        ("executorch:ExecuTorchRunner",),
        {"android": "cpp", "ios": "swift", "ssh": "cpp", "qemu": "cpp"},
        checked_at_export=True,
    ),
    "executorch-vulkan": TargetRuntime(
        ("replays.delegates:VulkanReplay",), {"android": "cpp", "ssh": "cpp"}, build_flag="--vulkan"
    ),
    "executorch-qnn": TargetRuntime(
        ("qualcomm:QnnSimulator", "qualcomm:NoSimulator"),
        {"android": "cpp"},
        build_flag="--qnn",
        compatibility_check="qualcomm:check_phone",
    ),
    "executorch-coreml": TargetRuntime(
        ("replays.delegates:CoreMLDelegateRunner", "replays.delegates:CoreMLDelegateReplay"), {"ios": "swift"}
    ),
    "coreml": TargetRuntime(
        ("coreml:CoreMLRunner", "replays.coreml:CoreMLReplay"),
        {"ios": "swift"},
        compute_units=_COMPUTE_UNITS,
        integer_dtype="int32",
    ),
    "coreai": TargetRuntime(("coreai:CoreAIRunner",), checked_at_export=True),
    "litert": TargetRuntime(
        ("litert.runner:LiteRTRunner",),
        {"android": "tool"},
        checked_at_export=True,
        compute_units=("all", "cpu", "gpu"),
        benchmark_tool="litert.benchmark_model:BenchmarkModel",
    ),
    "onnx": TargetRuntime(("onnx:OnnxRunner",), {"ssh": "python"}, checked_at_export=True),
    "tensorrt": TargetRuntime(
        ("tensorrt:TensorRTRunner", "replays.tensorrt:TensorRTReplay"),
        {"ssh": "python"},
        timeout_seconds=1800,  # the first job builds the engine
    ),
}


class Runner(Protocol):
    """One loaded artifact.

    A runner may also have a static `check()`, which returns the versions in use or refuses with what is missing; and
    a clock of its own, as `time(inputs)` and `last_run_ms`.
    """

    runtime: str  # its name and version
    evidence: Evidence

    def __init__(self, artifact: Path, threads: int) -> None: ...

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """Run once, and return the milliseconds spent in each kind of operator."""


class Emulation:
    """Base of a runner that runs the maker's own code on other hardware than the target's. It has no latency."""

    runtime: str
    evidence: Evidence = "emulated"

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        raise BurstportError(f"{self.runtime} gives no latency. Time the bundle on its device, with --device.")


class Replay(Emulation):
    """Base of a runner that interprets the artifact without the target's runtime."""

    evidence: Evidence = "replayed"
    unchecked: str  # one sentence: what a pass here says nothing about


def target_runtime(target: str) -> TargetRuntime:
    if target not in RUNTIMES:
        raise BurstportError(f"This version of Burstport cannot run a bundle for {target}. Upgrade it.")
    return RUNTIMES[target]


def find_runner(target: str, *, hardware_only: bool = False) -> type[Runner]:
    """Return the runner with the best evidence that this computer can give.

    With `hardware_only`, a runner that is not available and has a `check` refuses with what it lacks.
    """
    *preferred, last = target_runtime(target).runners
    for candidate in preferred:
        runner = import_named(candidate)
        if runner.is_available():
            return runner
        if hardware_only and hasattr(runner, "check"):
            runner.check()
    return import_named(last)


def import_named(name: str) -> Any:
    """Import a "module:name" of `RUNTIMES`."""
    module, attribute = name.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "burstport")
