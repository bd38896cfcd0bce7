"""MFSR-GAN's convolutional blocks."""

from collections.abc import Callable, Sequence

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


class StaggeredDenseBlock(nn.Module):
    """A dense block whose layers sit on the corners between cells, with 2×2 kernels there and back.

    A cell's channels hold its sub-pixel positions, so its nearest neighbours matter most. For the multiply-adds of a
    3×3 kernel this gives more hidden channels, and reaches only one cell.
    """

    def __init__(self, channels: int, growth: Sequence[int]) -> None:
        super().__init__()
        self.to_corners = nn.Conv2d(channels, growth[0], 2, padding=1)
        self.layers = nn.ModuleList(conv(sum(growth[:index]), added, 1) for index, added in enumerate(growth[1:], 1))
        self.to_cells = nn.Conv2d(sum(growth), channels, 2)

    def forward(self, x: Tensor) -> Tensor:
        seen = F.relu(self.to_corners(x))
        for layer in self.layers:
            seen = torch.cat([seen, F.relu(layer(seen))], 1)
        return x + self.to_cells(seen)


class RRDB(nn.Module):
    """ESRGAN's residual-in-residual dense block, around three blocks that `make_block` builds."""

    def __init__(self, make_block: Callable[[], nn.Module], scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.blocks = nn.Sequential(*(make_block() for _ in range(3)))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.scale * self.blocks(x)
