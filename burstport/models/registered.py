"""The phone-sized RAW network: all that the `mobile` and `tiny` presets of MFSR-GAN and MCA-SSM have in common.

The host has already lined the frames up to the nearest Bayer cell. Work per frame is thin and at low resolution;
nearly all multiply-adds are plain convolutions on the merged burst.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.description import Description
from burstport.models.blocks.alignment import DeformableAlignment
from burstport.models.blocks.bayer import Demosaic
from burstport.models.blocks.layers import SqueezeExcite, base_frame, conv, upsample, zeroed
from burstport.models.raw import RawNetwork

FRAME_WIDTH = 8  # channels of a single frame's features


class Trust(nn.Module):
    """What still differs from the base frame after alignment, beyond noise and the base's own contrast, has moved.

    The weight is exp(−distance²). A sigmoid would saturate early in training, when more frames always help, and stay.
    """

    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.sensitivity = conv(STATISTICS, FRAME_WIDTH, 1)
        self.contrast = conv(FRAME_WIDTH, FRAME_WIDTH)
        self.register_buffer("window", torch.full((1, FRAME_WIDTH, 3, 3), 1 / (9 * FRAME_WIDTH)), persistent=False)

    def forward(self, aligned: Tensor, base: Tensor, summary: Tensor) -> Tensor:
        tolerance = 1 + self.contrast(base).abs()
        distance = (aligned - base) * (8 * torch.sigmoid(4 * self.sensitivity(summary)) / tolerance)
        return torch.exp(-F.conv2d(distance.clamp(-16, 16).square(), self.window, padding=1))


class AlignmentPyramid(nn.Module):
    """Three scales of reference difference and deformable alignment, at ½, ¼ and ⅛ of the cells."""

    def __init__(self, encoder: nn.Module, hidden: int = 16) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(conv(inputs, FRAME_WIDTH, 4, stride=2) for inputs in (4, FRAME_WIDTH, FRAME_WIDTH))
        self.encoder = encoder
        # Flow and correction stay within one pixel together, which lets the sampling lower to shifted copies.
        self.align = nn.ModuleList(
            DeformableAlignment(FRAME_WIDTH, FRAME_WIDTH + 2, hidden, kernel=1, groups=1, reach=0.5) for _ in range(3)
        )
        self.propagate = nn.ModuleList(conv(hidden + FRAME_WIDTH, FRAME_WIDTH, 1) for _ in range(2))
        self.trust = Trust()

    def forward(self, detail: Tensor, flow: Tensor, summary: Tensor, frames: int) -> Tensor:
        """(B·frames, 3, H, W): a correction (y, x) to each cell's flow, and a weight in (0, 1)."""
        features = [self.reduce[0](detail)]
        features.append(self.encoder(self.reduce[1](features[0]), summary))
        features.append(self.reduce[2](features[1]))
        flows = [F.avg_pool2d(flow, 2) / 2]
        for _ in range(2):
            flows.append(F.avg_pool2d(flows[-1], 2) / 2)

        coarser = None
        for level in (2, 1, 0):
            x = features[level]
            guide = x - base_frame(x, frames)
            if coarser is not None:
                guide = guide + upsample(self.propagate[level](coarser))
            aligned, hidden, correction = self.align[level](x, torch.cat([guide, flows[level]], 1), flows[level])
            if level:
                coarser = torch.cat([hidden, aligned - base_frame(aligned, frames)], 1)
        trust = self.trust(aligned, base_frame(aligned, frames), summary)
        return upsample(torch.cat([correction - base_frame(correction, frames), trust], 1))


class SubpixelMerge(nn.Module):
    """Attention over the frames, with one query for each of `slots`² positions inside a cell.

    A slot gets the weighted sum of the samples that fell near it, and of their weights. Nothing is interpolated, so
    aliased detail survives, and any number of frames will do.
    """

    nearness: Tensor

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.channels = 5 * slots**2
        centres = torch.cartesian_prod(*[(torch.arange(slots) + 0.5) / slots - 0.5] * 2)
        # −|position − centre|², expanded into terms that are linear in (x, y, x², y², 1).
        terms = torch.cat([2 * centres, -torch.ones_like(centres), -centres.square().sum(1, keepdim=True)], 1)
        self.register_buffer("nearness", 2.5 * slots**2 * terms, persistent=False)

    def forward(self, detail: Tensor, position: Tensor, weight: Tensor) -> Tensor:
        """(B, frames, 4 | 2 | 1, cells) -> (B·cells, 5, slots²)."""
        weight = weight * (8 / (weight.sum(1, keepdim=True) + 2))
        samples = torch.cat([detail * weight, weight], 2).permute(0, 3, 2, 1).flatten(0, 1)
        terms = torch.cat([position, position * position], 2).permute(0, 3, 1, 2).flatten(0, 1).contiguous()
        return samples @ torch.exp(F.linear(terms, self.nearness[:, :4], self.nearness[:, 4]))


class RegisteredBurstNetwork(RawNetwork):
    blur: Tensor
    brightness: Tensor

    def __init__(
        self,
        description: Description,
        encoder: nn.Module,
        trunk: nn.Module,
        *,
        width: int,
        slots: int,
        head_kernel: int,
        colour_difference: bool,
    ) -> None:
        """`encoder` (FRAME_WIDTH channels) and `trunk` (`width` channels) take features and the picture's summary."""
        super().__init__()
        self.description = description
        self.pyramid = AlignmentPyramid(encoder)
        self.merge = SubpixelMerge(slots)
        self.fuse = conv(self.merge.channels, width, 1)
        self.ghosting_skip = conv(8, width)
        self.enrich = SqueezeExcite(width, 16, STATISTICS)
        self.trunk = trunk
        self.head = zeroed(conv(width, 3 * (2 * description.scale) ** 2, head_kernel))
        self.demosaic = Demosaic(description.scale, colour_difference)
        binomial = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("blur", torch.outer(binomial, binomial).repeat(4, 1, 1, 1), persistent=False)
        self.register_buffer("brightness", torch.full((1, 4, 4, 4), 1 / 64), persistent=False)

    def forward(self, frames: Tensor, motion: Tensor, statistics: Tensor) -> Tensor:
        """Frames (B, F, 4, H, W), motion (B, F, 3, H, W) and statistics (B, 3) -> linear RGB (B, 3, 2sH, 2sW)."""
        batch, count, _, height, width = frames.shape
        summary = statistics.reshape(batch, STATISTICS, 1, 1)
        flow, present = motion.split([2, 1], 2)
        flow = flow.clamp(-0.5, 0.5)

        # Layers see only detail, in units that follow the shot noise. That keeps shadows alive in int8.
        with torch.autocast(frames.device.type, enabled=False):
            level = F.conv2d(F.pad(frames[:, 0], [1] * 4, mode="replicate"), self.blur, groups=4)
            unit = upsample(torch.sqrt(F.conv2d(level, self.brightness, stride=4).abs() + 0.01), 4) / 6
            detail = (frames - level[:, None]) / unit[:, None]
            skip = self.demosaic(level)
        context = torch.cat([detail[:, 0], level / (level.abs() + 12 * unit)], 1)

        per_frame = summary if batch == 1 else summary.repeat_interleave(count, 0)
        judged = self.pyramid(detail.flatten(0, 1), flow.flatten(0, 1), per_frame, count)
        with torch.autocast(frames.device.type, enabled=False):
            correction, trust = judged.to(frames.dtype).reshape(batch, count, 3, -1).split([2, 1], 2)
            merged = self.merge(detail.flatten(3), flow.flatten(3) + correction.flip(2), present.flatten(3) * trust)
        merged = merged.reshape(batch, height, width, -1).permute(0, 3, 1, 2)

        x = self.trunk(self.enrich(self.fuse(merged) + self.ghosting_skip(context), summary), summary)
        return F.pixel_shuffle(skip + self.head(x) * unit, 2 * self.description.scale)
