"""The export targets. To add one, write its module and add a line to `TARGET_MODULES`."""

import importlib

from burstport.errors import BurstportError

from .target import Converted, Target

# The module that defines each target, in its dict `TARGETS`. It is imported only when that target is asked for.
TARGET_MODULES = {
    "executorch": "xnnpack",
    "executorch-vulkan": "vulkan",
    "executorch-qnn": "qnn",
    "executorch-coreml": "coreml",
    "coreml": "coreml",
    "coreai": "coreai",
    "litert": "litert",
    "onnx": "onnx",
    "tensorrt": "tensorrt",
}


def find_target(name: str) -> Target:
    if name not in TARGET_MODULES:
        raise BurstportError(f"There is no target {name!r}. The targets are {', '.join(TARGET_MODULES)}.")
    return importlib.import_module(f"{__name__}.{TARGET_MODULES[name]}").TARGETS[name]


__all__ = ["TARGET_MODULES", "Converted", "Target", "find_target"]
