"""The published network's temporal-spatial fusion, which aligns nothing and leaves motion to attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.layers import SqueezeExcite, conv
from burstport.models.lpenet.bands import in_bands
from burstport.models.lpenet.colour import resized


def act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.1)


def _pool(x: Tensor) -> Tensor:
    return torch.cat([F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1)], 1)


class SpaceTimeBlock(nn.Module):
    """A depthwise 3×3×3 convolution and a pointwise one, written in 2D since phone runtimes have no 3D."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(3 * channels, channels, 3, padding=1, groups=channels)
        self.pointwise = conv(channels, channels, 1)

    def forward(self, x: Tensor, frames: int) -> Tensor:
        """(B·frames, C, H, W) in and out."""
        mixed = self._tap(x, 1, self.depthwise.bias, frames)
        mixed[:, 1:] += self._tap(x, 0, None, frames)[:, :-1]
        mixed[:, :-1] += self._tap(x, 2, None, frames)[:, 1:]
        return act(self.pointwise(act(mixed.reshape(x.shape))))

    def _tap(self, x: Tensor, step: int, bias: Tensor | None, frames: int) -> Tensor:
        """One time step of the kernel, as (B, frames, C·H·W). Stacking all three would triple the memory."""
        kernel = self.depthwise.weight[:, step : step + 1]
        return F.conv2d(x, kernel, bias, padding=1, groups=len(kernel)).reshape(len(x) // frames, frames, -1)


class GlobalContext(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.attention = conv(channels, 1, 1)
        self.scale, self.shift = (
            nn.Sequential(nn.Linear(channels, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, channels))
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        summary = (x.flatten(2) @ self.attention(x).flatten(2).softmax(-1).mT).flatten(1)
        return x * (1 + self.scale(summary).sigmoid())[..., None, None] + self.shift(summary)[..., None, None]


class SpatialAttention(nn.Module):
    """A two-level pyramid that yields a mask and a bias for the fused features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.context = GlobalContext(channels, channels // 16)
        self.fine_in, self.fine_mix = conv(channels, channels, 1), conv(2 * channels, channels, 1)
        self.coarse_in, self.coarse_mix = conv(channels, channels, 1), conv(2 * channels, channels)
        self.fine, self.coarse, self.mask = (conv(channels, channels) for _ in range(3))
        self.excite = SqueezeExcite(channels, channels // 8)
        self.bias = nn.Sequential(conv(channels, channels, 1), nn.LeakyReLU(0.1), conv(channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.context(x)
        fine = act(self.fine(act(self.fine_mix(_pool(act(self.fine_in(x)))))))
        coarse = act(self.coarse(act(self.coarse_mix(_pool(act(self.coarse_in(fine)))))))
        fine = act(self.fine(fine) + resized(coarse, fine.shape[-2:]))  # the same weights again, as published
        fine = resized(self.excite(fine), x.shape[-2:])
        return in_bands(self._apply_mask, x, fine, halo=1)

    def _apply_mask(self, x: Tensor, fine: Tensor) -> Tensor:
        return x * 2 * self.mask(fine).sigmoid() + self.bias(fine)


class TemporalSpatialFusion(nn.Module):
    def __init__(self, frames: int, channels: int, per_frame: int = 32, embedding: int = 16) -> None:
        super().__init__()
        self.head, self.embed = conv(12, per_frame), conv(per_frame, embedding, 1)
        self.refine = nn.ModuleList(SpaceTimeBlock(per_frame) for _ in range(2))
        self.project = conv(per_frame, per_frame, 1)
        self.merge = conv(frames * per_frame, channels, 1)
        self.spatial = SpatialAttention(channels)

    def forward(self, frames: Tensor) -> Tensor:
        """(B, F, 3, H, W), with the target in the middle -> (B, C, H/2, W/2)."""
        return self.spatial(in_bands(self._merge_frames, frames, stride=2, halo=6))

    def _merge_frames(self, frames: Tensor) -> Tensor:
        batch, count = frames.shape[:2]
        x = act(self.head(F.pixel_unshuffle(frames.flatten(0, 1), 2)))
        embedded = F.normalize(self.embed(x), dim=1, eps=1e-6).flatten(2).unflatten(0, (batch, count))
        likeness = (embedded * embedded[:, count // 2, None]).sum(2) * embedded.shape[2] ** -0.5
        x = x * likeness.softmax(1).reshape(-1, 1, *x.shape[-2:])
        refined = x
        for block in self.refine:
            refined = block(refined, count)
        x = (
            (x + self.project(refined))
            .flatten(2)
            .unflatten(0, (batch, count))
            .transpose(1, 2)
            .reshape(batch, -1, *x.shape[-2:])
        )
        return act(self.merge(x))
