"""Small layers on (B, C, H, W) feature maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A zero-padded convolution that divides the size by exactly `stride`."""
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, groups=groups)


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """Start a branch switched off."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def upsample(x: Tensor, factor: int = 2) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear", align_corners=False)


def repeat_edges(x: Tensor, count: int) -> Tensor:
    """Pad with copies of the border. Where a gradient flows it concatenates, since Inductor's for `F.pad` crashes."""
    if not (x.requires_grad and torch.compiler.is_dynamo_compiling()):
        return F.pad(x, [count] * 4, mode="replicate")
    x = torch.cat([*[x[..., :1]] * count, x, *[x[..., -1:]] * count], -1)
    return torch.cat([*[x[..., :1, :]] * count, x, *[x[..., -1:, :]] * count], -2)


def simple_gate(x: Tensor) -> Tensor:
    """NAFNet's activation: the product of the channel halves."""
    first, second = x.chunk(2, 1)
    return first * second


def first_frames(x: Tensor, frames: int) -> Tensor:
    """(B·frames, C, H, W) -> (B, C, H, W): each burst's frame 0."""
    return x[:1] if x.shape[0] <= frames else x[::frames]


def for_each_frame(x: Tensor, frames: int) -> Tensor:
    """(B, C, H, W) in a shape that broadcasts against (B·frames, C, H, W)."""
    return x if x.shape[0] == 1 else x.repeat_interleave(frames, 0)


def base_frame(x: Tensor, frames: int) -> Tensor:
    """(B·frames, C, H, W) -> each burst's frame 0, in a shape that broadcasts against `x`."""
    return for_each_frame(first_frames(x, frames), frames)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SqueezeExcite(nn.Module):
    """Channel attention, from the map's own mean or from a given `summary` (B, summary_size, 1, 1).

    A tiled network passes a summary of the whole picture, since each tile's own mean would show as seams.
    """

    def __init__(self, channels: int, hidden: int, summary_size: int | None = None) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(summary_size or channels, hidden, 1)
        self.excite = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor, summary: Tensor | None = None) -> Tensor:
        summary = x.mean((2, 3), keepdim=True) if summary is None else summary
        return x * torch.sigmoid(self.excite(F.relu(self.squeeze(summary))))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, hidden: int | None = None) -> None:
        super().__init__()
        self.first, self.second = conv(channels, hidden or channels), conv(hidden or channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.relu(self.first(x)))
