"""MCA-SSM's decoder."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.cross_attention import CrossFrameAttention
from burstport.models.blocks.layers import ChannelNorm, conv
from burstport.ops import selective_scan

DIRECTIONS = 4


class MultiScan(nn.Module):
    """Selective scans rightwards, downwards, leftwards and upwards, summed.

    By default each runs over the whole map in raster order. With `forgetting`, every row and column is its own
    sequence and the state shrinks by at least exp(−forgetting) a step, so a tile's halo hides where it began.
    """

    def __init__(self, channels: int, state: int, rank: int, forgetting: float | None = None) -> None:
        super().__init__()
        self.state, self.rank, self.forgetting = state, rank, forgetting
        self.select = nn.Parameter(torch.randn(DIRECTIONS, rank + 2 * state, channels) / math.sqrt(3 * channels))
        self.step = nn.Parameter(torch.randn(DIRECTIONS, channels, rank) / math.sqrt(3 * rank))
        first_steps = torch.empty(DIRECTIONS, channels, 1).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(first_steps.expm1().log())
        self.log_rate = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(DIRECTIONS * channels, 1))
        self.skip = nn.Parameter(torch.ones(DIRECTIONS * channels))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        if self.forgetting is None:
            y = self._scan(torch.stack([x.flatten(2), x.transpose(2, 3).flatten(2)], 1))
            return y[:, 0].reshape(x.shape) + y[:, 1].reshape(batch, channels, width, height).transpose(2, 3)
        side = max(height, width)
        x = F.pad(x, (0, side - width, 0, side - height))
        lines = [x.permute(0, 2, 1, 3).flatten(0, 1), x.permute(0, 3, 1, 2).flatten(0, 1)]
        rows, columns = (y.reshape(batch, side, channels, side) for y in self._scan(torch.stack(lines, 1)).unbind(1))
        return (rows.permute(0, 2, 1, 3) + columns.permute(0, 2, 3, 1))[..., :height, :width]

    def _scan(self, sequences: Tensor) -> Tensor:
        """(B, 2, C, L): scan both ways along L, and add the two results."""
        u = torch.cat([sequences, sequences.flip(3)], 1)
        step, entry, readout = (self.select @ u).split([self.rank, self.state, self.state], 2)
        step, rate = F.softplus(self.step @ step + self.step_bias), self.log_rate.exp()
        if self.forgetting is not None:
            step, rate = step + self.forgetting, rate.clamp(min=1)
        y = selective_scan(u.flatten(1, 2), step.flatten(1, 2), -rate, entry, readout, self.skip)
        assert isinstance(y, Tensor)
        forwards, backwards = y.reshape(u.shape).chunk(2, 1)
        return forwards + backwards.flip(3)


class StateSpaceBlock(nn.Module):
    """A residual Mamba block, then local convolutions with cross-frame attention; both have a scaled skip."""

    def __init__(
        self,
        channels: int,
        state: int = 16,
        expansion: int = 2,
        forgetting: float | None = None,
        summary_size: int | None = None,
    ) -> None:
        super().__init__()
        inner = expansion * channels
        self.expand = nn.Sequential(ChannelNorm(channels), conv(channels, 2 * inner, 1))
        self.scan = nn.Sequential(
            conv(inner, inner, groups=inner),
            nn.SiLU(),
            MultiScan(inner, state, math.ceil(channels / 16), forgetting),
            ChannelNorm(inner),
        )
        self.reduce = conv(inner, channels, 1)
        self.local_norm = ChannelNorm(channels)
        self.local = CrossFrameAttention(channels, summary_size=summary_size)
        self.scan_skip = nn.Parameter(torch.ones(channels))
        self.local_skip = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor, summary: Tensor | None = None) -> Tensor:
        signal, gate = self.expand(x).chunk(2, 1)
        x = self.reduce(self.scan(signal) * F.silu(gate)) + x * self.scan_skip.view(1, -1, 1, 1)
        return self.local(self.local_norm(x), summary) + x * self.local_skip.view(1, -1, 1, 1)
