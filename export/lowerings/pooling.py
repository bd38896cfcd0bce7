"""Pooling of any kind, as the plain 2-D pooling that every runtime computes alike."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten, only_first_result_used, shape
from .indexing import take
from .rewriting import Lowering, lowering, trace_in
from .windows import per_axis


def _geometry(node: Node, axes: int) -> list[list[int]]:
    """The kernel size, stride, padding and dilation, each written out for every axis."""
    given = arguments(node)
    settings = given["kernel_size"], given["stride"] or given["kernel_size"], given["padding"], given.get("dilation")
    return [per_axis(setting or [1], axes) for setting in settings]


def _overhangs(node: Node) -> list[int]:
    """How far the last window reaches past the padding, down and across. Only `ceil_mode` makes that positive."""
    sides = zip(shape(node.args[0])[-2:], shape(node)[-2:], *_geometry(node, 2), strict=True)
    return [(count - 1) * step + (size - 1) * gap + 1 - side - 2 * pad for side, count, size, step, pad, gap in sides]


def _pad_widths(padding: list[int], overhangs: list[int]) -> list[int]:
    return [padding[1], padding[1] + max(0, overhangs[1]), padding[0], padding[0] + max(0, overhangs[0])]


def _pictures(x: Tensor) -> Tensor:
    return x if x.dim() == 4 else x[None]


def _plain_average(node: Node) -> Node | None:
    """Pool over explicit zero padding, and correct each window's divisor by a constant factor."""
    x, *_, counts_padding, divisor = arguments(node).values()
    (kernel, stride, padding, _), overhangs = _geometry(node, 2), _overhangs(node)
    if len(shape(node)) == 4 and max(overhangs) <= 0 and not divisor and kernel != [1, 1]:
        node.args, node.kwargs = (x, kernel, stride, padding, False, counts_padding), {}
        return None

    def over_zeros(x: Tensor) -> Tensor:
        x = F.pad(x, _pad_widths(padding, overhangs))
        return x[..., :: stride[0], :: stride[1]] if kernel == [1, 1] else F.avg_pool2d(x, kernel, stride)

    ones = torch.ones(1, 1, *shape(x)[-2:])
    factor = aten.avg_pool2d(ones, *list(arguments(node).values())[1:]) / over_zeros(ones)
    return trace_in(node, lambda x: (over_zeros(_pictures(x)) * factor.to(x.dtype)).reshape(shape(node)), (x,))


plain_average = Lowering("plain-average", (aten.avg_pool2d.default,), _plain_average)


def _averages_its_padding(node: Node) -> bool:
    given = arguments(node)
    return any(given["padding"]) and given["count_include_pad"] and not given["ceil_mode"]


@lowering("padded-average", aten.avg_pool2d.default, when=_averages_its_padding)
def padded_average(x: Tensor, kernel: list[int], stride: list[int], padding: list[int], *rest: Any) -> Tensor:
    return F.avg_pool2d(F.pad(x, [padding[-1]] * 2 + [padding[0]] * 2), kernel, stride, divisor_override=rest[2])


def _skips_its_padding(node: Node) -> bool:
    return any(arguments(node)["padding"]) and not arguments(node)["count_include_pad"]


@lowering("unpadded-divisor", aten.avg_pool2d.default, when=_skips_its_padding)
def unpadded_divisor(x: Tensor, kernel: list[int], stride: list[int], padding: list[int], *_: Any) -> Tensor:
    """Average over the padding too, and divide by the share of each window that lies inside."""
    inside = F.avg_pool2d(torch.ones(1, 1, *x.shape[2:], dtype=x.dtype), kernel, stride, padding)
    return F.avg_pool2d(x, kernel, stride, padding) / inside


def _plain_max(node: Node) -> Node | None:
    """Runtimes lack dilation and 1×1 windows, and differ on a `ceil_mode` window that would start in the padding."""
    x = node.all_input_nodes[0]
    (kernel, stride, padding, dilation), overhangs = _geometry(node, 2), _overhangs(node)
    regular = max(overhangs) <= 0 or min(overhangs) >= 0
    if len(shape(node)) == 4 and regular and dilation == [1, 1] and kernel != [1, 1]:
        node.args, node.kwargs = (x, kernel, stride, padding, dilation, max(overhangs) > 0), {}
        return None

    def by_slices(x: Tensor) -> Tensor:
        x = F.pad(x, _pad_widths(padding, overhangs), value=-math.inf)
        for axis in (-2, -1):
            span = (shape(node)[axis] - 1) * stride[axis] + 1
            starts = range(0, kernel[axis] * dilation[axis], dilation[axis])
            x = functools.reduce(torch.maximum, (x.narrow(axis, start, span) for start in starts))
            x = aten.slice(x, axis, 0, span, stride[axis])
        return x

    return trace_in(node, by_slices, (x,))


plain_max = Lowering("plain-max", (aten.max_pool2d.default,), _plain_max)


def _padded_max(node: Node) -> Node | None:
    """LiteRT's converter takes SAME on one axis and VALID on the other for SAME, and its runtime then overruns."""
    (kernel, stride, padding, dilation), overhangs = _geometry(node, 2), _overhangs(node)
    is_centred = all(size == 2 * pad + 1 for size, pad in zip(kernel, padding, strict=True))
    if max(overhangs) <= 0 and (is_centred or not any(padding)):
        return None

    def padded(x: Tensor) -> Tensor:
        return aten.max_pool2d(F.pad(x, _pad_widths(padding, overhangs), value=-math.inf), kernel, stride, 0, dilation)

    return trace_in(node, padded, node.args[:1])


padded_max = Lowering("padded-max", (aten.max_pool2d.default,), _padded_max)


def _without_indices(node: Node) -> list[Node] | None:
    if not only_first_result_used(node):
        return None
    return [add_call(node.graph, aten.max_pool2d.default, tuple(arguments(node).values()), node)]


max_without_indices = Lowering("max-without-indices", (aten.max_pool2d_with_indices.default,), _without_indices)


def _pool_volume(node: Node) -> Any:
    """Pool each plane, and then along the depth."""
    given, is_max = arguments(node), node.target is aten.max_pool3d_with_indices.default
    if is_max and not only_first_result_used(node):
        return None

    def pool(x: Tensor, geometry: list[list[int]], divisor: int | None) -> Tensor:
        if is_max:
            return aten.max_pool2d(x, *geometry, given["ceil_mode"])
        return aten.avg_pool2d(x, *geometry[:3], given["ceil_mode"], given["count_include_pad"], divisor)

    def pooled(x: Tensor) -> Any:
        geometry, divisor = _geometry(node, 3), given.get("divisor_override")
        planes = pool(x.reshape(-1, *x.shape[-3:]), [part[1:] for part in geometry], divisor)
        depthwise = [[part[0], neutral] for part, neutral in zip(geometry, (1, 1, 0, 1), strict=True)]
        volume = pool(planes.flatten(2)[None], depthwise, divisor and 1).reshape(*x.shape[:-3], -1, *planes.shape[2:])
        return [volume] if is_max else volume

    return trace_in(node, pooled, node.args[:1])


pool_volume = Lowering("pool-volume", (aten.avg_pool3d.default, aten.max_pool3d_with_indices.default), _pool_volume)


@lowering(
    "adaptive-max", aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default, when=only_first_result_used
)
def adaptive_max(x: Tensor, counts: list[int]) -> list[Tensor]:
    """Uneven windows are looked up, and the shorter ones repeat their last pixel."""
    sides = x.shape[-len(counts) :]
    if len(counts) == 2 and not any(side % count for side, count in zip(sides, counts, strict=True)):
        return [F.max_pool2d(x, [side // count for side, count in zip(sides, counts, strict=True)])]
    for axis, (side, count) in enumerate(zip(sides, counts, strict=True), x.dim() - len(counts)):
        windows = [range(at * side // count, -(-(at + 1) * side // count)) for at in range(count)]
        places = [window[min(tap, len(window) - 1)] for tap in range(max(map(len, windows))) for window in windows]
        moved = take(x, axis, torch.tensor(places)).movedim(axis, 0)
        x = moved.reshape(len(places) // count, -1).amax(0).reshape(count, *moved.shape[1:]).movedim(0, axis)
    return [x]
