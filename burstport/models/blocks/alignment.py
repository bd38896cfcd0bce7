"""Deformable alignment and flow warping. Flows are (B, 2, H, W) in pixels, x first."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.layers import conv, zeroed
from burstport.ops import deform_conv2d


def warp(x: Tensor, flow: Tensor, padding_mode: str = "zeros") -> Tensor:
    """Read `x` at each pixel's own position plus `flow`. Positions stay in fp32, since bf16 would move them."""
    height, width = x.shape[-2:]
    rows, columns = torch.arange(height, device=x.device), torch.arange(width, device=x.device)
    positions = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).float() + flow.permute(0, 2, 3, 1)
    sides = (width + (height - width) * torch.arange(2, device=x.device)).float()  # with no copy from the host
    grid = (2 * positions + 1) / sides - 1
    return F.grid_sample(x.to(grid.dtype), grid, padding_mode=padding_mode, align_corners=False).to(x.dtype)


class DeformableAlignment(nn.Module):
    """A modulated deformable convolution whose offsets are the flow plus a learned correction of at most `reach`."""

    def __init__(
        self, channels: int, guide_channels: int, hidden: int, *, kernel: int, groups: int, reach: float
    ) -> None:
        super().__init__()
        self.taps, self.reach = groups * kernel**2, reach
        self.guide = conv(guide_channels, hidden)
        self.offsets_and_mask = zeroed(conv(hidden, 3 * self.taps, kernel))
        self.sample = conv(channels, channels, kernel)

    def forward(self, x: Tensor, guide: Tensor, flow: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the aligned features, the offset features for the next scale, and the correction (y, x per tap)."""
        hidden = F.relu(self.guide(guide))
        correction, mask = self.offsets_and_mask(hidden).split([2 * self.taps, self.taps], 1)
        offsets = correction = self.reach * torch.tanh(correction.to(self.sample.weight.dtype))
        if flow is not None:
            offsets = correction + flow.flip(1).repeat(1, self.taps, 1, 1)
        aligned = deform_conv2d(x, offsets, self.sample.weight, self.sample.bias, torch.sigmoid(mask))
        return aligned, hidden, correction
