"""MFSR-GAN's convolutional blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.layers import ChannelNorm, SqueezeExcite, conv, simple_gate


class MultiFrameAttention(nn.Module):
    """A simple gate with residual channel attention, then Restormer's gated feed-forward."""

    def __init__(self, channels: int, expansion: float = 2.66, summary_size: int | None = None) -> None:
        super().__init__()
        hidden = int(channels * expansion)
        self.mix = _expand_locally(channels, 2 * channels)
        self.attention = SqueezeExcite(channels, max(channels // 4, 4), summary_size)
        self.mix_out = conv(channels, channels, 1)
        self.feed = _expand_locally(channels, 2 * hidden)
        self.feed_out = conv(hidden, channels, 1)

    def forward(self, x: Tensor, summary: Tensor | None = None) -> Tensor:
        x = x + self.mix_out(self.attention(simple_gate(self.mix(x)), summary))
        gate, value = self.feed(x).chunk(2, 1)
        return x + self.feed_out(F.gelu(gate) * value)


def _expand_locally(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(ChannelNorm(inputs), conv(inputs, outputs, 1), conv(outputs, outputs, groups=outputs))


class DenseBlock(nn.Module):
    """Each layer sees the outputs of all before it. `growth` has the channels that each adds."""

    def __init__(self, channels: int, growth: Sequence[int], fuse_kernel: int, slope: float, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.activation = nn.LeakyReLU(slope) if slope else nn.ReLU()
        self.layers = nn.ModuleList(conv(channels + sum(growth[:index]), added) for index, added in enumerate(growth))
        self.fuse = conv(channels + sum(growth), channels, fuse_kernel)

    def forward(self, x: Tensor) -> Tensor:
        seen = x
        for layer in self.layers:
            seen = torch.cat([seen, self.activation(layer(seen))], 1)
        return x + self.scale * self.fuse(seen)


class RRDB(nn.Module):
    """ESRGAN's residual-in-residual dense block; the defaults are its own."""

    def __init__(
        self, channels: int, growth: Sequence[int], fuse_kernel: int = 3, slope: float = 0.2, scale: float = 0.2
    ) -> None:
        super().__init__()
        self.scale = scale
        self.blocks = nn.Sequential(*(DenseBlock(channels, growth, fuse_kernel, slope, scale) for _ in range(3)))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale * self.blocks(x)
