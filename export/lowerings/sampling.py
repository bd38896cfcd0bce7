"""Two exact forms of bilinear sampling with zeros outside the picture, for runtimes that lack or dislike it."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

BORDER = 2  # both corners of a sample that is clamped this far out read zeros
EXACT_FLOATS = 2**24
STRIP_VALUES = 2**20  # gathered at a time, so that they are still in cache when they are used
MOST_STRIPS = 12  # each one costs export time
VECTOR = 32  # rows shorter than this waste most of a SIMD loop


def sample_rows(
    x: Tensor, rows: tuple[Tensor, Tensor], columns: tuple[Tensor, Tensor], weight: Tensor | None
) -> Iterator[Tensor]:
    """Sample by looking up whole rows of channels in a channels-last table.

    x: (B, G·C, H, W). `rows` and `columns` are each (whole, offset): a constant of whole pixels, kept apart so that
    the fraction loses no bits, and the offset (B, G, T, h, w). `weight` has the offsets' shape.
    Yields strips of (pixels, G·T·C) that together cover B·h·w pixels.
    """
    batch, channels, height, width = x.shape
    _, groups, taps, *_ = rows[1].shape
    group_width, pitch = channels // groups, width + 2 * BORDER
    table = F.pad(x, [BORDER] * 4).permute(0, 2, 3, 1).reshape(-1, group_width)
    last = (pitch + 1) * groups
    corners = [table[shift : len(table) - last + shift] for shift in (0, groups, last - groups, last)]

    def by_pixel(planes: Tensor) -> Tensor:
        return planes.permute(0, 3, 4, 1, 2).reshape(-1, groups * taps)

    (top, down), (left, right) = _locate(*rows, height), _locate(*columns, width)
    first = torch.arange(batch).view(-1, 1, 1, 1, 1) * (len(table) // batch) + torch.arange(groups).view(-1, 1, 1, 1)
    if len(table) > EXACT_FLOATS:
        top, left = top.long(), left.long()
    index = by_pixel(top * (pitch * groups) + (left * groups + first.to(left.dtype)))
    down, right, weight = by_pixel(down), by_pixel(right), None if weight is None else by_pixel(weight)
    lower = down if weight is None else down * weight
    upper = (1 if weight is None else weight) - lower
    upper_right, lower_right = upper * right, lower * right
    shares = [upper - upper_right, upper_right, lower - lower_right, lower_right]

    strips = min(MOST_STRIPS, math.ceil(index.numel() * group_width / STRIP_VALUES))
    step = math.ceil(len(index) / strips / VECTOR) * VECTOR
    for start in range(0, len(index), step):
        at = index[start : start + step].flatten().long()
        found = [F.embedding(at, corner) for corner in corners]
        terms = [_scale_rows(part, share[start : start + step]) for part, share in zip(found, shares, strict=True)]
        yield sum(terms[1:], terms[0]).reshape(-1, groups * taps * group_width)


def _locate(whole: Tensor, offset: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The first corner's place in the bordered table, and the fraction beyond it."""
    floor = offset.floor()
    return (floor + (whole + BORDER).to(offset.dtype)).clamp(0, size + BORDER), offset - floor


def _scale_rows(rows: Tensor, factors: Tensor) -> Tensor:
    count, width = rows.shape
    together = math.gcd(count, max(1, VECTOR // width))
    if together == 1 or width == 1:
        return rows * factors.reshape(count, 1)
    # Broadcasting along short rows is slow. A small matrix product repeats the factors at full speed.
    repeat = torch.eye(together, dtype=rows.dtype).repeat_interleave(width, 1)
    return rows.reshape(-1, together * width) * (factors.reshape(-1, together) @ repeat)


def sample_shifted(
    shifted: Callable[[int, int], Tensor], down: Tensor, right: Tensor, weight: Tensor | None, reach: int
) -> Tensor:
    """Sample within `reach` pixels as a weighted sum of `shifted(dy, dx)` copies: elementwise operators only."""
    steps = range(-reach, reach + 1)
    vertical, horizontal = (_tents(offset, reach) for offset in (down, right))
    if weight is not None:
        vertical = [share * weight for share in vertical]
    pairs = itertools.product(zip(steps, vertical, strict=True), zip(steps, horizontal, strict=True))
    terms = (shifted(dy, dx) * (y_share * x_share) for (dy, y_share), (dx, x_share) in pairs)
    return sum(terms, next(terms))


def _tents(offset: Tensor, reach: int) -> list[Tensor]:
    """relu(1 − |offset − d|) for each whole d in reach."""
    if reach == 1:
        return [F.relu(-offset), 1 - offset.abs(), F.relu(offset)]
    return [F.relu(1 - (offset - step).abs()) for step in range(-reach, reach + 1)]
