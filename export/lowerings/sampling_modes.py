"""The rarer modes of `grid_sample`, bicubic and 3-D, as weighted lookups. Few runtimes have them."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..graph import arguments, aten
from .positions import BICUBIC, NEAREST, REFLECTION, ZEROS, round_to_even, to_pixels
from .rewriting import lowering
from .sampling import MAX_OFFSET

CUBIC = -0.75  # PyTorch's coefficient for Keys' kernel

Tap = tuple[Tensor, Tensor]  # whole positions along one axis, and their weights


def _blend(x: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
    """Sum the pixels at every combination of one tap for each spatial axis. Pixels outside `x` count as zero."""
    batch, channels, *sides = x.shape
    table = x.movedim(1, -1).reshape(-1, channels)
    axes = []
    for axis, (side, own) in enumerate(zip(sides, taps, strict=True)):
        inside = [(torch.minimum(at + 1, side - at).clamp(0, 1) * weight).reshape(-1, 1) for at, weight in own]
        rows = [at.reshape(batch, -1).long().clamp(0, side - 1) * math.prod(sides[axis + 1 :]) for at, _ in own]
        axes.append(list(zip(rows, inside, strict=True)))

    def gathered(index: Tensor, axis: int) -> Tensor:
        if axis == len(axes):
            return F.embedding(index.flatten(), table)
        terms = (gathered(index + rows, axis + 1) * weight for rows, weight in axes[axis])
        return sum(terms, next(terms))

    first = torch.arange(batch)[:, None] * math.prod(sides)
    return gathered(first, 0).reshape(*taps[0][0][0].shape, channels).movedim(-1, 1)


@lowering("warp-volume", aten.grid_sampler_3d.default)
def warp_volume(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    taps = []
    for side, coordinate in zip(x.shape[2:], grid.unbind(-1)[::-1], strict=True):
        position = to_pixels(coordinate, side, padding, align_corners).clamp(-MAX_OFFSET, MAX_OFFSET)
        low = position.floor()
        linear = [(low, 1 - (position - low)), (low + 1, position - low)]
        taps.append([(round_to_even(position), torch.ones(()))] if mode == NEAREST else linear)
    return _blend(x, taps)


@lowering("warp-bicubic", aten.grid_sampler_2d.default, when=lambda n: arguments(n)["interpolation_mode"] == BICUBIC)
def warp_bicubic(x: Tensor, grid: Tensor, _: int, padding: int, align_corners: bool) -> Tensor:
    """PyTorch applies the padding mode to each of the 4×4 taps, and not to the position."""
    taps: list[list[Tap]] = [[], []]
    for axis, step in itertools.product(range(2), range(-1, 3)):
        side = x.shape[2 + axis]
        position = to_pixels(grid[..., 1 - axis], side, ZEROS, align_corners).clamp(-MAX_OFFSET, MAX_OFFSET)
        at = position.floor() + step
        distance = (position - at).abs()
        if step in (0, 1):
            weight = ((CUBIC + 2) * distance - (CUBIC + 3)) * distance * distance + 1
        else:
            weight = CUBIC * (((distance - 5) * distance + 8) * distance - 4)
        if padding == REFLECTION and side > 1:
            period = 2 * (side - align_corners)
            at = at - period * ((at + 0.5) / period).floor()
            at = torch.minimum(at, period - at - int(not align_corners))
        taps[axis].append((at if padding == ZEROS else at.clamp(0, side - 1), weight))
    return _blend(x, taps)
