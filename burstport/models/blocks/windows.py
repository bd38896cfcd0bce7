"""Cutting feature maps into windows of tokens, and back."""

import torch
from torch import Tensor
from torch.nn import functional as F


def to_windows(x: Tensor, size: int) -> Tensor:
    """(B, C, H, W) -> (B·windows, size², C). H and W are multiples of `size`."""
    batch, channels, height, width = x.shape
    x = x.permute(0, 2, 3, 1).reshape(batch * height // size, size, width // size, size * channels)
    return x.transpose(1, 2).reshape(-1, size * size, channels)


def from_windows(tokens: Tensor, size: int, height: int, width: int) -> Tensor:
    """The inverse of `to_windows`."""
    channels = tokens.shape[-1]
    x = tokens.reshape(-1, width // size, size, size * channels).transpose(1, 2)
    return x.reshape(-1, height, width, channels).permute(0, 3, 1, 2)


def to_overlapping_windows(x: Tensor, size: int, margin: int) -> Tensor:
    """(B, C, H, W) -> (B·windows, (size + 2·margin)², C), with zeros beyond the border."""
    side = size + 2 * margin
    columns = F.unfold(x, side, stride=size, padding=margin)
    return columns.reshape(x.shape[0], x.shape[1], side * side, -1).permute(0, 3, 2, 1).flatten(0, 1)


def relative_positions(query_side: int, key_side: int) -> Tensor:
    """(query_side², key_side²) indices into a table of (query_side + key_side − 1)² displacements."""
    along_one_axis = torch.arange(query_side)[:, None] - torch.arange(key_side) + key_side - 1
    rows = along_one_axis[:, None, :, None] * (query_side + key_side - 1)
    return (rows + along_one_axis[None, :, None, :]).reshape(query_side**2, key_side**2)
