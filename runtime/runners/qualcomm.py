"""Qualcomm's x86 build of its NPU library, which compiles for a phone and simulates one."""

import ctypes
import importlib
import os
import platform
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError, require

from . import Emulation, Evidence
from .native_log import without_native_log

LIBRARIES = ("libQnnSystem.so", "libQnnHtp.so")
WRONG_COMPUTER = "Qualcomm's NPU compiler and simulator run only on x86-64 Linux"


def load_libraries() -> str:
    """Make ExecuTorch use the SDK at QNN_SDK_ROOT, or else the onnxruntime-qnn wheel's. Returns which it is."""
    if not QnnSimulator.is_available():
        raise BurstportError(f"{WRONG_COMPUTER}. Export there, or use executorch-vulkan for the same phones.")
    # Where this is not set at all, ExecuTorch downloads an SDK.
    if root := os.environ.setdefault("QNN_SDK_ROOT", ""):
        folder, version = Path(root, "lib", "x86_64-linux-clang"), Path(root).name
    else:
        require("qnn", "onnxruntime_qnn")
        wheel = importlib.import_module("onnxruntime_qnn")
        folder, version = Path(wheel.LIB_DIR_FULL_PATH), wheel.build_and_package_info.qnn_version
    try:
        with without_native_log():
            for name in LIBRARIES:  # once loaded, they are found by name, with no LD_LIBRARY_PATH
                ctypes.CDLL(str(folder / name))
        # ExecuTorch will make their C++ runtime global. Unless the system's is ahead of it, libraries that load
        # later get a mixture of the two, and importing ONNX Runtime crashes.
        for name in ("libgcc_s.so.1", "libstdc++.so.6"):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise BurstportError(
            f"Cannot load Qualcomm's library: {error}. Point QNN_SDK_ROOT at a whole SDK, or unset it."
        ) from error
    return f"QAIRT {version}"


class QnnSimulator(Emulation):
    runtime = "Qualcomm's x86 simulator of its NPU"

    @staticmethod
    def is_available() -> bool:
        return (platform.system(), platform.machine()) == ("Linux", "x86_64")

    def __init__(self, artifact: Path, threads: int) -> None:
        from .executorch import ExecuTorchRunner

        self.runtime = f"{self.runtime} ({load_libraries()}) in {ExecuTorchRunner.runtime}"
        with without_native_log():
            self._held = [ExecuTorchRunner(artifact, threads)]
        weakref.finalize(self, _release_quietly, self._held)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with without_native_log():
            return self._held[0](inputs)


def _release_quietly(held: list) -> None:
    """The library reports on standard output as it shuts down."""
    with without_native_log():
        held.clear()


class NoSimulator(Emulation):
    runtime = f"none: {WRONG_COMPUTER}"
    evidence: Evidence = "unverified"

    def __init__(self, artifact: Path, threads: int) -> None:
        raise BurstportError(f"{WRONG_COMPUTER}. Verify the bundle there, or on a phone with --device android.")
