"""The runners for a .pte whose delegate is Vulkan or Core ML."""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from burstport.errors import require

from ..executorch import ExecuTorchRunner
from .program import Delegate, ProgramReplay

if TYPE_CHECKING:
    from .coreml import CoreMLReplay

require("executorch", "executorch", "torch")
import torch  # noqa: E402

PACKAGE_FILES = ("Manifest.json", "Data/com.apple.CoreML/model.mlmodel", "Data/com.apple.CoreML/weights/weight.bin")


class CoreMLDelegateRunner(ExecuTorchRunner):
    """The macOS wheel has the Core ML delegate built in."""

    @staticmethod
    def is_available() -> bool:
        return sys.platform == "darwin"


class VulkanReplay(ProgramReplay):
    runtime = "a replay of the saved Vulkan graph in PyTorch"
    unchecked = "No shader ran, so this says nothing of a GPU's driver, its memory, or faults in the shaders."

    def open_delegate(self, payload: bytes) -> Delegate:
        from .vulkan_graph import VulkanGraph

        store = self.file.named_data
        return VulkanGraph(payload, self.artifact, lambda key: bytes(store.buffers[store.pte_data[key].buffer_index]))


class CoreMLDelegateReplay(ProgramReplay):
    runtime = "a replay of the Core ML packages in the saved program"
    unchecked = "Core ML did not run, so this says nothing of Apple's compiler and kernels, or the Neural Engine."

    def open_delegate(self, payload: bytes) -> Delegate:
        package, names = open_core_ml_payload(payload)

        def call(arguments: list[torch.Tensor]) -> list[torch.Tensor]:
            inputs = {name: tensor.numpy() for name, tensor in zip(names, arguments, strict=False)}
            return [torch.tensor(result) for result in package.run(inputs)]

        return call


def open_core_ml_payload(payload: bytes) -> tuple["CoreMLReplay", list[str]]:
    """Open the package that one delegate call holds. Also returns the names of its inputs, in the call's order."""
    from .coreml import CoreMLReplay

    # The payload is a folder: its files' bytes, then an index of them in JSON, written backwards.
    index = json.JSONDecoder().raw_decode(payload[::-1].decode("latin-1"))[0]["nodes"]

    def read(path: str) -> bytes:
        entry = index[-1]
        for name in path.split("/"):
            entry = index[entry["children"][name]]
        return payload[entry["dataRegion"]["offset"] :][: entry["dataRegion"]["size"]]

    names = json.loads(read("metadata.json"))["inputNames"]
    with tempfile.TemporaryDirectory(suffix=".mlpackage") as folder:
        Path(folder, PACKAGE_FILES[-1]).parent.mkdir(parents=True)
        for file in PACKAGE_FILES:
            with suppress(KeyError):  # a package may have no weights
                Path(folder, file).write_bytes(read(f"model.mlpackage/{file}"))
        return CoreMLReplay(Path(folder), threads=1), names
