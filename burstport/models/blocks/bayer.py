"""From packed Bayer planes (R, G, G, B) to RGB."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.models.blocks.layers import repeat_edges, upsample


def demosaic(planes: Tensor, colour_difference: bool = True) -> Tensor:
    """(B, 4, H, W) -> (B, 3, 2H, 2W). Green is interpolated; red and blue follow it, unless told not to."""
    tent = planes.new_tensor([0.5, 1, 0.5])

    def spread(plane: Tensor, site: int) -> Tensor:
        mosaic = F.pixel_shuffle(F.pad(plane, (0, 0, 0, 0, site, 3 - site)), 2)
        kernel = torch.outer(tent, tent)
        if site in (1, 2):  # greens are twice as dense, so only their nearest neighbours count
            kernel = planes.new_tensor([[0, 0.25, 0], [0.25, 1, 0.25], [0, 0.25, 0]])
        return F.conv2d(mosaic, kernel[None, None], padding=1)

    red, green_on_red_row, green_on_blue_row, blue = planes.split(1, 1)
    green = spread(green_on_red_row, 1) + spread(green_on_blue_row, 2)
    guide = green if colour_difference else torch.zeros_like(green)
    red = guide + spread(red - guide[..., ::2, ::2], 0)
    blue = guide + spread(blue - guide[..., 1::2, 1::2], 3)
    return torch.cat([red, green, blue], 1)


class Demosaic(nn.Module):
    """`demosaic`, then bilinear enlargement by `scale`. Both are linear, so they run as one fixed convolution.

    (B, 4, H, W) -> (B, 3·(2·scale)², H, W), ready for a pixel shuffle by 2·scale.
    """

    kernel: Tensor

    def __init__(self, scale: int, colour_difference: bool = True) -> None:
        super().__init__()
        self.radius = 2 if colour_difference and scale > 1 else 1
        impulses = F.pad(torch.eye(4)[..., None, None], [3] * 4)
        responses = F.pixel_unshuffle(upsample(demosaic(impulses, colour_difference), scale), 2 * scale)
        kernel = F.pad(responses, [self.radius - 3] * 4).transpose(0, 1).flip(2, 3)
        self.register_buffer("kernel", kernel.contiguous(), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        return F.conv2d(repeat_edges(planes, self.radius), self.kernel)
