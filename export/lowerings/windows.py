"""Windows, shifts, borders and enlargements, as slices, concatenations and permutes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten, is_float, shape
from .rewriting import Lowering, lowering, trace_in


def resized(sizes: Sequence[int], axis: int, size: int) -> list[int]:
    """A copy of the shape `sizes`, with `size` along `axis`."""
    return [size if at == axis % len(sizes) else old for at, old in enumerate(sizes)]


def per_axis(sizes: Sequence[int], axes: int) -> list[int]:
    """Write out a stride, padding or dilation, which ATen lets one number give for all axes."""
    return list(sizes) * (axes // len(sizes))


def pad_axis(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return F.pad(x, [0, 0] * (x.dim() - 1 - axis % x.dim()) + [before, after])


def windows_along(x: Tensor, axis: int, size: int, step: int, dilation: int = 1) -> Tensor:
    """(..., n, ...) -> (..., windows, size, ...), in as many slices as windows overlap."""
    span = (size - 1) * dilation + 1
    count, blocks = (x.shape[axis] - span) // step + 1, math.ceil(span / step)
    length = (count + blocks - 1) * step
    flat = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    flat = pad_axis(flat[:, :length], 1, 0, max(0, length - x.shape[axis])).reshape(len(flat), -1, step, flat.shape[2])
    if dilation == 1:
        windows = torch.cat([flat[:, at : at + count] for at in range(blocks)], 2)[:, :, :size]
    else:
        places = (divmod(at * dilation, step) for at in range(size))
        windows = torch.cat([flat[:, block : block + count, phase : phase + 1] for block, phase in places], 2)
    return windows.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :])


@lowering("overlapping-windows", aten.im2col.default)
def overlapping_windows(
    x: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Any:
    """Compute `F.unfold` in NHWC, so that every copy moves whole pixels."""
    *batch, channels = x.shape[:-2]
    x = F.pad(
        x.reshape(-1, *x.shape[-3:]).permute(0, 2, 3, 1).flatten(2), [padding[1] * channels] * 2 + [padding[0]] * 2
    )
    x = windows_along(x, 1, kernel[0], stride[0], dilation[0]).unflatten(3, (-1, channels))
    x = windows_along(x, 3, kernel[1], stride[1], dilation[1])
    return x.permute(0, 5, 2, 4, 1, 3).reshape(*batch, channels * kernel[0] * kernel[1], -1)


@lowering("sliding-windows", aten.unfold.default, when=lambda node: len(shape(node)) > 1)
def sliding_windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.dim()
    return windows_along(x, axis, size, step).movedim(axis + 1, -1)


@lowering("roll", aten.roll.default)
def roll(x: Tensor, shifts: list[int], axes: list[int]) -> Tensor:
    rolled = x if axes else x.flatten()
    for shift, axis in zip(shifts, axes or [0], strict=True):
        if cut := -shift % rolled.shape[axis]:
            rolled = torch.cat(rolled.split([cut, rolled.shape[axis] - cut], axis)[::-1], axis)
    return rolled.reshape(x.shape)


def _border(node: Node) -> dict[str, bool]:
    return {"mirror": node.target is aten.reflection_pad2d.default}


def _crops(node: Node) -> Any:
    """Pad first and crop afterwards, since a reflection may read what the other side's crop removes."""
    x, padding, *fill = arguments(node).values()
    if min(padding) >= 0:
        return None
    pad: Any = node.target
    widths = [max(0, width) for width in padding]
    padded = add_call(node.graph, pad, (x, widths, *fill), node) if any(widths) else x

    def cropped(x: Tensor) -> Tensor:
        for axis, before in enumerate(padding[::2], 1):
            x = x.narrow(-axis, max(0, -before), shape(node)[-axis])
        return x

    return trace_in(node, cropped, (padded,))


_BORDERS = (aten.replication_pad2d.default, aten.reflection_pad2d.default)
negative_padding = Lowering("negative-padding", (aten.constant_pad_nd.default, *_BORDERS), _crops)


def _needs_concatenation(node: Node) -> bool:
    return not is_float(node) or not math.isfinite(arguments(node)["value"])


def pad_by_concatenation(x: Tensor, padding: list[int], fill: float) -> Tensor:
    for axis, widths in enumerate(zip(padding[::2], padding[1::2], strict=True), 1):
        before, after = (x.new_full(resized(x.shape, -axis, width), fill) for width in widths)
        x = torch.cat([part for part in (before, x, after) if part.numel()], -axis)
    return x


# Converters cannot pad integers or booleans, or with a fill that is not finite.
special_padding = lowering("special-padding", aten.constant_pad_nd.default, when=_needs_concatenation)(
    pad_by_concatenation
)


@lowering("border", *_BORDERS, when=_border)
def border(x: Tensor, padding: list[int], *, mirror: bool) -> Tensor:
    for axis, before, after in ((-1, *padding[:2]), (-2, *padding[2:])):
        size = x.shape[axis]
        if mirror:
            start = [x.narrow(axis, 1, before).flip(axis)] if before else []
            end = [x.narrow(axis, size - 1 - after, after).flip(axis)] if after else []
        else:
            start, end = [x.narrow(axis, 0, 1)] * before, [x.narrow(axis, size - 1, 1)] * after
        x = torch.cat([*start, x, *end], axis)
    return x


@lowering("pixel-shuffle", aten.pixel_shuffle.default)
def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    height, width = x.shape[-2:]
    cells = x.reshape(-1, factor, factor, height, width).permute(0, 3, 1, 4, 2)
    return cells.reshape(*x.shape[:-3], -1, height * factor, width * factor)


@lowering("pixel-unshuffle", aten.pixel_unshuffle.default)
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    height, width = x.shape[-2] // factor, x.shape[-1] // factor
    cells = x.reshape(-1, height, factor, width, factor).permute(0, 2, 4, 1, 3)
    return cells.reshape(*x.shape[:-3], -1, height, width)


def _whole_factors(node: Node) -> dict[str, list[int]] | None:
    sides = list(zip(shape(node)[2:], shape(node.args[0])[2:], strict=True))
    factors = [large // small for large, small in sides]
    exact = all(large % small == 0 for large, small in sides) and node.args[2] in (None, factors)
    return {"factors": factors} if exact else None


@lowering("nearest-enlargement", aten.upsample_nearest2d.vec, when=_whole_factors)
def nearest_enlargement(x: Tensor, *_: Any, factors: list[int]) -> Tensor:
    batch, channels, height, width = x.shape
    pixels = torch.cat([x.permute(0, 2, 3, 1).reshape(-1, channels)] * factors[1], 1)
    rows = torch.cat([pixels.reshape(batch * height, -1)] * factors[0], 1)
    return rows.reshape(batch, height * factors[0], width * factors[1], channels).permute(0, 3, 1, 2)
