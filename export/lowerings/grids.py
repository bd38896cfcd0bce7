"""Sampling at any distance, through the one form of `grid_sample` that every GPU runtime computes alike."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import DEFORM_CONV, arguments, aten
from .deform import tap_positions
from .positions import NEAREST, ZEROS, pixel_positions, round_to_even
from .rewriting import lowering, made_by


def _sample_inside(x: Tensor, columns: Tensor, rows: Tensor, border: int) -> Tensor:
    """Sample `x` within a `border` of zeros, at positions (B, 1, h, w) in pixels.

    Runtimes disagree on what lies outside a picture, so no position is left there.
    """
    x = F.pad(x, [border] * 4)
    grid = [
        ((position + border) * (2 / max(size - 1, 1)) - 1).clamp(-1, 1)
        for position, size in ((columns, x.shape[3]), (rows, x.shape[2]))
    ]
    return F.grid_sample(x, torch.cat(grid, 1).permute(0, 2, 3, 1), padding_mode="border", align_corners=True)


def _is_users_own(node: Node) -> bool:
    return arguments(node)["interpolation_mode"] <= NEAREST and not made_by(node, deform_conv_grid)


@lowering("warp-inside", aten.grid_sampler_2d.default, when=_is_users_own)
def warp_inside(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    columns, rows = pixel_positions(x, grid, padding, align_corners)
    if mode == NEAREST:
        columns, rows = round_to_even(columns), round_to_even(rows)
    return _sample_inside(x, columns, rows, border=int(padding == ZEROS))


@lowering("deform-conv-grid", DEFORM_CONV)
def deform_conv_grid(x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    """One `grid_sample` with the taps stacked in height, then a 1×1 convolution."""
    *geometry, groups, offset_groups, use_mask = settings
    batch, _, height, width = offset.shape
    rows, columns = tap_positions(weight, offset, *geometry)
    down, right = (
        part.reshape(batch * offset_groups, len(rows), height, width)
        for part in offset.reshape(-1, 2, height, width).split(1, 1)
    )
    stacked = (batch * offset_groups, 1, -1, width)
    rows, columns = ((part + whole.to(part.dtype)).reshape(stacked) for part, whole in ((down, rows), (right, columns)))
    samples = _sample_inside(x.reshape(batch * offset_groups, -1, *x.shape[2:]), columns, rows, border=1)
    samples = samples * mask.reshape(stacked) if use_mask else samples
    return F.conv2d(samples.reshape(batch, -1, height, width), weight.flatten(1)[..., None, None], bias, groups=groups)
