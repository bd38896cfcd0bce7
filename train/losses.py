"""Distances between pictures of shape (B, 3, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor

SHADOW_SHARE = 0.15


def linear_light_error(picture: Tensor, target: Tensor) -> Tensor:
    """Each pixel's L1 error, mostly in linear light and partly between square roots, so that shadows count.

    The square root enters through its slope, which gives the same gradient and is safe below zero.
    """
    slope = picture.detach().clamp(min=0.004).rsqrt_().mul_(0.5 * SHADOW_SHARE).add_(1 - SHADOW_SHARE)
    slope /= target.amax(dim=(1, 2, 3), keepdim=True).clamp_(min=1)  # a highlight must not outweigh a batch
    return (picture - target).abs() * slope


def _similarity(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """SSIM and its contrast term for each example, with Wang's 11-pixel Gaussian window and a peak of 1."""
    size = min(11, *a.shape[2:])
    window = torch.exp(-((torch.arange(size, device=a.device) - (size - 1) / 2) ** 2) / 4.5)
    moments = torch.cat([a, b, a * a + b * b, a * b], dim=1)
    kernel = (window / window.sum()).expand(moments.shape[1], 1, 1, size)
    moments = F.conv2d(F.conv2d(moments, kernel, groups=len(kernel)), kernel.mT, groups=len(kernel))
    mean_a, mean_b, squares, product = moments.chunk(4, dim=1)
    power, cross = mean_a**2 + mean_b**2, mean_a * mean_b
    contrast = (2 * (product - cross) + 0.03**2) / (squares - power + 0.03**2)
    return (contrast * (2 * cross + 0.01**2) / (power + 0.01**2)).mean((1, 2, 3)), contrast.mean((1, 2, 3))


def ssim_loss(picture: Tensor, target: Tensor) -> Tensor:
    return 1 - _similarity(picture, target)[0].mean()
