"""The graph that ExecuTorch saved for its Vulkan delegate, checked against vulkan_rules.py and replayed in PyTorch.

Each operator computes in fp32. A result that is stored as fp16 is truncated, which Vulkan allows and some GPUs do.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from executorch.backends.vulkan.serialization import vulkan_graph_schema as schema
from executorch.backends.vulkan.serialization.vulkan_graph_serialize import (
    extract_vk_flatbuffer,
    flatbuffer_to_vk_graph,
)
from torch import Tensor
from torch.nn import functional as F

from burstport.errors import BurstportError

from .program import call_operator, read_tensor
from .vulkan_rules import (
    CLEAR_SPARE_LANES,
    PACKINGS,
    READ_SPARE_LANES,
    SPOIL_SPARE_LANES,
    Operand,
    find_objection,
    is_too_long_to_copy,
    reads_spare_lanes,
)


def _convolve_int8(x: Tensor, scale: float, zero: int, weight: Tensor, _: Tensor, scales: Tensor, *rest: Any) -> Tensor:
    """An int8 convolution. Weights are (outputs, height·width·inputs), or (height, width, channels) if depthwise."""
    result_scale, result_zero, bias, kernel, stride, padding, dilation, groups, activation = rest
    if weight.dim() == 3:
        weight = weight.permute(2, 0, 1)[:, None]
    else:
        weight = weight[:, : kernel[0] * kernel[1] * x.shape[1] // groups].reshape(len(weight), *kernel, -1)
        weight = weight.permute(0, 3, 1, 2)
    weight, bias = weight * scales[: len(weight), None, None, None], None if bias is None else bias[: len(weight)]
    result = F.conv2d(_dequantize(x, scale, zero), weight, bias, stride, padding, dilation, groups)
    return _quantize(result.relu() if activation == "relu" else result, result_scale, result_zero)


def _linear_int8(x: Tensor, scale: float, zero: int, weight: Tensor, _: Tensor, scales: Tensor, *rest: Any) -> Tensor:
    result_scale, result_zero, bias, activation = rest
    pointwise = result_scale, result_zero, bias, [1, 1], 1, 0, 1, 1, activation
    return _convolve_int8(x.reshape(-1, x.shape[-1], 1, 1), scale, zero, weight, _, scales, *pointwise)


def _quantize(x: Tensor, scale: float, zero: int, *_: Any) -> Tensor:
    return ((x / scale).round() + zero).clamp(-128, 127)


def _dequantize(x: Tensor, scale: float, zero: int, *_: Any) -> Tensor:
    return (x.float() - zero) * scale


def _add_int8(a: Tensor, b: Tensor, *settings: Any) -> Tensor:
    return _quantize(_dequantize(a, *settings[:2]) + settings[6] * _dequantize(b, *settings[2:4]), *settings[4:6])


_OWN_OPERATORS: dict[str, Any] = {
    "aten._to_copy.default": lambda x, *_: x,
    "aten.gelu.default": lambda x, _: F.gelu(x, approximate="tanh"),  # as the shader does
    "dim_order_ops._to_dim_order_copy.default": lambda x, *_: x,
    "et_vk.conv_with_clamp.default": lambda *args: torch.convolution(*args[:9]).clamp(*args[9:]),
    "et_vk.prepack.default": lambda x: x,
    "et_vk.q8ta_add.default": _add_int8,
    "et_vk.q8ta_conv2d.default": _convolve_int8,
    "et_vk.q8ta_conv2d_dw.default": _convolve_int8,
    "et_vk.q8ta_conv2d_pw.default": _convolve_int8,
    "et_vk.q8ta_linear.default": _linear_int8,
    "et_vk.q8ta_linear_gemv.default": _linear_int8,
    "et_vk.q8ta_relu.default": lambda x, *settings: _quantize(_dequantize(x, *settings[:2]).relu(), *settings[2:]),
    "et_vk.rms_norm.default": lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps),
    "quantized_decomposed.dequantize_per_tensor.default": _dequantize,
    "quantized_decomposed.quantize_per_tensor.default": _quantize,
}


def read_graph(payload: bytes) -> schema.VkGraph:
    return flatbuffer_to_vk_graph(extract_vk_flatbuffer(payload))


def first_objection(graph: schema.VkGraph) -> str | None:
    """Name the first call that the real backend would refuse or get wrong, with the reason, or return None."""

    def describe(at: int) -> Any:
        match item := graph.values[at].value:
            case schema.VkTensor():
                is_texture = item.storage_type != schema.VkStorageType.BUFFER and item.memory_layout in PACKINGS
                packings = (int(item.memory_layout),) if is_texture else ()
                return Operand(tuple(item.dims), _dtype(item), item.constant_id >= 0, packings)
            case schema.ValueList():
                return list(map(describe, item.items))
        return _plain_value(item)

    for x in map(describe, (*graph.input_ids, *graph.output_ids)):
        if isinstance(x, Operand) and is_too_long_to_copy(x):
            return f"copying a buffer of {list(x.sizes)} to or from the GPU: it needs too many workgroups in a row"
    spoiled: set[int] = set()  # the textures whose spare lanes may not be finite
    for call in graph.chain:
        *args, result = map(describe, call.args)
        reads_spoiled = call.name in READ_SPARE_LANES and call.args[READ_SPARE_LANES[call.name][0]] in spoiled
        if reads_spoiled and reads_spare_lanes(call.name, [x.sizes for x in args[:2]]):
            return f"{call.name}: it would multiply a texel's spare lanes, which may be NaN, by zero"
        passes_on = call.name not in CLEAR_SPARE_LANES and spoiled.intersection(call.args[:-1])
        if (call.name in SPOIL_SPARE_LANES or passes_on) and getattr(result, "packings", None):
            spoiled.add(call.args[-1])
        if call.name == "quantized_decomposed.dequantize_per_channel.default":
            return f"{call.name}: the layer that reads these int8 weights has no int8 shader"
        if objection := find_objection(call.name, args, result if isinstance(result, list) else [result]):
            return f"{call.name}: {objection}"
    return None


class VulkanGraph:
    """One delegate call. `read_constant` returns the bytes that the program stores under a key."""

    def __init__(self, payload: bytes, source: Path, read_constant: Callable[[str], bytes]) -> None:
        self.source, self.graph = source, read_graph(payload)
        if objection := first_objection(self.graph):
            raise BurstportError(
                f"{source} would fail on ExecuTorch's Vulkan backend, at {objection}. Export it again."
            )
        self.values = [item.value for item in self.graph.values]
        self.constants = {
            at: read_tensor(read_constant(self.graph.constants[item.constant_id].named_key), _dtype(item), item.dims)
            for at, item in enumerate(self.values)
            if isinstance(item, schema.VkTensor) and item.constant_id >= 0
        }
        self.last_use = {at: call for call in self.graph.chain for used in call.args for at in self._parts(used)}

    def __call__(self, arguments: list[Tensor]) -> list[Tensor]:
        known = dict(self.constants)
        for at, tensor in zip(self.graph.input_ids, arguments, strict=False):
            self._store(at, tensor, known)
        for call in self.graph.chain:
            self.run_call(call, known)
            for at in (at for used in call.args for at in self._parts(used)):
                if self.last_use[at] is call and at not in self.graph.output_ids:
                    known.pop(at, None)
        return [known[at] for at in self.graph.output_ids]

    def run_call(self, call: schema.OperatorCall, known: dict[int, Tensor]) -> None:
        """Add the results of `call` to the tensors that are `known`, by their places among the graph's values."""
        given = [self._load(at, known) for at in call.args[:-1]]
        own = _OWN_OPERATORS.get(call.name)
        self._store(call.args[-1], own(*given) if own else call_operator(call.name, given, self.source), known)

    def _parts(self, at: int) -> list[int]:
        return self.values[at].items if isinstance(self.values[at], schema.ValueList) else [at]

    def _load(self, at: int, known: dict[int, Tensor]) -> Any:
        match item := self.values[at]:
            case schema.VkTensor():
                is_index = known[at].dtype == torch.int32
                return (
                    known[at].float() if known[at].is_floating_point() else known[at].long() if is_index else known[at]
                )
            case schema.ValueList():
                return [self._load(part, known) for part in item.items]
        return _plain_value(item)

    def _store(self, at: int, result: Any, known: dict[int, Tensor]) -> None:
        for part, tensor in zip(self._parts(at), [result] if isinstance(result, Tensor) else result, strict=True):
            known[part] = _stored_as(tensor, _dtype(self.values[part])).reshape(self.values[part].dims).contiguous()


def _stored_as(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert `x` as badly as a GPU may: towards zero if to fp16, though still to infinity if it overflows."""
    rounded = x.to(dtype)
    if dtype != torch.float16:
        return rounded
    went_outwards = (rounded.abs() > x.abs()) & rounded.isfinite()
    return (rounded.view(torch.int16) - went_outwards.short()).view(torch.float16)


def _plain_value(item: Any) -> Any:
    if isinstance(item, schema.Double):  # the shaders read it as fp32, in which the largest double is infinite
        number = float(item.double_val)
        return number if abs(number) <= torch.finfo(torch.float32).max else number * math.inf
    return next(iter(vars(item).values()), None)


def _dtype(tensor: schema.VkTensor) -> torch.dtype:
    return getattr(torch, schema.VkDataType(tensor.datatype).name.lower())
