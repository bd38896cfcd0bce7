"""Two exact forms of bilinear sampling with zeros outside the picture, for runtimes that lack or dislike it."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

BORDER = 2  # both corners of a sample that is clamped this far out read zeros
MAX_EXACT_INTEGER = 2**24  # in fp32
MAX_OFFSET = 2.0**24  # pixels
STRIP_VALUES = 2**20  # gathered at a time, so that they are still in cache when they are used
MAX_LOOKUPS = 64  # each one costs export time
SIMD_WIDTH = 32  # rows shorter than this waste most of a SIMD loop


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
    planes = F.pad(x, [BORDER] * 4).reshape(batch, groups, group_width, -1)
    corners = (0, 1, pitch, pitch + 1)
    table = _table(planes, corners)

    (top, down), (left, right) = _locate(*rows, height), _locate(*columns, width)
    first = torch.arange(batch).view(-1, 1, 1, 1, 1) * (len(table) // batch) + torch.arange(groups).view(-1, 1, 1, 1)
    if len(table) > MAX_EXACT_INTEGER:
        top, left = top.long(), left.long()
    index = (top * (pitch * groups) + (left * groups + first.to(left.dtype))).permute(0, 3, 4, 1, 2).flatten()
    lower = down if weight is None else down * weight
    upper = (1 if weight is None else weight) - lower
    upper_right, lower_right = upper * right, lower * right
    shares = [upper - upper_right, upper_right, lower - lower_right, lower_right]

    if group_width < SIMD_WIDTH:
        sample, max_strips = _narrow_sampler(table, index, shares), MAX_LOOKUPS
    else:
        steps = [corner * groups for corner in corners]
        sample, max_strips = _wide_sampler(table, index, steps, shares), MAX_LOOKUPS // 4
    strips = min(max_strips, math.ceil(4 * len(index) * group_width / STRIP_VALUES))
    step = math.ceil(len(index) / (groups * taps) / strips) * groups * taps
    for start in range(0, len(index), step):
        yield sample(slice(start, start + step)).reshape(-1, groups * taps * group_width)


def _table(planes: Tensor, corners: tuple[int, ...]) -> Tensor:
    """Make a table with a row for each pixel and group. Short rows are slow, so they hold all four corners."""
    if planes.shape[2] < SIMD_WIDTH:
        planes = torch.cat([planes.narrow(3, corner, planes.shape[3] - corners[-1]) for corner in corners], 2)
    return planes.permute(0, 3, 1, 2).flatten(0, 2)


def _locate(whole: Tensor, offset: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Split a position into the index of its first corner in the padded picture, and the fraction past that corner."""
    offset = offset.clamp(-MAX_OFFSET, MAX_OFFSET)  # or an infinite one would have a NaN fraction
    floor = offset.floor()
    return (floor + (whole + BORDER).to(offset.dtype)).clamp(0, size + BORDER), offset - floor


def _row_numbers(index: Tensor, count: int) -> Tensor:
    """A NaN position passes every float clamp and becomes an arbitrary integer, at which a runtime would abort."""
    return index.long().clamp(0, count - 1)


def _wide_sampler(table: Tensor, index: Tensor, steps: list[int], shares: list[Tensor]) -> Callable[[slice], Tensor]:
    factors = [share.permute(0, 3, 4, 1, 2).reshape(-1, 1) for share in shares]

    def sample(strip: slice) -> Tensor:
        first = _row_numbers(index[strip], len(table) - steps[-1])
        found = [F.embedding(first + step if step else first, table) for step in steps]
        terms = (part * factor[strip] for part, factor in zip(found, factors, strict=True))
        return sum(terms, next(terms))

    return sample


def _narrow_sampler(table: Tensor, index: Tensor, shares: list[Tensor]) -> Callable[[slice], Tensor]:
    """Blend the corners with small constant matrices, since broadcasting along short rows is slow."""
    factors = torch.stack(shares, 3).permute(0, 4, 5, 1, 2, 3).reshape(-1, 4)
    width = table.shape[1] // 4
    repeat = torch.eye(4, dtype=table.dtype).repeat_interleave(width, 1)
    add_up = torch.eye(width, dtype=table.dtype).repeat(4, 1)

    def sample(strip: slice) -> Tensor:
        corners = F.embedding(_row_numbers(index[strip], len(table)), table)
        return (corners * (factors[strip] @ repeat)) @ add_up

    return sample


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
