"""MCA-SSM: ×4 from 14 RAW frames, with multi-cross attention and a state-space decoder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.description import Description
from burstport.models.blocks.alignment import DeformableAlignment, warp
from burstport.models.blocks.bayer import Demosaic
from burstport.models.blocks.cross_attention import MultiCrossAttention
from burstport.models.blocks.layers import ResidualBlock, base_frame, conv, upsample, zeroed
from burstport.models.blocks.pyramid import FRAME_WIDTH
from burstport.models.blocks.restoration import StaggeredDenseBlock
from burstport.models.blocks.state_space import StateSpaceBlock
from burstport.models.network import Network
from burstport.models.raw import RawNetwork
from burstport.models.registered import Check, RegisteredBurstNetwork
from burstport.models.shapes import Shape, first_shape
from burstport.models.spynet import SpyNet

DESCRIPTIONS = {
    "paper": Description("mca-ssm", "paper", "raw-burst", 14, 4, multiple=8, tile=16, halo=4, registered=False),
    "mobile": Description("mca-ssm", "mobile", "raw-burst", 14, 4, multiple=16, tile=160, halo=0, registered=True),
    "tiny": Description("mca-ssm", "tiny", "raw-burst", 14, 4, multiple=16, tile=32, halo=0, registered=True),
}
SHAPES = {
    "mobile": Shape(width=64, hidden=(112, 112, 112), slots=5, halo=12, tile=144, window=2, scan_width=32),
    "tiny": Shape(width=16, hidden=(8, 8), slots=2, halo=8, scan_width=8),
}


@dataclass(frozen=True)
class PaperShape:
    """No header names it: a checkpoint's tensors tell."""

    normalized_flow: bool


FIRST_SHAPES = {
    "paper": PaperShape(normalized_flow=False),
    "mobile": first_shape(width=64, hidden=(64, 64, 64), slots=4, halo=24, scan_width=32),
    "tiny": first_shape(width=16, hidden=(16,), slots=2, halo=8, scan_width=8),
}


def build(preset: str, shape: Shape | PaperShape | None = None) -> Network:
    if preset == "paper":
        return MCASSM(DESCRIPTIONS[preset], normalized_flow=not isinstance(shape, PaperShape) or shape.normalized_flow)
    shape = shape if isinstance(shape, Shape) else SHAPES[preset]
    encoder = MultiCrossAttention(FRAME_WIDTH, 1, shape.window, frame_weight=1, summary_size=STATISTICS)
    description = replace(DESCRIPTIONS[preset], multiple=4 * shape.window)
    return RegisteredBurstNetwork(description, shape, encoder, StateSpaceTrunk(shape))


class StateSpaceTrunk(nn.Module):
    """Residual convolutions, with context from a state-space block at a quarter of their resolution."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, scan_width = shape.width, shape.scan_width or shape.width
        self.first = next(blocks := _local_blocks(shape))
        self.reduce = conv(width, scan_width, 4, stride=4)
        self.decoder = StateSpaceBlock(scan_width, state=4, expansion=1, forgetting=1.0, summary_size=STATISTICS)
        self.expand = zeroed(conv(scan_width, width, 1))
        self.rest = nn.ModuleList(blocks)

    def forward(self, x: Tensor, summary: Tensor, check: Check) -> Tensor:
        x = self.first(x)
        x = x + upsample(self.expand(self.decoder(self.reduce(x), summary)), 4)
        for stage, block in enumerate(self.rest, 1):
            x = block(check(stage, x))
        return x


def _local_blocks(shape: Shape) -> Iterator[nn.Module]:
    """A residual block for each hidden width."""
    if shape.staggered:
        return (StaggeredDenseBlock(shape.width, [hidden]) for hidden in shape.hidden)
    return (ResidualBlock(shape.width, hidden) for hidden in shape.hidden)


class FlowGuidedAlignment(nn.Module):
    """Three levels of deformable alignment, coarse to fine, each starting from the optical flow."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(conv(width, width, stride=2) for _ in range(2))
        self.align = nn.ModuleList(
            DeformableAlignment(width, (2 if level == 2 else 3) * width + 2, width, kernel=3, groups=groups, reach=10)
            for level in range(3)
        )
        self.combine = nn.ModuleList(conv(2 * width, width) for _ in range(2))

    def forward(self, x: Tensor, flow: Tensor, frames: int) -> Tensor:
        pyramid = [(x, flow)]
        for reduce in self.reduce:
            pyramid.append((F.leaky_relu(reduce(pyramid[-1][0]), 0.1), F.avg_pool2d(pyramid[-1][1], 2) / 2))
        coarser: list[Tensor] = []  # the level below's aligned features and offset features, enlarged
        for level in (2, 1, 0):
            x, flow = pyramid[level]
            guide = torch.cat([warp(x, flow), base_frame(x, frames).expand_as(x), flow, *coarser[1:]], 1)
            aligned, offset_features, _ = self.align[level](x, guide, flow)
            if coarser:
                aligned = self.combine[level](torch.cat([aligned, coarser[0]], 1))
            aligned = F.leaky_relu(aligned, 0.1)
            if level:
                coarser = [upsample(aligned), upsample(offset_features)]
        return aligned


class MCASSM(RawNetwork):
    """The network as published. Its depth is chosen to give the paper's 12.60 M parameters."""

    def __init__(
        self,
        description: Description,
        width: int = 180,
        aligned_width: int = 64,
        encoders: int = 6,
        decoders: int = 7,
        *,
        normalized_flow: bool = True,
    ) -> None:
        super().__init__()
        self.description = description
        frames = description.frames
        self.demosaic = Demosaic(scale=1, colour_difference=False)
        self.flow_network = SpyNet(normalize=normalized_flow)
        self.embed = conv(4, width)
        self.encoders = nn.Sequential(*(MultiCrossAttention(width, 6, 8, frames) for _ in range(encoders)))
        self.to_sensor_size = nn.Sequential(conv(width, 4 * aligned_width), nn.PixelShuffle(2), nn.LeakyReLU(0.1))
        self.alignment = FlowGuidedAlignment(aligned_width, groups=8)
        self.fuse = conv(frames * aligned_width, width, 1)
        self.decoders = nn.Sequential(*(StateSpaceBlock(width) for _ in range(decoders)))
        self.decoder_skip = nn.Parameter(torch.ones(1))
        self.enlarge = nn.ModuleList(_enlarge(inputs, aligned_width) for inputs in (width, aligned_width))
        self.base_skips = nn.ModuleList(_enlarge(inputs, aligned_width) for inputs in (3, aligned_width))
        self.finish = nn.Sequential(conv(aligned_width, aligned_width), nn.LeakyReLU(0.1), conv(aligned_width, 3))

    def forward(self, frames: Tensor) -> Tensor:
        """(B, 14, 4, H, W) -> linear RGB (B, 3, 8H, 8W)."""
        batch, count = frames.shape[:2]
        rgb = F.pixel_shuffle(self.demosaic(frames.flatten(0, 1)), 2)
        flow = self.flow_network(base_frame(rgb, count).expand_as(rgb), rgb)

        shallow = self.embed(frames.flatten(0, 1))
        aligned = self.alignment(self.to_sensor_size(shallow + self.encoders(shallow)), flow, count)
        fused = self.fuse(aligned.reshape(batch, -1, *aligned.shape[2:]))
        x = self.decoders(fused) + self.decoder_skip * fused

        base = rgb.unflatten(0, (batch, count))[:, 0]
        for enlarge, base_skip in zip(self.enlarge, self.base_skips, strict=True):
            base = base_skip(base)
            x = enlarge(x) + base
        return self.finish(x)


def _enlarge(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, 4 * outputs), nn.PixelShuffle(2), nn.LeakyReLU(0.1))
