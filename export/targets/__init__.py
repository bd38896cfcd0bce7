"""Where a graph can go. To add a target, write its module and list it here."""

import importlib

from burstport.errors import BurstportError

from .target import Converted, Target

# Each module has a dict `TARGETS` with these names.
TARGET_MODULES = {
    "executorch": "xnnpack",
    "executorch-vulkan": "vulkan",
    "executorch-qnn": "qnn",
    "executorch-coreml": "coreml",
    "coreml": "coreml",
    "onnx": "onnx",
    "tensorrt": "tensorrt",
}


def find_target(name: str) -> Target:
    if name not in TARGET_MODULES:
        raise BurstportError(f"There is no target {name!r}. The targets are {', '.join(TARGET_MODULES)}.")
    return importlib.import_module(f"{__name__}.{TARGET_MODULES[name]}").TARGETS[name]


__all__ = ["TARGET_MODULES", "Converted", "Target", "find_target"]
