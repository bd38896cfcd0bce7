"""The attention layers, on windows of tokens: (B·windows, window², C)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.attention import attend
from burstport.models.blocks.windows import relative_positions


class SimilarWindowAttention(nn.Module):
    """A window of the frame attends to its matches in the cover by cosine similarity, and keeps part of itself."""

    def __init__(self, channels: int, heads: int, sharpness: float = 1.0) -> None:
        super().__init__()
        self.heads, self.sharpness = heads, sharpness
        self.frame_norm, self.cover_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.query, self.key, self.value, self.out, self.skip = (nn.Linear(channels, channels) for _ in range(5))
        self.alpha = nn.Parameter(torch.tensor(0.5))

    def forward(self, frame: Tensor, matched: Tensor) -> Tensor:
        frame, matched = self.frame_norm(frame), self.cover_norm(matched)
        query, key = self._unit(self.query(frame)) * self.sharpness, self._unit(self.key(matched))
        kept = self.skip(frame)
        return kept + self.alpha * (self.out(attend(query, key, self.value(matched), self.heads)) - kept)

    def _unit(self, tokens: Tensor) -> Tensor:
        heads = tokens.unflatten(-1, (self.heads, -1))
        return (heads * torch.rsqrt((heads * heads).sum(-1, keepdim=True) + 1e-6)).flatten(-2)


class SwinLayer(nn.Module):
    position_index: Tensor

    def __init__(self, channels: int, heads: int, window: int, activation: nn.Module) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.query_key_value, self.out = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)
        self.feed = nn.Sequential(nn.Linear(channels, 2 * channels), activation, nn.Linear(2 * channels, channels))
        self.position_bias = nn.Parameter(0.02 * torch.randn((2 * window - 1) ** 2, heads))
        self.register_buffer("position_index", relative_positions(window, window), persistent=False)

    def forward(self, tokens: Tensor, real: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """`real` is 0 at tokens that are only padding; `mask` (B·windows, 1, window², window²) adds to the logits."""
        normed = self.attention_norm(tokens)
        query, key, value = self.query_key_value(normed if real is None else normed * real).chunk(3, -1)
        bias = F.embedding(self.position_index, self.position_bias).permute(2, 0, 1)
        tokens = tokens + self.out(attend(query, key, value, self.heads, bias if mask is None else bias + mask))
        return tokens + self.feed(self.feed_norm(tokens))
