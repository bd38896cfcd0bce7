"""SpyNet: coarse-to-fine optical flow, one small convolutional network per level."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.alignment import warp
from burstport.models.blocks.layers import conv, upsample


class SpyNet(nn.Module):
    def __init__(self, levels: int = 5, widths: tuple[int, ...] = (32, 64, 32, 16)) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_level(widths) for _ in range(levels))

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
                flow = level(F.pad(torch.cat([base, other], 1), (0, 0, 0, 0, 0, 2)))
            else:
                flow = 2 * upsample(flow)
                flow = flow + level(torch.cat([base, warp(other, flow, "border"), flow], 1))
        assert flow is not None
        return flow


def _level(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for pair in pairwise((8, *widths, 2)) for layer in (conv(*pair, 7), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
