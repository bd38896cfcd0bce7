"""Deformable convolution as sampling and a matrix product."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import DEFORM_CONV, shape
from .rewriting import Lowering, lowering
from .sampling import sample_rows, sample_shifted


def tap_positions(weight: Tensor, offset: Tensor, *geometry: int) -> tuple[Tensor, Tensor]:
    """The positions that a plain convolution would read: rows (taps, h, 1) and columns (taps, 1, w)."""
    stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x = geometry
    kernel_y, kernel_x = weight.shape[2:]
    taps = torch.arange(kernel_y * kernel_x).view(-1, 1, 1)
    rows = taps // kernel_x * dilation_y + torch.arange(offset.shape[2]).view(-1, 1) * stride_y - pad_y
    return rows, taps % kernel_x * dilation_x + torch.arange(offset.shape[3]) * stride_x - pad_x


@lowering("deform-conv-rows", DEFORM_CONV)
def deform_conv_rows(x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    *geometry, groups, offset_groups, use_mask = settings
    batch, _, height, width = offset.shape
    rows, columns = tap_positions(weight, offset, *geometry)
    planes = (batch, offset_groups, len(rows), height, width)
    down, right = (part.reshape(planes) for part in offset.reshape(-1, 2, height * width).unbind(1))
    strips = sample_rows(x, (rows, down), (columns, right), mask.reshape(planes) if use_mask else None)

    if groups == 1:
        matrix = weight.reshape(len(weight), offset_groups, -1, len(rows)).transpose(2, 3).flatten(1)
        pixels = torch.cat([F.linear(strip, matrix, bias) for strip in strips])
        return pixels.reshape(batch, height, width, -1).permute(0, 3, 1, 2)
    samples = torch.cat(list(strips)).reshape(batch, height * width, offset_groups, len(rows), -1)
    samples = samples.permute(0, 2, 4, 3, 1).reshape(batch, -1, height, width)
    return F.conv2d(samples, weight.flatten(1)[..., None, None], bias, groups=groups)


def deform_conv_shifts(max_copies: int, *, force_planar: bool = False) -> Lowering:
    """Sample by summing shifted copies of the input, where the offsets' proven bound needs at most `max_copies`.

    `force_planar` adds a fifth axis, which keeps XNNPACK from broadcasting along a short channels-last axis.
    """

    def when(node: Node) -> dict[str, int] | None:
        reach, (kernel_y, kernel_x) = node.meta.get("reach"), shape(node.args[1])[2:]
        return {"reach": reach} if reach and kernel_y * kernel_x * (2 * reach + 1) ** 2 <= max_copies else None

    @lowering("deform-conv-shifts", DEFORM_CONV, when=when)
    def shifts(
        x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any, reach: int
    ) -> Tensor:
        stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x, groups, offset_groups, use_mask = settings
        batch, _, height, width = offset.shape
        kernel_y, kernel_x = weight.shape[2:]

        def by_group(planes: Tensor) -> Tensor:
            return planes.reshape(*[1] * force_planar, batch * offset_groups, -1, *planes.shape[2:])

        padded = F.pad(by_group(x), [pad_x + reach] * 2 + [pad_y + reach] * 2)
        offset, masks = by_group(offset), by_group(mask).split(1, -3) if use_mask else None

        @functools.cache
        def band(top: int) -> Tensor:
            return padded[..., top : top + (height - 1) * stride_y + 1 : stride_y, :]

        @functools.cache
        def window(top: int, left: int) -> Tensor:
            return band(top)[..., left : left + (width - 1) * stride_x + 1 : stride_x]

        def sample(tap: int) -> Tensor:
            top, left = tap // kernel_x * dilation_y + reach, tap % kernel_x * dilation_x + reach
            down, right = offset.narrow(-3, 2 * tap, 1), offset.narrow(-3, 2 * tap + 1, 1)
            share = masks[tap] if masks else None
            return sample_shifted(lambda dy, dx: window(top + dy, left + dx), down, right, share, reach)

        taps = [sample(tap).reshape(batch, -1, 1, height * width) for tap in range(kernel_y * kernel_x)]
        samples = torch.cat(taps, 2).reshape(batch, -1, height, width)
        return F.conv2d(samples, weight.flatten(1)[..., None, None], bias, groups=groups)

    return shifts
