"""Lowerings to the forms that ExecuTorch's Vulkan backend computes correctly. vulkan_rules.py states its limits."""

import functools
import itertools
import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ...runtime.runners.replays.vulkan_rules import (
    BINARY_OPERATORS,
    CLEAR_SPARE_LANES,
    MAX_TEXTURE_SIDE,
    MIN_SOFTMAX_LENGTH,
    PACKINGS,
    READ_SPARE_LANES,
    SPOIL_SPARE_LANES,
    TEXEL,
    TILED_KERNELS,
    WORKGROUP_ROWS,
    fills_workgroups,
    lacks_depthwise_shader,
    possible_packings,
    reads_spare_lanes,
)
from ..graph import add_call, arguments, aten, dtype, is_constant, is_float, shape
from ..tags import quantization_of
from .folding import sides
from .nonfinite import may_be_infinite
from .rewriting import Lowering, lowering, trace_in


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


def _pad_first(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, _, _, groups = settings
    return F.conv2d(F.pad(x, [padding[-1]] * 2 + [padding[0]] * 2), weight, bias, stride, 0, dilation, groups)


def _is_float_depthwise(node: Node) -> bool:
    given = arguments(node)
    return _is_plain_2d(node) and shape(given["weight"])[:2] == (given["groups"], 1) and quantization_of(node) != "int8"


def _pads_untiled_depthwise(node: Node) -> bool:
    given = arguments(node)
    return _is_float_depthwise(node) and any(given["padding"]) and shape(given["weight"])[2:] not in TILED_KERNELS


padded_dilation = lowering("padded-dilation", aten.convolution.default, when=_pads_and_dilates)(_pad_first)
padded_depthwise = lowering("padded-depthwise", aten.convolution.default, when=_pads_untiled_depthwise)(_pad_first)


def _is_irregular_depthwise(node: Node) -> bool:
    given = arguments(node)
    kernel = shape(given["weight"])
    return _is_float_depthwise(node) and lacks_depthwise_shader(kernel, given["stride"], given["dilation"])


@lowering("irregular-depthwise", aten.convolution.default, when=_is_irregular_depthwise)
def irregular_depthwise(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Widen the kernel with zeros to 3×3 or 5×5. A larger one runs at every position, and the result is thinned."""
    stride, padding, dilation, _, _, groups = settings
    height, width = weight.shape[2:]
    if max(height, width) <= 5:
        side = 3 if max(height, width) <= 3 else 5
        down, across = side - height, side - width
        x = F.pad(x, (0, across * dilation[1], 0, down * dilation[0]))
        return F.conv2d(x, F.pad(weight, (0, across, 0, down)), bias, stride, padding, dilation, groups)
    spread = F.pad(weight.reshape(groups, height, 1, width, 1), (0, dilation[1] - 1, 0, 0, 0, dilation[0] - 1))
    spread = spread.reshape(groups, 1, height * dilation[0], -1)
    kernel = spread[:, :, : (height - 1) * dilation[0] + 1, : (width - 1) * dilation[1] + 1]
    return F.conv2d(x, kernel, bias, 1, padding, 1, groups)[:, :, :: stride[0], :: stride[1]]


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
    """The shader's result is undefined unless its rows fill every workgroup. Too short an axis is written out."""
    if x.shape[axis] >= MIN_SOFTMAX_LENGTH:
        return _along_texture(x, axis, lambda part, along: operator(part, along, False))
    values = x.split(1, axis)
    shifted = x - functools.reduce(torch.maximum, values)
    powers = shifted.exp()
    total = functools.reduce(torch.add, powers.split(1, axis))
    return powers / total if operator is aten._softmax.default else shifted - total.log()


def _lacks_constant_weights(node: Node) -> Any:
    given = arguments(node)
    return not (is_constant(given["weight"]) and is_constant(given["bias"])) and {
        "constant": all(x is None or is_constant(x) for x in (given["weight"], given["bias"]))
    }


@lowering("affine-norm", aten.native_layer_norm.default, when=_lacks_constant_weights)
def affine_norm(x: Tensor, sizes: list[int], weight: Any, bias: Any, eps: float, *, constant: bool) -> Any:
    ones, zeros = x.new_ones(sizes), x.new_zeros(sizes)
    weight, bias = ones if weight is None else weight, zeros if bias is None else bias
    if constant:
        return torch.native_layer_norm(x, sizes, weight, bias, eps)
    normalized, *statistics = torch.native_layer_norm(x, sizes, ones, zeros, eps)
    return [normalized * weight + bias, *statistics]


@lowering("gelu", aten.gelu.default, when=lambda node: arguments(node)["approximate"] == "none")
def gelu(x: Tensor, _: str) -> Tensor:
    """The shader computes the tanh approximation whichever is asked for, and that is off by up to 5e-4."""
    near = x.clamp(-5.5, 5.5)
    square = near * near
    series = (((square * 2.2383701e-6 - 6.1165412e-5) * square - 2.4970715e-4) * square + 0.07293756) * square
    return x * torch.sigmoid(near * (series + 1.5956563))  # fitted to 3e-6


@lowering("log", aten.log.default, when=lambda node: is_float(node.args[0]))
def log(x: Tensor) -> Tensor:
    """The only shader for a logarithm is to base 10. Dividing also clears the spare lanes."""
    return x.log10() / math.log10(math.e)


@lowering("maximum", aten.maximum.default, when=lambda node: all(map(is_float, node.args)))
def maximum(a: Tensor, b: Tensor) -> Tensor:
    """There is a shader for the minimum only."""
    return -torch.minimum(-a, -b)


@lowering("gather-rows", aten.embedding.default)
def gather_rows(table: Tensor, places: Tensor, *_: Any) -> Tensor:
    """`embedding` needs a constant table, and may put it in a texture of any length."""
    rows, width = places.flatten(), table.shape[1]
    if all(PACKINGS[-1] in possible_packings(sizes) for sizes in (table.shape, [len(rows)])):
        found = table.index_select(0, rows)
    else:
        found = table.gather(0, rows[:, None].expand(-1, width))
    return found.reshape(*places.shape, width)


def _count_from_start(node: Node) -> Node | None:
    """`gather` misreads a negative axis, and a slice does not clamp its start."""
    x, axis, *rest = arguments(node).values()
    if node.target is aten.gather.default and axis < 0:
        return add_call(node.graph, aten.gather.default, (x, axis + len(shape(x)), rest[0]), node)
    if node.target is aten.slice.Tensor and (rest[0] or 0) < -shape(x)[axis]:
        return add_call(node.graph, aten.slice.Tensor, (x, axis, 0, *rest[1:]), node)
    return None


count_from_start = Lowering("count-from-start", (aten.gather.default, aten.slice.Tensor), _count_from_start)


@lowering("nonzero-mask", aten._to_copy.default, when=lambda node: dtype(node) == torch.bool)
def nonzero_mask(x: Tensor, *_: Any) -> Tensor:
    return x != 0


def _with_one_axis(node: Node) -> Node | None:
    """The shaders for two operands fail on a result with no axes."""
    if shape(node):
        return None
    target: Any = node.target
    return trace_in(
        node,
        lambda *args: target(*(x.reshape(1) if isinstance(x, Tensor) else x for x in args), **node.kwargs).reshape(()),
        node.args,
    )


one_axis = Lowering("one-axis", tuple(attrgetter(name)(aten) for name in BINARY_OPERATORS), _with_one_axis)


def _may_have_spoiled_lanes(node: Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        source = pending.pop()
        if str(source.target) in SPOIL_SPARE_LANES:
            return True
        if str(source.target) not in CLEAR_SPARE_LANES:
            pending += [x for x in source.all_input_nodes if x not in seen]
            seen.update(source.all_input_nodes)
    return str(node.target) not in CLEAR_SPARE_LANES and may_be_infinite(node)


def _clear_spare_lanes(node: Node) -> Node | None:
    """Divide a layer's input by 1, since only that shader writes zeros to the lanes of a texel that hold no value."""
    place = READ_SPARE_LANES[str(node.target)][0]
    source: Any = node.args[place]
    if quantization_of(node) == "int8" or not reads_spare_lanes(str(node.target), list(map(shape, node.args[:2]))):
        return None
    if is_constant(source) or not _may_have_spoiled_lanes(source):
        return None
    node.update_arg(place, trace_in(node, lambda x: x / x.new_ones(()), (source,)))
    return node


_PRODUCTS = (aten.linear.default, aten.mm.default, aten.bmm.default, aten.addmm.default)
clear_spare_lanes = Lowering("clear-spare-lanes", (aten.convolution.default, *_PRODUCTS), _clear_spare_lanes)
