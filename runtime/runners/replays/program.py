"""Replaying a saved .pte: its CPU operators run in PyTorch, and a subclass replays each delegate call."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from burstport.allowed_operators import find_operator
from burstport.errors import BurstportError, describe_error, require
from burstport.torch_internals import operator_schema

from .. import Replay

require("executorch", "executorch", "torch")
import torch  # noqa: E402
from executorch.exir import schema  # noqa: E402
from executorch.exir.tensor import get_scalar_type  # noqa: E402

from burstport.executorch_internals import deserialize_pte_binary, get_operator_names  # noqa: E402

Delegate = Callable[[list[torch.Tensor]], list[torch.Tensor]]

COPIES = ("executorch_prim::et_view", "dim_order_ops::_to_dim_order_copy", "dim_order_ops::_clone_dim_order")


def missing_kernels(plan: schema.ExecutionPlan) -> list[str]:
    """The ATen operators outside the delegates for which the stock runtime has no kernel."""
    needed = {f"{kernel.name}.{kernel.overload}" for kernel in plan.operators if kernel.name.startswith("aten::")}
    return sorted(name.replace("::", ".") for name in needed.difference(get_operator_names()))


class ProgramReplay(Replay):
    def __init__(self, artifact: Path, threads: int) -> None:
        try:
            self.file = deserialize_pte_binary(artifact.read_bytes())
            self.plan = self.file.program.execution_plan[0]
        except Exception as error:  # its errors share no base class
            raise BurstportError(
                f"{artifact} is not a whole ExecuTorch program ({describe_error(error)}). Export it again."
            ) from error
        if missing := missing_kernels(self.plan):
            raise BurstportError(
                f"{artifact} would not load: ExecuTorch has no kernel for {missing[0]}. Export it again."
            )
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
            elif kernel.name == "aten::remainder" and not arguments[0].is_floating_point():
                arguments[-1].copy_(arguments[0].fmod(arguments[1]))  # ExecuTorch's kernel keeps the dividend's sign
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
        """Make the tensor at its planned place in memory. A reshape is just a second tensor at the same place."""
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
    """Call an allowed operator on `arguments`, which are in its schema's order. Any beyond the schema are ignored."""
    function = find_operator(name, source)
    given = {}
    for part, value in zip(operator_schema(function).arguments, arguments, strict=False):
        if "ScalarType" in str(part.real_type) and value is not None:
            value = get_scalar_type(value)
        # The Vulkan delegate stores 0 and 0.0 as one value, and converts on reading.
        given[part.name] = int(value) if isinstance(value, float) and "int" in str(part.type) else value
    return function(**given)
