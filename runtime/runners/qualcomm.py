"""Qualcomm's x86 build of its NPU library, which compiles for a phone and simulates one."""

import ctypes
import importlib
import os
import platform
import re
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError, require

from . import Emulation, Evidence
from .native_log import without_native_log

LIBRARIES = ("libQnnSystem.so", "libQnnHtp.so")
WRONG_COMPUTER = "Qualcomm's NPU compiler and simulator run only on x86-64 Linux"


def sdk_version(root: Path) -> str:
    """Read the version of a QAIRT SDK, such as 2.37.0, from its sdk.yaml."""
    path = root / "sdk.yaml"
    found = re.search(r"^version: *['\"]?(\d+\.\d+\.\d+)", path.read_text("utf-8"), re.M) if path.is_file() else None
    if found is None:
        raise BurstportError(
            f"{root} is not a whole SDK: it has no sdk.yaml with a version. Point QNN_SDK_ROOT at a whole SDK, "
            "such as qairt/2.37.0.250724, and give --qnn the same."
        )
    return found[1]


def check_phone(built_with: Mapping[str, str], phone: Mapping[str, str]) -> None:
    """Refuse a program that was compiled for another chip, or by a newer QAIRT than the phone's runner has."""
    chip, compiled_by = built_with.get("chip"), built_with.get("qairt")
    # The number names the design: a QCS8550 or an SM8550P is an SM8550.
    if chip and re.findall(r"^(?:SM|QC[MS])(\d{4})", phone["chip"]) != re.findall(r"\d{4}", chip):
        raise BurstportError(
            f"This bundle was compiled for the NPU of {chip}, and the phone's chip is {phone['chip'] or 'unknown'}. "
            "Export it with --option chip= and the phone's chip, or for executorch-vulkan."
        )
    if compiled_by and _release(compiled_by) > _release(phone["qairt"]):
        raise BurstportError(
            f"This bundle was compiled by QAIRT {compiled_by}, and the runner's {phone['qairt']} cannot load it. "
            f"Build the runner with --qnn and QAIRT {compiled_by} or later, or export with QNN_SDK_ROOT set to the "
            "runner's SDK."
        )


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:2]]


def load_libraries() -> str:
    """Make ExecuTorch use the SDK at QNN_SDK_ROOT, or else the onnxruntime-qnn wheel's. Returns its version."""
    if not QnnSimulator.is_available():
        raise BurstportError(f"{WRONG_COMPUTER}. Export there, or use executorch-vulkan for the same phones.")
    # Where this is not set at all, ExecuTorch downloads an SDK.
    if root := os.environ.setdefault("QNN_SDK_ROOT", ""):
        folder, version = Path(root, "lib", "x86_64-linux-clang"), sdk_version(Path(root))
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

    @classmethod
    def check(cls) -> str:
        from .executorch import ExecuTorchRunner

        return f"{cls.runtime} ({load_libraries()}) in {ExecuTorchRunner.runtime}"

    def __init__(self, artifact: Path, threads: int) -> None:
        from .executorch import ExecuTorchRunner

        self.runtime = self.check()
        with without_native_log():
            self._held = [ExecuTorchRunner(artifact, threads)]
        weakref.finalize(self, _release_quietly, self._held)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with without_native_log():
            return self._held[0](inputs)


def _release_quietly(held: list) -> None:
    """Drop the runner without the log that the library prints as it shuts down."""
    with without_native_log():
        held.clear()


class NoSimulator(Emulation):
    runtime = f"none: {WRONG_COMPUTER}"
    evidence: Evidence = "unverified"

    @staticmethod
    def check() -> str:
        raise BurstportError(f"{WRONG_COMPUTER}. Verify the bundle there, or on a phone with --device android.")

    def __init__(self, artifact: Path, threads: int) -> None:
        self.check()
