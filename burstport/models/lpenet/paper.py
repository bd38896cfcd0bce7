"""LPENet as published. It computes what the authors' checkpoints were trained to compute."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.description import Description
from burstport.errors import BurstportError
from burstport.imaging import resize, to_unit
from burstport.live.simulation import scene_clip
from burstport.models.blocks.layers import ChannelNorm, ResidualBlock, conv
from burstport.models.blocks.windows import from_windows, to_windows
from burstport.models.lpenet.attention import SimilarWindowAttention, SwinLayer
from burstport.models.lpenet.bands import in_bands
from burstport.models.lpenet.colour import ColourGuide, GuidedBlock, resized
from burstport.models.lpenet.fusion import TemporalSpatialFusion
from burstport.models.lpenet.matching import fetch_patches, match_patches
from burstport.models.lpenet.published import rename_published
from burstport.models.network import EntryPoint, Network
from burstport.scenes import Scene

CHANNELS, HEADS, WINDOW = 128, 4, 8
MIN_SIDE = 64
WINDOWS_AT_ONCE = 512


def _pad_to_windows(x: Tensor, mode: str) -> Tensor:
    right, bottom = -x.shape[-1] % WINDOW, -x.shape[-2] % WINDOW
    return F.pad(x, (0, right, 0, bottom), mode) if right or bottom else x


def _reduced(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=1 / factor, mode="bilinear", align_corners=False)


def _in_parts(layer: Callable[..., Tensor], *windows: Tensor) -> Tensor:
    """Attention over a few windows at a time, which bounds its memory on a large cover."""
    return torch.cat([layer(*part) for part in zip(*(x.split(WINDOWS_AT_ONCE) for x in windows), strict=True)])


class ColourModulation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.guide = ColourGuide(CHANNELS, HEADS)
        self.intro, self.colour = conv(CHANNELS, CHANNELS), conv(CHANNELS, 3)
        self.blocks = nn.ModuleList(GuidedBlock(CHANNELS, pooled=True, eps=1e-6) for _ in range(4))

    def forward(self, fused: Tensor, cover: Tensor) -> tuple[Tensor, Tensor]:
        """The enhanced features, and the picture that the colour loss judges."""
        height, width = fused.shape[-2:]
        small = (_reduced(_pad_to_windows(each, "reflect"), 8) for each in (fused, cover))
        start = in_bands(self.intro, _pad_to_windows(fused, "reflect"), halo=1)
        x, guidance = start, self.guide(*small, start.shape[-2:])
        for block in self.blocks:
            x = block(x, guidance)
        del guidance
        x = x + start
        return x[..., :height, :width], self.colour(x)[..., :height, :width]


class SwinGroup(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SwinLayer(CHANNELS, HEADS, WINDOW, nn.GELU()) for _ in range(4))
        self.conv, self.embed = conv(CHANNELS, CHANNELS), conv(CHANNELS, CHANNELS, 1)

    def forward(self, start: Tensor) -> Tensor:
        batch, _, height, width = start.shape
        x = _pad_to_windows(start, "constant")
        size = x.shape[-2], x.shape[-1]
        real = _pad_to_windows(torch.ones(batch, 1, height, width, device=x.device), "constant")
        # After the roll, the last windows hold pixels from opposite edges, which must not see each other.
        rows, columns = ((torch.arange(side, device=x.device) >= side - WINDOW // 2).float() for side in size)
        region = to_windows((2 * rows[:, None] + columns).expand(batch, 1, *size), WINDOW)
        mask = -100 * (region - region.mT).abs().clamp(max=1)[:, None]
        for index, layer in enumerate(self.layers):
            if index % 2:
                shift = WINDOW // 2
                x, reals = (to_windows(each.roll((-shift, -shift), (2, 3)), WINDOW) for each in (x, real))
                x = _in_parts(layer, x, reals, mask)
                x = from_windows(x, WINDOW, *size).roll((shift, shift), (2, 3))
            else:
                x = to_windows(x, WINDOW)
                x = from_windows(_in_parts(layer, x, to_windows(real, WINDOW)), WINDOW, *size)
        return in_bands(lambda x, start: start + self.embed(self.conv(x)), x[..., :height, :width], start, halo=1)


class PaperLPENet(Network):
    def __init__(self, description: Description) -> None:
        super().__init__()
        self.description = description
        act, shuffle, unshuffle = nn.LeakyReLU(0.1), nn.PixelShuffle(2), nn.PixelUnshuffle(2)
        fine, coarse = (nn.Sequential(*(ResidualBlock(width) for _ in range(4))) for width in (16, 64))
        self.encoder = nn.Sequential(conv(3, 16), act, fine, unshuffle, coarse, unshuffle, conv(256, CHANNELS), act)
        self.fusion = TemporalSpatialFusion(description.frames, CHANNELS)
        self.modulation = ColourModulation()
        self.transfer = SimilarWindowAttention(CHANNELS, HEADS)
        self.merge, self.after_swin = conv(2 * CHANNELS, CHANNELS), conv(CHANNELS, CHANNELS)
        self.swin = nn.Sequential(conv(CHANNELS, CHANNELS, 1), SwinGroup(), SwinGroup(), ChannelNorm(CHANNELS))
        self.upsampler = nn.Sequential(
            conv(CHANNELS, 256), shuffle, act, conv(64, 64), shuffle, act, conv(16, 16), act, conv(16, 3)
        )

    def forward(self, frames: Tensor, cover: Tensor) -> Tensor:
        """Frames (B, 9, 3, h, w) with the target in the middle, and a cover (B, 3, H, W) -> (B, 3, H, W)."""
        return self.training_outputs(frames, cover)[0]

    def training_outputs(self, frames: Tensor, cover: Tensor) -> tuple[Tensor, Tensor]:
        """The picture, and the colour stage's at a quarter of its size."""
        height, width = cover.shape[-2:]
        if height % 4 or width % 4 or min(height, width) < MIN_SIDE:
            raise BurstportError(
                f"The cover is {width}×{height}. Pad it to sides that are multiples of 4, from {MIN_SIDE} up."
            )
        frames = resized(frames.flatten(0, 1), (height // 2, width // 2)).unflatten(0, frames.shape[:2])
        # A 12 MP cover's feature maps take 0.4 GB each, so each is dropped as soon as it has served.
        fused = self.fusion(frames)
        del frames
        features = in_bands(self.encoder, cover, stride=1, halo=32)
        enhanced, colour = self.modulation(fused, features)
        del fused
        x = self._borrow_texture(enhanced, features)
        del enhanced, features
        return in_bands(lambda y, x: self.upsampler(self.after_swin(y) + x), self.swin(x), x, halo=4), colour

    def _borrow_texture(self, enhanced: Tensor, features: Tensor) -> Tensor:
        matches = match_patches(_reduced(enhanced, 2).detach(), _reduced(features, 2).detach())
        texture = in_bands(lambda x, found: self.transfer_texture(x, fetch_patches(features, found)), enhanced, matches)
        return in_bands(lambda *both: self.merge(torch.cat(both, 1)), texture, enhanced, halo=1)

    def transfer_texture(self, enhanced: Tensor, matched: Tensor) -> Tensor:
        height, width = enhanced.shape[-2:]
        matched = F.pad(matched, (0, width - matched.shape[-1], 0, height - matched.shape[-2]))
        enhanced, matched = _pad_to_windows(enhanced, "reflect"), _pad_to_windows(matched, "reflect")
        # The published network reads each window's values in channel-first memory order, so a token is not a pixel.
        tokens, keys = (to_windows(x, WINDOW).mT for x in (enhanced, matched))
        result = _in_parts(lambda *part: self.transfer(*(x.reshape(len(x), -1, CHANNELS) for x in part)), tokens, keys)
        return from_windows(result.reshape(tokens.shape).mT, WINDOW, *enhanced.shape[-2:])[..., :height, :width]

    def example_inputs(self, scene: Scene = Scene()) -> tuple[Tensor, ...]:  # noqa: B008 - frozen
        side = self.description.tile
        clip = scene_clip(scene, side, side)
        frames = torch.stack(
            [torch.from_numpy(resize(to_unit(frame), (side // 2, side // 2))) for frame in clip.frames]
        )
        return tuple(x.movedim(-1, -3)[None].contiguous() for x in (frames, torch.from_numpy(to_unit(clip.cover))))

    def entry_points(self) -> dict[str, EntryPoint]:
        return {"forward": EntryPoint(self, ("frames", "cover"), {"image": "display"}, self.example_inputs)}

    def adopt_names(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return rename_published(state) if "conv_after_ca.weight" in state else state
