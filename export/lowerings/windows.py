"""Windows, shifts, borders and enlargements, as slices, concatenations and permutes."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten, shape
from .rewriting import Lowering, lowering

MAX_RESIZED = 1024  # a product's work for each pixel grows with the side


def pad_axis(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return F.pad(x, [0, 0] * (x.dim() - 1 - axis) + [before, after])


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


@lowering("overlapping-windows", aten.im2col.default, when=lambda node: len(shape(node)) == 3)
def overlapping_windows(
    x: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Any:
    """Compute `F.unfold` in NHWC, so that every copy moves whole pixels."""
    batch, channels = x.shape[:2]
    x = F.pad(x.permute(0, 2, 3, 1).flatten(2), [padding[1] * channels] * 2 + [padding[0]] * 2)
    x = windows_along(x, 1, kernel[0], stride[0], dilation[0]).unflatten(3, (-1, channels))
    x = windows_along(x, 3, kernel[1], stride[1], dilation[1])
    return x.permute(0, 5, 2, 4, 1, 3).reshape(batch, channels * kernel[0] * kernel[1], -1)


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


def _border(node: Node) -> dict[str, bool] | None:
    padding: Any = node.args[1]
    return {"mirror": node.target is aten.reflection_pad2d.default} if min(padding) >= 0 else None


@lowering("border", aten.replication_pad2d.default, aten.reflection_pad2d.default, when=_border)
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


def _is_short(node: Node) -> dict[str, Any] | None:
    short = len(shape(node)) == 4 and max(shape(node.args[0])[2:]) <= MAX_RESIZED
    return {"resize": node.target} if short else None


@lowering(
    "separable-resize",
    *(aten.upsample_bicubic2d.vec, aten.upsample_nearest2d.vec, aten._adaptive_avg_pool2d.default),
    when=_is_short,
)
def separable_resize(x: Tensor, *settings: Any, resize: Any) -> Tensor:
    """Two matrix products. Each matrix is what the operator itself makes of impulses along that axis."""
    height, width = x.shape[2:]
    impulses = [torch.eye(side, dtype=x.dtype)[None, :, None] for side in (height, width)]

    def along(axis: int) -> list[Any]:
        return [[1, part[axis]] if isinstance(part, list) else part for part in settings]

    down, across = (resize(impulse, *along(axis))[0, :, 0] for axis, impulse in enumerate(impulses))
    columns = (x.reshape(-1, width) @ across).reshape(-1, height, across.shape[1]).mT
    return (columns.reshape(-1, height) @ down).reshape(*x.shape[:2], -1, down.shape[1]).mT


def _even_max_pool(node: Node) -> list[Node] | None:
    x, size = arguments(node).values()
    sides = list(zip(shape(x)[-2:], size, strict=True))
    if any(large % small for large, small in sides) or any(user.args[1] for user in node.users):
        return None
    kernel = [large // small for large, small in sides]
    return [add_call(node.graph, aten.max_pool2d.default, (x, kernel, kernel), node)]


even_max_pool = Lowering("even-max-pool", (aten.adaptive_max_pool2d.default,), _even_max_pool)


def _averages_its_padding(node: Node) -> bool:
    given = arguments(node)
    return any(given["padding"]) and given["count_include_pad"] and not given["ceil_mode"]


@lowering("padded-average", aten.avg_pool2d.default, when=_averages_its_padding)
def padded_average(x: Tensor, kernel: list[int], stride: list[int], padding: list[int], *rest: Any) -> Tensor:
    return F.avg_pool2d(F.pad(x, [padding[-1]] * 2 + [padding[0]] * 2), kernel, stride, divisor_override=rest[2])
