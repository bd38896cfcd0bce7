"""The phone-sized RAW network: all that the `mobile` and `tiny` presets of MFSR-GAN and MCA-SSM have in common.

The host has already lined the frames up to the nearest Bayer cell. Work per frame is thin and at low resolution;
nearly all multiply-adds are plain convolutions on the merged burst.

Layers see only detail: the frames less a blurred picture, in units that follow the shot noise, which keeps shadows
alive in int8. Taking it in logarithms makes an error proportional to its own pixel's light, so none of a lamp's
reaches the dark beside it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.description import Description
from burstport.models.blocks.bayer import Demosaic
from burstport.models.blocks.layers import SqueezeExcite, conv, for_each_frame, repeat_edges, upsample, zeroed
from burstport.models.blocks.merge import DataCheck, SubpixelMerge, from_blocks
from burstport.models.blocks.pyramid import AlignmentPyramid
from burstport.models.raw import RawNetwork
from burstport.models.shapes import Shape
from burstport.ops.precision import without_autocast

MIN_LOG_ARGUMENT = 0.05  # noise never reaches it
MAX_LOG_LIGHT = 8.0  # above the brightest that the host passes on, and within fp16

# A trunk calls it between its stages, with the number of the stage that follows. It returns the corrected features.
Check = Callable[[int, Tensor], Tensor]


class RegisteredBurstNetwork(RawNetwork):
    blur: Tensor
    shape: Shape

    def __init__(self, description: Description, shape: Shape, encoder: nn.Module, trunk: nn.Module) -> None:
        """`encoder` takes each frame's features and the picture's summary; `trunk` the burst's, and a `Check` too."""
        super().__init__()
        self.description, self.shape = replace(description, tile=shape.tile or description.tile, halo=shape.halo), shape
        self.pyramid = AlignmentPyramid(encoder, shape.deformable_levels)
        self.merge = SubpixelMerge(shape.slots, shape.block, shape.preconditioning)
        self.fuse = conv(self.merge.planes * shape.slots**2, shape.width, 1)
        self.ghosting_skip = conv(8, shape.width, 1 if shape.staggered else 3)
        self.enrich = SqueezeExcite(shape.width, 16, STATISTICS)
        self.trunk = trunk
        self.checks = nn.ModuleList(DataCheck(shape.width, shape.slots, shape.block) for _ in range(shape.checks))
        self.head = zeroed(conv(shape.width, 3 * (2 * description.scale) ** 2, shape.head_kernel))
        self.demosaic = Demosaic(description.scale, shape.colour_difference)
        binomial = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("blur", torch.outer(binomial, binomial).repeat(4, 1, 1, 1), persistent=False)

    def forward(self, frames: Tensor, motion: Tensor, statistics: Tensor, with_trust: bool = False) -> Any:
        """Frames (B, F, 4, H, W), motion (B, F, 3, H, W) and statistics (B, 3) -> linear RGB (B, 3, 2sH, 2sW).

        Training asks for the trust in each frame too, (B·F, 1, H/2, W/2).
        """
        summary = statistics.reshape(len(frames), STATISTICS, 1, 1)
        with without_autocast(frames):
            knee = _knee(summary)
            if self.shape.logarithmic:
                frames = torch.log((frames / knee[:, None] + 1).clamp(min=MIN_LOG_ARGUMENT))
            level = self._blurred(frames[:, 0])
            unit = 1 / (13 * (knee + 0.2)) if self.shape.logarithmic else _shot_noise_unit(level)
            detail = (frames - level[:, None]) / unit[:, None]

        position, weight, trust = self._register(detail, motion, summary)
        with without_autocast(frames):
            if self.shape.merged_skip:
                first_level, level = level, self._blurred(level + unit * _weighted_mean(detail, weight))
                detail = detail + ((first_level - level) / unit)[:, None]
            merged = self.merge(detail, position, weight, statistics)
            slots = from_blocks(merged.slots, self.shape.block, *frames.shape[-2:])

        def check(stage: int, x: Tensor) -> Tensor:
            return self.checks[stage - 1](x, merged) if stage <= len(self.checks) else x

        context = torch.cat([detail[:, 0], level / (level.abs() + 12 * unit)], 1)
        x = self.trunk(self.enrich(self.fuse(slots) + self.ghosting_skip(context), summary), summary, check)
        with without_autocast(frames):
            skip = self.demosaic(level + knee.log() if self.shape.logarithmic else level)
        if self.shape.logarithmic:
            # Each step on the full picture costs time, and in fp16 accuracy, so the scalings come before it.
            picture = torch.exp((skip + self.head(x * unit.to(x.dtype))).clamp(max=MAX_LOG_LIGHT)) - knee
        else:
            picture = skip + self.head(x) * unit
        picture = F.pixel_shuffle(picture, 2 * self.description.scale)
        return (picture, trust) if with_trust else picture

    def _register(self, detail: Tensor, motion: Tensor, summary: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each block of each frame: its position in the cell, its weight in the merge, and the trust in it."""
        flow, present = motion.flatten(0, 1).split([2, 1], 1)
        flow, count = flow.clamp(-0.5, 0.5), detail.shape[1]
        block_flow = F.avg_pool2d(flow, 2)
        trust, correction = self.pyramid(detail.flatten(0, 1), block_flow, for_each_frame(summary, count), count)
        with without_autocast(detail):
            trust = trust.to(detail.dtype)
            if self.shape.block == 1:
                position, weight = flow, present * upsample(trust)
            else:
                position, weight = block_flow, F.avg_pool2d(present, 2) * _is_steady(flow, block_flow) * trust
            if correction is not None:
                position = position + upsample(correction.to(detail.dtype), 2 // self.shape.block).flip(1)
        return position.unflatten(0, detail.shape[:2]), weight.unflatten(0, detail.shape[:2]), trust

    def _blurred(self, planes: Tensor) -> Tensor:
        return F.conv2d(repeat_edges(planes, 1), self.blur, groups=4)


def _knee(summary: Tensor) -> Tensor:
    """The light below which log(1 + light / knee) is nearly straight.

    It stays well above the shadows' noise, which a curve would turn into a shift of the black level.
    """
    return 0.05 + 10 * torch.exp(math.log(10) * (summary[:, :1] - 2.25))  # ten standard deviations


def _shot_noise_unit(level: Tensor) -> Tensor:
    return upsample(torch.sqrt(F.avg_pool2d(level.mean(1, keepdim=True), 4).abs() + 0.01), 4) / 6


def _is_steady(flow: Tensor, mean: Tensor) -> Tensor:
    """About 1 for each block of 2×2 cells, and 0 where the host rounded its cells' motion different ways."""
    variance = (F.avg_pool2d(flow * flow, 2) - mean * mean).sum(1, keepdim=True)
    return (1 - 8 * variance).clamp(0, 1)


def _weighted_mean(frames: Tensor, weight: Tensor) -> Tensor:
    """Of (B, F, 4, H, W) frames. The weights, (B, F, 1, h, w), may each span several cells."""
    weight = (weight / weight.sum(1, keepdim=True)).flatten(1, 2)
    return (frames * F.interpolate(weight, frames.shape[-2:], mode="nearest")[:, :, None]).sum(1)
