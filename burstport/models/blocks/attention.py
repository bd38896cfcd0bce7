"""Multi-head attention over windows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.windows import from_windows, relative_positions, to_overlapping_windows, to_windows


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """(B, N, C) -> (B, heads, N, C/heads)."""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor | None = None) -> Tensor:
    """Attention on (B, N, C) tokens. `bias` broadcasts to (B, heads, queries, keys)."""
    query, key, value = (split_heads(tokens, heads) for tokens in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)


class CrossWindowAttention(nn.Module):
    """Each window's queries attend to a larger window around it, so displaced detail is still in view."""

    position_index: Tensor

    def __init__(self, channels: int, heads: int, window: int, overlap: float = 0.5) -> None:
        super().__init__()
        self.heads, self.window, self.margin = heads, window, max(1, int(window * overlap / 2))
        key_window = window + 2 * self.margin
        self.query = nn.Conv2d(channels, channels, 1)
        self.key_value = nn.Conv2d(channels, 2 * channels, 1)
        self.out = nn.Linear(channels, channels)
        self.position_bias = nn.Parameter(0.02 * torch.randn(heads, (window + key_window - 1) ** 2))
        self.register_buffer("position_index", relative_positions(window, key_window), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        query = to_windows(self.query(x), self.window)
        key, value = to_overlapping_windows(self.key_value(x), self.window, self.margin).chunk(2, -1)
        tokens = attend(query, key, value, self.heads, self.position_bias[:, self.position_index])
        return from_windows(self.out(tokens), self.window, *x.shape[-2:])
