"""Distances between pictures of shape (B, 3, H, W)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .alignment import find_alignment

SHADOW_SHARE = 0.15
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang et al.'s, finest first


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


def ms_ssim_loss(picture: Tensor, target: Tensor) -> Tensor:
    """Multi-scale SSIM over as many of the five scales as the patch has room for."""
    weights = SCALE_WEIGHTS[: max(1, (min(picture.shape[2:]) // 11).bit_length())]
    terms = []
    for scale, weight in enumerate(weights, 1):
        whole, contrast = _similarity(picture, target)
        terms.append((whole if scale == len(weights) else contrast).clamp(min=1e-4) ** (weight / sum(weights)))
        picture, target = F.avg_pool2d(picture, 2), F.avg_pool2d(target, 2)
    return 1 - torch.stack(terms).prod(dim=0).mean()


def relativistic_loss(higher: Tensor, lower: Tensor) -> Tensor:
    """Small when each logit of `higher` is above the mean of `lower`, and each of `lower` below that of `higher`."""
    return F.softplus(lower.mean() - higher).mean() + F.softplus(lower - higher.mean()).mean()


def end_point_error(flow: Tensor, truth: Tensor) -> Tensor:
    """Between (N, 2, H, W) flows, in pixels."""
    return ((flow - truth).square().sum(dim=1) + 1e-6).sqrt().mean()


@torch.compiler.disable
def align_to_target(picture: Tensor, target: Tensor, base: Tensor) -> tuple[Tensor, Tensor]:
    """The picture in the target's place and colours, and the target, both 0 where the two cameras disagree.

    `base` is the (B, 4, h, w) base frame. Gradients pass through the warp, but not through finding it.
    """
    arrays = (tensor.detach().cpu().numpy() for tensor in (picture, target, base))
    found = zip(*map(find_alignment, *arrays), strict=True)
    positions, colours, valid = (torch.from_numpy(np.stack(part)).to(picture) for part in found)
    grid = (2 * positions + 1) / positions.new_tensor(picture.shape[:1:-1]) - 1
    warped = F.grid_sample(picture, grid, padding_mode="border", align_corners=False)
    return torch.einsum("bij,bjhw->bihw", colours, warped) * valid[:, None], target * valid[:, None]
