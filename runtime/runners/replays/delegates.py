"""A saved .pte whose delegate this computer lacks, replayed: its own operators in PyTorch, and then each delegate's."""

import json
import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from burstport.allowed_operators import find_operator
from burstport.errors import BurstportError, require

from .. import Emulation
from ..executorch import ExecuTorchRunner

require("executorch", "executorch", "torch")
import torch  # noqa: E402
from executorch.exir import schema  # noqa: E402
from executorch.exir._serialize._program import deserialize_pte_binary  # noqa: E402
from executorch.exir.tensor import get_scalar_type  # noqa: E402

Delegate = Callable[[list[torch.Tensor]], list[torch.Tensor]]

COPIES = ("executorch_prim::et_view", "dim_order_ops::_to_dim_order_copy", "dim_order_ops::_clone_dim_order")
PACKAGE_FILES = ("Manifest.json", "Data/com.apple.CoreML/model.mlmodel", "Data/com.apple.CoreML/weights/weight.bin")


class CoreMLDelegateRunner(ExecuTorchRunner):
    """The macOS wheel has the Core ML delegate built in."""

    @staticmethod
    def is_available() -> bool:
        return sys.platform == "darwin"


class ProgramReplay(Emulation):
    def __init__(self, artifact: Path, threads: int) -> None:
        try:
            self.file = deserialize_pte_binary(artifact.read_bytes())
            self.plan = self.file.program.execution_plan[0]
        except Exception as error:  # its errors share no base class
            raise BurstportError(f"{artifact} is not a whole ExecuTorch program ({error}). Export it again.") from error
        self.artifact = artifact
        payloads = self.file.program.backend_delegate_data
        self.delegates = [self.open_delegate(payloads[each.processed.index].data) for each in self.plan.delegates]

    def open_delegate(self, payload: bytes) -> Delegate:
        raise NotImplementedError

    @torch.no_grad()
    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arenas = [torch.zeros(size, dtype=torch.uint8) for size in self.plan.non_const_buffer_sizes]
        values: dict[int, Any] = {}

        def value(at: int) -> Any:
            if at not in values:
                values[at] = self._decode(self.plan.values[at].val, value, arenas)
            return values[at]

        for at, array in zip(self.plan.inputs, inputs, strict=True):
            value(at).copy_(torch.tensor(array))
        for step in (instruction.instr_args for instruction in self.plan.chains[0].instructions):
            arguments = list(map(value, step.args))
            if isinstance(step, schema.DelegateCall):
                results = self.delegates[step.delegate_index](arguments)  # it takes the inputs, which come first
                for place, result in zip(arguments[-len(results) :], results, strict=True):
                    place.copy_(result.reshape(place.shape))
            elif (kernel := self.plan.operators[step.op_index]).name in COPIES:
                arguments[-1].copy_(arguments[0].reshape(arguments[-1].shape))
            else:
                call_operator(f"{kernel.name.replace('::', '.')}.{kernel.overload}", arguments, self.artifact)
        return [value(at).numpy().copy() for at in self.plan.outputs]

    def _decode(self, item: Any, value: Callable[[int], Any], arenas: list[torch.Tensor]) -> Any:
        match item:
            case schema.Tensor():
                return self._tensor(item, arenas)
            case schema.IntList() | schema.TensorList() | schema.OptionalTensorList():
                return [None if part < 0 else value(part) for part in item.items]
            case schema.Double():
                return float(item.double_val)
        return next(iter(vars(item).values()), None)

    def _tensor(self, item: schema.Tensor, arenas: list[torch.Tensor]) -> torch.Tensor:
        """In its planned place. A reshape is no instruction, only a second tensor in the same place."""
        dtype, order = get_scalar_type(item.scalar_type), list(item.dim_order)
        sizes = [item.sizes[axis] for axis in order]
        if place := item.allocation_info:
            memory = arenas[place.memory_id][place.memory_offset :][: math.prod(sizes) * dtype.itemsize]
            stored = memory.view(dtype).view(sizes)
        elif item.data_buffer_idx:
            stored = read_tensor(self.file.program.constant_buffer[item.data_buffer_idx].storage, dtype, sizes)
        else:
            stored = torch.zeros(sizes, dtype=dtype)
        return stored.permute([order.index(axis) for axis in range(len(order))])


def read_tensor(data: bytes, dtype: torch.dtype, sizes: list[int]) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype, count=math.prod(sizes)).reshape(sizes)


def call_operator(name: str, arguments: list[Any], source: Path) -> Any:
    """Call a tensor operator on its arguments in order, ignoring any more. A bundle must reach no other code."""
    function = find_operator(name, source)
    given = {}
    for part, value in zip(function._schema.arguments, arguments, strict=False):
        if "ScalarType" in str(part.real_type) and value is not None:
            value = get_scalar_type(value)
        # The Vulkan delegate stores 0 and 0.0 as one value, and converts on reading.
        given[part.name] = int(value) if isinstance(value, float) and "int" in str(part.type) else value
    return function(**given)


class VulkanReplay(ProgramReplay):
    runtime = "a replay of the saved Vulkan graph in PyTorch"

    def open_delegate(self, payload: bytes) -> Delegate:
        from .vulkan_graph import VulkanGraph

        store = self.file.named_data
        return VulkanGraph(payload, self.artifact, lambda key: bytes(store.buffers[store.pte_data[key].buffer_index]))


class CoreMLDelegateReplay(ProgramReplay):
    runtime = "a replay of the Core ML packages in the saved program"

    def open_delegate(self, payload: bytes) -> Delegate:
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
            package = CoreMLReplay(Path(folder), threads=1)

        def call(arguments: list[torch.Tensor]) -> list[torch.Tensor]:
            inputs = {name: tensor.numpy() for name, tensor in zip(names, arguments, strict=False)}
            return [torch.tensor(result) for result in package.run(inputs)]

        return call
