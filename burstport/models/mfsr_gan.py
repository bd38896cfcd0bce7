"""MFSR-GAN: ×2 from 8 RAW frames, with the base frame emphasized against ghosting."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.description import Description
from burstport.models.blocks.alignment import DeformableAlignment
from burstport.models.blocks.bayer import Demosaic
from burstport.models.blocks.layers import SqueezeExcite, base_frame, conv, upsample
from burstport.models.blocks.pyramid import FRAME_WIDTH
from burstport.models.blocks.restoration import RRDB, DenseBlock, MultiFrameAttention, StaggeredDenseBlock
from burstport.models.network import Network
from burstport.models.raw import RawNetwork
from burstport.models.registered import Check, RegisteredBurstNetwork
from burstport.models.shapes import Shape, first_shape

DESCRIPTIONS = {
    "paper": Description("mfsr-gan", "paper", "raw-burst", 8, 2, multiple=2, tile=32, halo=8, registered=False),
    "mobile": Description("mfsr-gan", "mobile", "raw-burst", 8, 2, multiple=8, tile=160, halo=0, registered=True),
    "tiny": Description("mfsr-gan", "tiny", "raw-burst", 8, 2, multiple=8, tile=40, halo=0, registered=True),
}
SHAPES = {
    "mobile": Shape(width=48, hidden=(96, 16), slots=4, halo=12, tile=192),
    "tiny": Shape(width=16, hidden=(8, 4), slots=2, halo=8),
}
FIRST_SHAPES = {
    "mobile": first_shape(width=64, hidden=(32, 32), slots=4, halo=16, head_kernel=3, colour_difference=True),
    "tiny": first_shape(width=16, hidden=(8,), slots=2, halo=8, head_kernel=3, colour_difference=True),
}


def build(preset: str, shape: Shape | None = None) -> Network:
    if preset == "paper":
        return MFSRGAN(DESCRIPTIONS[preset])
    shape = shape or SHAPES[preset]
    encoder = MultiFrameAttention(FRAME_WIDTH, expansion=2, summary_size=STATISTICS)
    return RegisteredBurstNetwork(DESCRIPTIONS[preset], shape, encoder, DenseTrunk(shape))


class DenseTrunk(nn.Module):
    """One RRDB on the merged burst, where the paper runs one on every frame."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        block = StaggeredDenseBlock if shape.staggered else partial(DenseBlock, fuse_kernel=1, slope=0, scale=1)
        self.rrdb = RRDB(partial(block, shape.width, shape.hidden), scale=1)

    def forward(self, x: Tensor, summary: Tensor, check: Check) -> Tensor:
        y = x
        for stage, block in enumerate(self.rrdb.blocks):
            y = block(check(stage, y) if stage else y)
        return x + y


class BaseFrameEnhancement(nn.Module):
    """One scale: reference difference, deformable alignment, the ghosting skip, and multi-frame attention."""

    def __init__(self, width: int, groups: int, coarsest: bool) -> None:
        super().__init__()
        guide_channels = width if coarsest else 2 * width
        self.align = DeformableAlignment(width, guide_channels, width, kernel=3, groups=groups, reach=10)
        self.attention = nn.Sequential(MultiFrameAttention(width), MultiFrameAttention(width))

    def forward(self, x: Tensor, coarser: tuple[Tensor, Tensor] | None, frames: int) -> tuple[Tensor, Tensor]:
        """Returns the enhanced features and the offset features. `coarser` is the same pair from the scale below."""
        not_base = (torch.arange(x.shape[0], device=x.device) % frames != 0).to(x.dtype).view(-1, 1, 1, 1)
        base = base_frame(x, frames) * not_base
        difference = x - base
        guide = difference if coarser is None else torch.cat([difference, upsample(coarser[1])], 1)
        aligned, offset_features, _ = self.align(difference, guide)
        aligned = aligned + difference + base
        if coarser is not None:
            aligned = aligned + upsample(coarser[0])
        return self.attention(aligned), offset_features


class MFSRGAN(RawNetwork):
    """The generator as published: every frame is aligned and reconstructed at sensor resolution."""

    def __init__(self, description: Description, width: int = 64, groups: int = 8) -> None:
        super().__init__()
        self.description = description
        burst_width = description.frames * width
        self.demosaic = Demosaic(scale=1)
        self.embed = conv(3, width)
        self.reduce = nn.ModuleList(conv(width, width, stride=2) for _ in range(2))
        self.scales = nn.ModuleList(BaseFrameEnhancement(width, groups, coarsest=level == 2) for level in range(3))
        self.enrich = nn.Sequential(
            conv(burst_width, width, 1),
            nn.LeakyReLU(0.2),
            conv(width, burst_width),
            SqueezeExcite(burst_width, burst_width // 16),
        )
        self.reconstruct = RRDB(partial(DenseBlock, width, [width // 2] * 4, fuse_kernel=3, slope=0.2, scale=0.2), 0.2)
        self.fuse = conv(burst_width, width, 1)
        self.finish = nn.Sequential(
            conv(width, width), nn.LeakyReLU(0.2), conv(width, width), nn.LeakyReLU(0.2), conv(width, 3)
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(B, 8, 4, H, W) -> linear RGB (B, 3, 4H, 4W)."""
        batch, count = frames.shape[:2]
        features = [self.embed(F.pixel_shuffle(self.demosaic(frames.flatten(0, 1)), 2))]
        for reduce in self.reduce:
            features.append(F.leaky_relu(reduce(features[-1]), 0.2))

        enhanced = self.scales[2](features[2], None, count)
        for level in (1, 0):
            enhanced = self.scales[level](features[level], enhanced, count)

        x = enhanced[0] + features[0]
        burst = x.reshape(batch, -1, *x.shape[2:])
        x = self.reconstruct((burst + self.enrich(burst)).reshape(x.shape))
        fused = self.fuse(x.reshape(burst.shape))
        return self.finish(F.interpolate(fused, scale_factor=self.description.scale, mode="nearest"))
