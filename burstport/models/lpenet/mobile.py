"""LPENet for a phone: one survey of the whole picture, then tiles that the host has registered and colour-matched.

A tile comes out as frame + gate × the cover's detail + a learned residual. The first two terms never pass through
a convolution, so they stay in float when the network is quantized.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.description import Description
from burstport.live.moment import NEIGHBOURS, Moment, prepare_clip
from burstport.live.simulation import scene_clip
from burstport.models.blocks.layers import conv, upsample, zeroed
from burstport.models.blocks.windows import from_windows, to_windows
from burstport.models.lpenet.attention import SimilarWindowAttention, SwinLayer
from burstport.models.lpenet.colour import ColourGuide, GuidedBlock
from burstport.models.lpenet.matching import match_patches
from burstport.models.lpenet.shape import Shape
from burstport.models.network import EntryPoint, Network
from burstport.scenes import Scene

HEADS = 2
WINDOW = 4  # tokens at 1/8 resolution


@dataclass(frozen=True)
class Widths:
    trunk: int
    hidden: int
    context: int
    blocks: int


def match_thumbnails(frame: Tensor, cover: Tensor) -> Tensor:
    """Match band-passed pixels. Nothing here is learned, so prepared training examples hold for any weights."""

    def band(picture: Tensor) -> Tensor:
        return F.pixel_unshuffle((upsample(F.avg_pool2d(picture, 2)) - upsample(F.avg_pool2d(picture, 8), 8)) * 8, 2)

    return match_patches(band(frame), band(cover))


class Survey(nn.Module):
    """The whole-picture stage: colour guidance, and each patch's three best matches in the cover."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed = conv(3, channels, 2, stride=2)
        self.guide = ColourGuide(channels, HEADS)

    def forward(self, frame: Tensor, cover: Tensor) -> tuple[Tensor, Tensor]:
        """Two (B, 3, 128, 128) thumbnails -> guidance (B, 2C, 16, 16) and matches (B, 3, 16, 16)."""
        return self.guidance(frame, cover), match_thumbnails(frame, cover)

    def guidance(self, frame: Tensor, cover: Tensor) -> Tensor:
        frame, cover = (self.embed(F.avg_pool2d(picture, 4) * 4 - 2) for picture in (frame, cover))
        return self.guide(frame, cover, frame.shape[-2:])


class TemporalFusion(nn.Module):
    """A weighted sum of the registered neighbours. One counts for more where it agrees with the frame or is sharper."""

    def __init__(self) -> None:
        super().__init__()
        self.bias, self.disagreement, self.sharpness = (nn.Parameter(torch.tensor(value)) for value in (1.5, 1.0, 1.0))
        self.merge = conv(NEIGHBOURS, 4, 1)
        with torch.no_grad():
            self.merge.weight.mul_(0.2).add_(1 / NEIGHBOURS)
            nn.init.zeros_(self.merge.bias)  # type: ignore[arg-type]

    def forward(self, texture: Tensor, neighbours: Tensor) -> Tensor:
        """The frame's high-passed green and (B, 8, h, w) differences from it -> (B, 4, h, w)."""
        contrast = F.avg_pool2d(texture.abs(), 4) + 0.06
        mismatch = F.avg_pool2d(neighbours.abs(), 4) * 6 / contrast
        sharper = F.avg_pool2d(neighbours * texture, 4) * 6 / (contrast * contrast)
        weights = torch.sigmoid(self.bias + 2 * (self.sharpness * sharper - self.disagreement * mismatch))
        return (self.merge((neighbours * upsample(weights, 4)).clamp(-0.25, 0.25)) * 16).clamp(-2, 2)


class Context(nn.Module):
    """At 1/8 resolution: colour modulation, cross-attention to the fetched cover, and two Swin layers."""

    def __init__(self, trunk: int, channels: int) -> None:
        super().__init__()
        self.from_frame, self.from_cover = conv(trunk, channels, 2, stride=2), conv(trunk, channels, 2, stride=2)
        self.from_level = conv(3, channels, 1)
        self.modulate = GuidedBlock(channels, pooled=False, eps=1e-3)
        self.transfer = SimilarWindowAttention(channels, HEADS, sharpness=16)
        self.shifted, self.aligned = (SwinLayer(channels, HEADS, WINDOW, nn.ReLU()) for _ in range(2))
        self.out = zeroed(conv(channels, trunk, 1))

    def forward(self, features: Tensor, cover: Tensor, level: Tensor, guidance: Tensor) -> tuple[Tensor, Tensor]:
        """Returns an update for `features`, and the colour-modulated features."""
        enhanced = self.modulate(self.from_frame(features) + self.from_level(level - 0.5), guidance)
        height, width = enhanced.shape[-2:]
        # Padding by half a window shifts the grid with no roll and no mask.
        half = WINDOW // 2
        both = F.pad(torch.cat([enhanced, self.from_cover(cover)], 1), [half] * 4)
        tokens, matched = to_windows(both, WINDOW).chunk(2, -1)
        tokens = self.shifted(tokens + self.transfer(tokens, matched))
        x = from_windows(tokens, WINDOW, height + WINDOW, width + WINDOW)[..., half:-half, half:-half]
        x = from_windows(self.aligned(to_windows(x, WINDOW)), WINDOW, height, width)
        return upsample(self.out(x)), enhanced


class Enhancer(nn.Module):
    """The per-tile stage. It takes `burstport.live.moment.TileInputs`, and the guidance under the tile."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        trunk, hidden = widths.trunk, widths.hidden
        self.fusion = TemporalFusion()
        self.from_video = conv(8, trunk, 4, stride=2)
        self.from_detail = conv(3, trunk, 4, stride=4)
        nn.init.zeros_(self.from_detail.bias)  # type: ignore[arg-type]
        self.select = conv(trunk, trunk, 1)
        self.from_likeness = conv(12, trunk)
        self.context = Context(trunk, widths.context)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(trunk, hidden), nn.ReLU(), conv(hidden, trunk)) for _ in range(widths.blocks)
        )
        self.gate, self.residual = zeroed(conv(trunk, 1, 1)), zeroed(conv(trunk, 3 * 16))

    def forward(self, frame: Tensor, detail: Tensor, trust: Tensor, neighbours: Tensor, guidance: Tensor) -> Tensor:
        return self.stages(frame, detail, trust, neighbours, guidance)[0]

    def stages(
        self, frame: Tensor, detail: Tensor, trust: Tensor, neighbours: Tensor, guidance: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The picture; then, at 1/8 resolution, the frame and its colour-modulated features."""
        half = F.avg_pool2d(frame, 2)
        level = F.avg_pool2d(half, 4)
        # Convolutions see only differences, clamped to a range that 8 bits can hold.
        texture = ((half - upsample(level, 4)) * 6).clamp(-2, 2)
        cover = self.from_detail(detail.clamp(-0.25, 0.25)) * 8
        video = self.from_video(torch.cat([texture, trust, self.fusion(texture[:, 1:2], neighbours).float()], 1))
        x = video + cover + self.from_likeness(_likeness(texture, detail))

        update, enhanced = self.context(x, cover, level, guidance)
        x = x + self.blocks[0](x) + update
        for block in self.blocks[1:]:
            x = x + block(x)
        gate = upsample(torch.sigmoid(self.gate(x).float() + 1), 4)
        # A product lets the residual stand down where the cover already supplies the detail.
        x = x * torch.sigmoid(self.select(x))
        return frame + gate * detail + F.pixel_shuffle(self.residual(x).float() * 0.03, 4), level, enhanced


def _likeness(texture: Tensor, detail: Tensor) -> Tensor:
    """Evidence for the gate, at 1/4 resolution: does the cover differ from the frame in what the frame resolves?"""
    difference = (F.avg_pool2d(detail, 2) * 8).clamp(-2, 2)
    contrast, mismatch = F.avg_pool2d(texture.abs(), 2) + 0.01, F.avg_pool2d(difference.abs(), 2) + 0.01
    # Positive where the cover is the frame made sharper, negative where it lacks what the frame shows.
    correlation = (F.avg_pool2d(texture * difference, 2) / (contrast * mismatch + 0.003)).clamp(-2, 2)
    sizes = torch.cat([contrast, mismatch, F.avg_pool2d(difference, 2).abs() + 0.01], 1)
    return torch.cat([sizes.sqrt() * 2 - 1, correlation], 1)


class MobileLPENet(Network):
    def __init__(self, description: Description, widths: Widths) -> None:
        super().__init__()
        self.description, self.shape = description, Shape(description.gated)
        if description.gated:  # a bare state_dict has no header, so there this tensor tells
            self.register_buffer("gated", torch.ones(1))
        self.survey, self.enhancer = Survey(widths.context), Enhancer(widths)
        self.colour = zeroed(conv(widths.context, 3, 1))  # for the colour loss only

    def forward(self, *inputs: Tensor) -> Tensor:
        """Both stages in one graph, on the arguments of `training_outputs`."""
        return self.training_outputs(*inputs)[0]

    def training_outputs(
        self,
        frame: Tensor,
        detail: Tensor,
        trust: Tensor,
        neighbours: Tensor,
        place: Tensor,
        frame_thumbnail: Tensor,
        cover_thumbnail: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The picture, and the colour stage's at 1/8 resolution. `place` is `Moment.place` of the tile."""
        guidance = self.survey.guidance(frame_thumbnail, cover_thumbnail).float()
        guidance = F.grid_sample(guidance, place.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
        image, level, enhanced = self.enhancer.stages(frame, detail, trust, neighbours, guidance)
        return image, level + self.colour(enhanced).float() * 0.03

    def example_inputs(self, scene: Scene = Scene()) -> tuple[Tensor, ...]:  # noqa: B008 - frozen
        moment, window = self._example(scene)
        return *_batched(*moment.tile(*window), moment.place(*window)), *map(torch.from_numpy, moment.thumbnails)

    def entry_points(self) -> dict[str, EntryPoint]:
        def thumbnails(scene: Scene) -> tuple[Tensor, ...]:
            return tuple(map(torch.from_numpy, self._example(scene)[0].thumbnails))

        def tile(scene: Scene) -> tuple[Tensor, ...]:
            moment, window = self._example(scene)
            return _batched(*moment.tile(*window), moment.tile_guidance(*window))

        tile_names = ("frame", "detail", "trust", "neighbours", "guidance")
        return {
            "survey": EntryPoint(
                self.survey, ("frame", "cover"), {"guidance": "tensor", "matches": "index"}, thumbnails
            ),
            "forward": EntryPoint(self.enhancer, tile_names, {"image": "display"}, tile),
        }

    def _example(self, scene: Scene) -> tuple[Moment, tuple[int, int, int, int]]:
        @torch.no_grad()
        def survey(*thumbnails: np.ndarray) -> list[np.ndarray]:
            like = self.colour.weight
            return [x.cpu().numpy() for x in self.survey(*(torch.from_numpy(x).to(like) for x in thumbnails))]

        side = self.description.tile
        clip = scene_clip(scene, side, side)
        return prepare_clip(survey, clip.frames, clip.cover, gated=self.description.gated), (0, 0, side, side)


def _batched(*arrays: np.ndarray) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(array)[None] for array in arrays)
