"""SpyNet: coarse-to-fine optical flow, one small convolutional network per level."""

from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.alignment import warp
from burstport.models.blocks.layers import conv, upsample, zeroed

KERNEL = 7
MIN_CONTRAST = 5e-4  # of linear light
# Of the first filters: the blur's σ, and the flow that each suits, both in pixels.
BLURS_AND_FLOWS = ((0.9, 1.0), (1.4, 0.4), (1.4, 1.5), (2.2, 0.8))


class SpyNet(nn.Module):
    """With `normalize`, each level sees its pictures in units of their local contrast, and starts from motion filters.

    Flow is a ratio of differences. Left to find that by itself, over the many stops of linear light, a network of
    convolutions and ReLUs learns very slowly. Published weights, and release 0.1.0's, see the pictures as they are.
    """

    min_contrast: Tensor | None  # a checkpoint holds it only if its levels normalize

    def __init__(self, levels: int = 5, widths: tuple[int, ...] = (32, 64, 32, 16), *, normalize: bool = True) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_level(widths, normalize) for _ in range(levels))
        self.register_buffer("min_contrast", torch.tensor([MIN_CONTRAST]) if normalize else None)

    def forward(self, base: Tensor, other: Tensor) -> Tensor:
        """Two (N, 3, H, W) pictures -> (N, 2, H, W): where each pixel of `base` is in `other`, x first.

        H and W are multiples of 2^(levels − 1).
        """
        pyramid = [(base, other)]
        for _ in self.levels[1:]:
            pyramid.append((F.avg_pool2d(pyramid[-1][0], 2), F.avg_pool2d(pyramid[-1][1], 2)))
        flow = None
        for level, (base, other) in zip(self.levels, reversed(pyramid), strict=True):
            if flow is None:
                flow = level(F.pad(torch.cat(self._as_seen(base, other), 1), (0, 0, 0, 0, 0, 2)))
            else:
                flow = 2 * upsample(flow)
                flow = flow + level(torch.cat([*self._as_seen(base, warp(other, flow, "border")), flow], 1))
        assert flow is not None
        return flow

    def _as_seen(self, base: Tensor, other: Tensor) -> list[Tensor]:
        if self.min_contrast is None:
            return [base, other]
        mean = (base + other) / 2
        level = _local_mean(mean, 5)
        contrast = 2 * _local_mean((mean - level).abs().mean(1, keepdim=True), 11) + self.min_contrast
        return [(picture - level) / contrast for picture in (base, other)]


def _local_mean(x: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)


def _level(widths: tuple[int, ...], from_motion_filters: bool) -> nn.Sequential:
    convolutions = [conv(*pair, KERNEL) for pair in pairwise((8, *widths, 2))]
    if from_motion_filters:
        with torch.no_grad():
            convolutions[0].weight.mul_(0.25)[:, :6] = _motion_filters(widths[0])
            for layer in convolutions[1:]:
                layer.weight.mul_(6**0.5)  # from PyTorch's default to He's, which keeps the signal's size
        zeroed(convolutions[-1])
    return nn.Sequential(*[part for layer in convolutions for part in (layer, nn.ReLU())][:-1])


def _motion_filters(count: int) -> Tensor:
    """(count, 6, 7, 7): ± the two pictures' gradient along x or y, ± their difference, at several blurs.

    Flow follows the product of the two, whose sign is that of |gradient + difference| − |gradient − difference|.
    """
    taps, filters = torch.arange(KERNEL) - KERNEL // 2, []
    for (sigma, flow), axis, sign, polarity in product(BLURS_AND_FLOWS, (0, 1), (1, -1), (1, -1)):
        smooth = torch.softmax(-(taps**2) / (2 * sigma**2), 0)
        gradient = flow * torch.outer(smooth, smooth * taps / sigma**2).transpose(0, axis) / 2
        difference = sign * torch.outer(smooth, smooth)
        pair = torch.stack([gradient - difference, gradient + difference])
        filters.append(polarity * pair.repeat_interleave(3, 0) / 3)
    return torch.stack(filters)[torch.arange(count) % len(filters)]
