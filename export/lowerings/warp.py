"""`grid_sample`, bilinear or nearest, in each padding mode."""

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten
from .grids import deform_conv_grid
from .positions import BILINEAR, NEAREST, ZEROS, pixel_positions, round_to_even
from .rewriting import Lowering, lowering, made_by
from .sampling import sample_rows, sample_shifted


def _takes_rows(node: Node) -> bool:
    return arguments(node)["interpolation_mode"] <= NEAREST and not made_by(node, deform_conv_grid)


@lowering("warp-rows", aten.grid_sampler_2d.default, when=_takes_rows)
def warp_rows(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    batch, height, width, _ = grid.shape
    columns, rows = pixel_positions(x, grid, padding, align_corners)
    if mode == NEAREST:
        columns, rows = round_to_even(columns), round_to_even(rows)
    origin = torch.zeros(1)
    strips = sample_rows(x, (origin, rows[:, None]), (origin, columns[:, None]), None)
    return torch.cat(list(strips)).reshape(batch, height, width, -1).permute(0, 3, 1, 2)


def _use_zeros_padding(node: Node) -> Node | None:
    if not made_by(node, deform_conv_grid):
        return None
    return add_call(node.graph, aten.grid_sampler_2d.default, (*node.args[:3], ZEROS, node.args[4]), node)


# The same values, as no position lies outside. It is the one padding mode that ExecuTorch has an ARM kernel for.
zeros_padding = Lowering("zeros-padding", (aten.grid_sampler_2d.default,), _use_zeros_padding)


def warp_shifts(max_copies: int, *, force_planar: bool = False) -> Lowering:
    """Warp by summing shifted copies, where the flow has a proven bound. See `deform_conv_shifts` for the arguments."""

    def when(node: Node) -> dict[str, int] | None:
        reach, bilinear = node.meta.get("reach"), arguments(node)["interpolation_mode"] == BILINEAR
        return {"reach": reach} if bilinear and reach and (2 * reach + 1) ** 2 <= max_copies else None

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
