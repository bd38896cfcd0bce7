"""`grid_sample`, bilinear or nearest, in each padding mode."""

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten
from .rewriting import Lowering, lowering
from .sampling import sample_rows, sample_shifted

BILINEAR, NEAREST = 0, 1
ZEROS, BORDER, REFLECTION = 0, 1, 2


def _takes_rows(node: Node) -> bool:
    return arguments(node)["interpolation_mode"] <= NEAREST and "deform-conv-grid" not in node.meta.get(
        "lowered_by", ()
    )


@lowering("warp-rows", aten.grid_sampler_2d.default, when=_takes_rows)
def warp_rows(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    batch, height, width, _ = grid.shape
    columns, rows = pixel_positions(x, grid, padding, align_corners)
    if mode == NEAREST:
        columns, rows = _round_to_even(columns), _round_to_even(rows)
    origin = torch.zeros(1)
    strips = sample_rows(x, (origin, rows[:, None]), (origin, columns[:, None]), None)
    return torch.cat(list(strips)).reshape(batch, height, width, -1).permute(0, 3, 1, 2)


def _bordered_already(node: Node) -> Node | None:
    if "deform-conv-grid" not in node.meta.get("lowered_by", ()):
        return None
    return add_call(node.graph, aten.grid_sampler_2d.default, (*node.args[:3], ZEROS, node.args[4]), node)


# The same values, as no position lies outside. It is the one padding mode that ExecuTorch has an ARM kernel for.
zeros_padding = Lowering("zeros-padding", (aten.grid_sampler_2d.default,), _bordered_already)


def warp_shifts(most_copies: int, *, force_planar: bool = False) -> Lowering:
    """For a grid that provably stays near each pixel. The arguments are those of `deform_conv_shifts`."""

    def when(node: Node) -> dict[str, int] | None:
        reach, bilinear = node.meta.get("reach"), arguments(node)["interpolation_mode"] == BILINEAR
        return {"reach": reach} if bilinear and reach and (2 * reach + 1) ** 2 <= most_copies else None

    @lowering("warp-shifts", aten.grid_sampler_2d.default, when=when)
    def shifts(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, *, reach: int) -> Tensor:
        height, width = x.shape[2:]
        columns, rows = pixel_positions(x, grid, padding, align_corners)
        down, right = rows - torch.arange(height, dtype=x.dtype)[:, None], columns - torch.arange(width, dtype=x.dtype)
        planes, down, right = (part.reshape(*[1] * force_planar, *part.shape) for part in (x, down, right))
        padded = F.pad(planes, [reach] * 4)
        bands = [padded.narrow(-2, top, height) for top in range(2 * reach + 1)]
        warped = sample_shifted(
            lambda dy, dx: bands[dy + reach].narrow(-1, dx + reach, width), down, right, None, reach
        )
        return warped.reshape(x.shape)

    return shifts


def pixel_positions(x: Tensor, grid: Tensor, padding: int, align_corners: bool) -> list[Tensor]:
    """Columns and rows in pixels, each (B, 1, h, w), brought inside the picture as the padding mode does."""
    planes = grid.reshape(-1, 2).T.reshape(2, len(grid), *grid.shape[1:3]).split(1)
    positions = []
    for plane, size in zip(planes, (x.shape[3], x.shape[2]), strict=True):
        span = size - 1 if align_corners else size
        if padding == REFLECTION:  # a triangle wave that leaves [−1, 1] as it is
            plane = 1 - (plane - 1 - 4 * ((plane + 1) / 4).floor()).abs()
        position = plane * (span / 2) + (size - 1) / 2
        positions.append((position if padding == ZEROS else position.clamp(0, size - 1)).transpose(0, 1))
    return positions


def _round_to_even(x: Tensor) -> Tensor:
    up = (x + 0.5).floor()
    is_tie = (up - x + 0.5).floor()
    return up - is_tie * (up - 2 * (up / 2).floor())
