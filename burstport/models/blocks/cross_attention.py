"""MCA-SSM's encoder."""

from torch import Tensor, nn

from burstport.models.blocks.attention import CrossWindowAttention
from burstport.models.blocks.layers import ChannelNorm, SqueezeExcite, conv


class CrossFrameAttention(nn.Module):
    """A convolutional bottleneck, gated by what is pooled from all `frames` of the burst, or by a given summary."""

    def __init__(self, channels: int, frames: int = 1, summary_size: int | None = None) -> None:
        super().__init__()
        self.frames = frames
        narrow = max(channels // 3, 4)
        self.bottleneck = nn.Sequential(conv(channels, narrow), nn.GELU(), conv(narrow, channels))
        self.gate = SqueezeExcite(frames * channels, max(frames * channels // 30, 4), summary_size)

    def forward(self, x: Tensor, summary: Tensor | None = None) -> Tensor:
        burst = self.bottleneck(x).reshape(-1, self.frames * x.shape[1], *x.shape[2:])
        return self.gate(burst, summary).reshape(x.shape)


class MultiCrossAttention(nn.Module):
    """Cross-window and cross-frame attention side by side, then an MLP. (B·frames, C, H, W) in and out."""

    def __init__(
        self,
        channels: int,
        heads: int,
        window: int,
        frames: int = 1,
        frame_weight: float = 0.01,
        summary_size: int | None = None,
    ) -> None:
        super().__init__()
        self.frame_weight = frame_weight
        self.norm = ChannelNorm(channels)
        self.windows = CrossWindowAttention(channels, heads, window)
        self.frames = CrossFrameAttention(channels, frames, summary_size)
        self.mlp = nn.Sequential(
            ChannelNorm(channels), conv(channels, 2 * channels, 1), nn.GELU(), conv(2 * channels, channels, 1)
        )

    def forward(self, x: Tensor, summary: Tensor | None = None) -> Tensor:
        normed = self.norm(x)
        x = x + self.windows(normed) + self.frame_weight * self.frames(normed, summary)
        return x + self.mlp(x)
