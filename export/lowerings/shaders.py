"""Lowerings to the forms that ExecuTorch's Vulkan backend computes correctly. vulkan_rules.py states its limits."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ...runtime.runners.replays.vulkan_rules import MAX_TEXTURE_SIDE, PACKINGS, TEXEL, WORKGROUP_ROWS, fills_workgroups
from ..graph import add_call, arguments, aten, is_constant, is_float, shape
from .folding import sides
from .rewriting import Lowering, lowering


def _is_plain_2d(node: Node) -> bool:
    return len(shape(node)) == 4 and not arguments(node)["transposed"]


@lowering("stacked-batch", aten.convolution.default, when=lambda node: _is_plain_2d(node) and shape(node)[0] > 1)
def stacked_batch(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Convolve a batch as one tall picture, with zeros between its members, since the shaders take a batch of one.

    A batch that would be taller than a texture becomes several such pictures.
    """
    stride, padding, dilation, _, _, groups = settings
    channels, height, width = x.shape[1:]
    rows = (height + 2 * padding[0] - dilation[0] * (weight.shape[2] - 1) - 1) // stride[0] + 1
    pitch = max(rows, math.ceil((height + padding[0]) / stride[0]))

    def convolve(part: Tensor) -> Tensor:
        batch = len(part)
        tall = F.pad(part, (0, 0, 0, pitch * stride[0] - height)).transpose(0, 1).reshape(1, channels, -1, width)
        tall = F.conv2d(tall, weight, bias, stride, padding, dilation, groups)[:, :, : batch * pitch]
        tall = F.pad(tall, (0, 0, 0, batch * pitch - tall.shape[2]))
        return tall.reshape(len(weight), batch, pitch, -1).transpose(0, 1)[:, :, :rows]

    fitting = max((MAX_TEXTURE_SIDE - 2 * padding[0]) // (pitch * stride[0]), 1)
    results = [convolve(x[start : start + fitting]) for start in range(0, len(x), fitting)]
    return torch.cat(results) if len(results) > 1 else results[0]


def _has_wide_groups(node: Node) -> bool:
    given = arguments(node)
    depthwise = shape(given["weight"])[:2] == (given["groups"], 1)
    return _is_plain_2d(node) and given["groups"] > 1 and not depthwise and is_constant(given["weight"])


@lowering("ungrouped", aten.convolution.default, when=_has_wide_groups)
def ungrouped(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Give a grouped convolution one dense kernel, with zeros between the groups. The shaders ignore `groups`."""
    *geometry, _, _, groups = settings
    own = torch.eye(groups, dtype=weight.dtype).view(groups, 1, groups, 1, 1, 1)
    dense = weight.reshape(groups, -1, 1, *weight.shape[1:]) * own
    return F.conv2d(x, dense.reshape(len(weight), -1, *weight.shape[2:]), bias, *geometry)


def _pads_and_dilates(node: Node) -> bool:
    given = arguments(node)
    return _is_plain_2d(node) and any(given["padding"]) and max(given["dilation"]) > 1


@lowering("padded-dilation", aten.convolution.default, when=_pads_and_dilates)
def padded_dilation(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, _, _, groups = settings
    return F.conv2d(F.pad(x, [padding[-1]] * 2 + [padding[0]] * 2), weight, bias, stride, 0, dilation, groups)


def _explicit_window(node: Node) -> Node | None:
    """PyTorch lets one number stand for both axes, and an empty stride for the window's size. The backend does not."""
    given = arguments(node)
    if node.target is aten.convolution.default and len(shape(node)) != 4:
        return None
    if all(len(x) == 2 for x in given.values() if isinstance(x, list | tuple)):
        return None
    given["stride"] = given["stride"] or given["kernel_size"]
    args = [[x[0], x[-1]] if isinstance(x, list | tuple) else x for x in given.values()]
    return add_call(node.graph, node.target, args, node)  # type: ignore[arg-type]


_POOLS = (aten.avg_pool2d.default, aten.max_pool2d.default, aten.max_pool2d_with_indices.default)
explicit_window = Lowering("explicit-window", (*_POOLS, aten.convolution.default), _explicit_window)


def _along_texture(x: Tensor, axis: int, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Compute `function(x, axis)`, which keeps the axis, on three axes that fit a texture and fill its workgroups."""
    axis %= x.dim()
    outer, count, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    for view, along in (([count, *sides(inner)], 0), ([*sides(outer), count], 2), ([outer, count, inner], 1)):
        # A row that is too long for a texture goes in a buffer, whose shaders work along the last axis only.
        if math.prod(view) == x.numel() and max(view[:2] if along == 2 else view) <= MAX_TEXTURE_SIDE:
            result = _in_whole_workgroups(x.reshape(view), along, function)
            return result.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    # The other axes do not factor into two short sides, so pad them to a square.
    moved, side = x.movedim(axis, -1), math.isqrt(outer * inner - 1) + 1
    square = F.pad(moved.reshape(-1, count), (0, 0, 0, side * side - outer * inner)).reshape(side, side, count)
    rows = _in_whole_workgroups(square, 2, function).flatten(0, 1)[: outer * inner]
    return rows.reshape(*moved.shape[:-1], -1).movedim(-1, axis)


def _in_whole_workgroups(x: Tensor, axis: int, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Pad the other two axes as little as fills the workgroups in every packing, and crop the result."""
    step = TEXEL * WORKGROUP_ROWS
    choices = [[size] if at == axis else [size, math.ceil(size / step) * step] for at, size in enumerate(x.shape)]
    padded = min((s for s in itertools.product(*choices) if fills_workgroups(s, axis, PACKINGS)), key=math.prod)
    padding = [side for at in (2, 1, 0) for side in (0, padded[at] - x.shape[at])]
    result = function(F.pad(x, padding), axis)
    return result[tuple(slice(None if at == axis else size) for at, size in enumerate(x.shape))]


def _on_floats(node: Node) -> dict[str, Any] | None:
    x = node.args[0]
    takes = is_float(x) and shape(x) and all(shape(x)) and not arguments(node).get("dtype")
    return {"operator": node.target} if takes else None


@lowering(
    "texture-reduction", aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default, when=_on_floats
)
def texture_reduction(x: Tensor, axes: list[int] | None, keep: bool, *_: Any, operator: Any) -> Tensor:
    """Reduce one axis at a time, on three axes. With four, a texture's depth mixes the batch and the channels."""
    axes = axes or list(range(x.dim()))
    for axis in sorted(axis % x.dim() for axis in axes)[::-1]:
        x = _along_texture(x, axis, lambda part, along: operator(part, [along], True))
    return x if keep else x.squeeze(axes)


@lowering("texture-softmax", aten._softmax.default, aten._log_softmax.default, when=_on_floats)
def texture_softmax(x: Tensor, axis: int, _: bool, *, operator: Any) -> Tensor:
    """The shader's result is undefined unless its rows fill every workgroup."""
    return _along_texture(x, axis, lambda part, along: operator(part, along, False))


def _lacks_weights(node: Node) -> bool:
    given = arguments(node)
    return given["weight"] is None or given["bias"] is None


@lowering("affine-norm", aten.native_layer_norm.default, when=_lacks_weights)
def affine_norm(x: Tensor, sizes: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    weight, bias = x.new_ones(sizes) if weight is None else weight, x.new_zeros(sizes) if bias is None else bias
    return torch.native_layer_norm(x, sizes, weight, bias, eps)


@lowering("gelu", aten.gelu.default, when=lambda node: arguments(node)["approximate"] == "none")
def gelu(x: Tensor, _: str) -> Tensor:
    """The shader computes the tanh approximation whichever is asked for, and that is off by up to 5e-4."""
    near = x.clamp(-5.5, 5.5)
    square = near * near
    series = (((square * 2.2383701e-6 - 6.1165412e-5) * square - 2.4970715e-4) * square + 0.07293756) * square
    return x * torch.sigmoid(near * (series + 1.5956563))  # fitted to 3e-6


@lowering("log", aten.log.default, when=lambda node: is_float(node.args[0]))
def log(x: Tensor) -> Tensor:
    """The only shader for a logarithm is to base 10."""
    return x.log10() * math.log(10)


@lowering("maximum", aten.maximum.default, when=lambda node: all(map(is_float, node.args)))
def maximum(a: Tensor, b: Tensor) -> Tensor:
    """There is a shader for the minimum only."""
    return -torch.minimum(-a, -b)


def _whole_scalars(node: Node) -> None:
    """The delegate stores 1 and 1.0 as one value, whichever comes first, and a convolution's groups must be an int."""
    node.args = tuple(int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 2**31 else x for x in node.args)


whole_scalars = Lowering(
    "whole-scalars", (aten.clamp.default, aten.hardtanh.default, aten.constant_pad_nd.default), _whole_scalars
)
