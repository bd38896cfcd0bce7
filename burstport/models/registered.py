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

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.description import Description
from burstport.models.blocks.bayer import Demosaic
from burstport.models.blocks.layers import SqueezeExcite, conv, for_each_frame, upsample, zeroed
from burstport.models.blocks.merge import PLANES, DataCheck, Observed, SubpixelMerge, from_blocks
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
        self.description, self.shape = replace(description, halo=shape.halo), shape
        self.pyramid = AlignmentPyramid(encoder, shape.deformable_levels)
        self.merge = SubpixelMerge(shape.slots, shape.block, shape.preconditioning)
        self.fuse = conv(PLANES * shape.slots**2, shape.width, 1)
        self.ghosting_skip = conv(8, shape.width)
        self.enrich = SqueezeExcite(shape.width, 16, STATISTICS)
        self.trunk = trunk
        self.checks = nn.ModuleList(DataCheck(shape.width, shape.slots, shape.block) for _ in range(shape.checks))
        self.head = zeroed(conv(shape.width, 3 * (2 * description.scale) ** 2, shape.head_kernel))
        self.demosaic = Demosaic(description.scale, shape.colour_difference)
        binomial = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("blur", torch.outer(binomial, binomial).repeat(4, 1, 1, 1), persistent=False)

    def forward(self, frames: Tensor, motion: Tensor, statistics: Tensor) -> Tensor:
        """Frames (B, F, 4, H, W), motion (B, F, 3, H, W) and statistics (B, 3) -> linear RGB (B, 3, 2sH, 2sW)."""
        batch, count, _, height, width = frames.shape
        summary, block = statistics.reshape(batch, STATISTICS, 1, 1), self.shape.block
        with without_autocast(frames):
            knee = _knee(summary)
            if self.shape.logarithmic:
                frames = torch.log((frames / knee[:, None] + 1).clamp(min=MIN_LOG_ARGUMENT))
            level = self._blurred(frames[:, 0])
            unit = 1 / (13 * (knee + 0.2)) if self.shape.logarithmic else _shot_noise_unit(level)
            detail = (frames - level[:, None]) / unit[:, None]
            flow, present = motion.flatten(0, 1).split([2, 1], 1)
            flow = flow.clamp(-0.5, 0.5)
            block_flow = F.avg_pool2d(flow, 2)

        judged = self.pyramid(detail.flatten(0, 1), block_flow, for_each_frame(summary, count), count)
        with without_autocast(frames):
            judged = judged.to(frames.dtype)
            if block == 1:
                judged = upsample(judged)
            else:
                flow, present = block_flow, F.avg_pool2d(present, 2) * _is_steady(flow, block_flow)
            correction, trust = judged.split([2, 1], 1)
            position, weight = (
                each.unflatten(0, (batch, count)) for each in (flow + correction.flip(1), present * trust)
            )
            if self.shape.merged_skip:
                level = self._blurred(_weighted_mean(frames, weight))
                detail = (frames - level[:, None]) / unit[:, None]
            merged = self.merge(detail, position, weight, statistics)
            observed = Observed.of(merged) if self.checks else None
            skip = self.demosaic(level)

        def check(stage: int, x: Tensor) -> Tensor:
            return self.checks[stage - 1](x, observed) if stage <= len(self.checks) else x

        context = torch.cat([detail[:, 0], level / (level.abs() + 12 * unit)], 1)
        x = self.fuse(from_blocks(merged.slots, block, height, width)) + self.ghosting_skip(context)
        picture = skip + self.head(self.trunk(self.enrich(x, summary), summary, check)) * unit
        if self.shape.logarithmic:
            picture = (torch.exp(picture.clamp(max=MAX_LOG_LIGHT)) - 1) * knee
        return F.pixel_shuffle(picture, 2 * self.description.scale)

    def _blurred(self, planes: Tensor) -> Tensor:
        return F.conv2d(F.pad(planes, [1] * 4, mode="replicate"), self.blur, groups=4)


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
