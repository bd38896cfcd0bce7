"""Guided colour modulation: the frame looks over the whole cover, and the answer scales its residual branches."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.attention import attend
from burstport.models.blocks.layers import ChannelNorm, conv, simple_gate
from burstport.models.lpenet.bands import in_bands

# On strided tokens PyTorch holds the whole table of scores: 2.3 GB for a 12 MP cover, and as much for its softmax.
MAX_STRIDED_TOKENS = 2048


def resized(x: Tensor, size: tuple[int, ...]) -> Tensor:
    return x if x.shape[-2:] == size else F.interpolate(x, size, mode="bilinear", align_corners=False)


class ColourGuide(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (conv(channels, channels, 1) for _ in range(4))
        self.process = nn.Sequential(conv(channels, channels), nn.LeakyReLU(0.1), conv(channels, channels))
        self.maps = conv(channels, 2 * channels)

    def forward(self, frame: Tensor, cover: Tensor, size: tuple[int, ...]) -> Tensor:
        """Two low-resolution feature maps -> β and γ, stacked as (B, 2C, *size)."""
        query, key, value = (x.flatten(2).mT for x in (self.query(frame), self.key(cover), self.value(cover)))
        if query.shape[1] > MAX_STRIDED_TOKENS:
            query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        attended = attend(query, key, value, self.heads).mT.reshape(frame.shape)
        return in_bands(self._modulation, resized(self.process(self.out(attended)), size), halo=1)

    def _modulation(self, x: Tensor) -> Tensor:
        beta, gamma = self.maps(x).chunk(2, 1)
        return torch.cat([beta.tanh(), gamma.sigmoid()], 1)


class GuidedBlock(nn.Module):
    """A NAF block whose two branches are scaled by β and γ. Tiled networks go without its `pooled` attention."""

    def __init__(self, channels: int, *, pooled: bool, eps: float) -> None:
        super().__init__()
        self.mix_norm, self.feed_norm = ChannelNorm(channels, eps), ChannelNorm(channels, eps)
        self.mix_in, self.feed_in = conv(channels, 2 * channels, 1), conv(channels, 2 * channels, 1)
        self.depthwise = conv(2 * channels, 2 * channels, groups=2 * channels)
        self.channel_attention = conv(channels, channels, 1) if pooled else None
        self.mix_out, self.feed_out = conv(channels, channels, 1), conv(channels, channels, 1)

    def forward(self, x: Tensor, guidance: Tensor) -> Tensor:
        y = in_bands(self._mix, x, halo=1)
        scale = self.channel_attention(y.mean((2, 3), keepdim=True)) if self.channel_attention is not None else None
        return in_bands(partial(self._update, scale=scale), x, y, guidance, spare=y)

    def _mix(self, x: Tensor) -> Tensor:
        return simple_gate(self.depthwise(self.mix_in(self.mix_norm(x))))

    def _update(self, x: Tensor, y: Tensor, guidance: Tensor, scale: Tensor | None) -> Tensor:
        beta, gamma = guidance.chunk(2, 1)
        x = x + beta * self.mix_out(y if scale is None else y * scale)
        return x + gamma * self.feed_out(simple_gate(self.feed_in(self.feed_norm(x))))
