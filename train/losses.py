"""Distances between pictures of shape (B, 3, H, W)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .data.engine import TargetAlignment

DARKEST_LIGHT = 0.004  # below it a tone curve is straight
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang et al.'s, finest first


def linear_light_loss(picture: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Half L1 between square roots, so that the dark side of an edge counts, and half each example's linear RMS error.

    The square root enters through its slope, which gives the same gradient and is safe below zero. Above white the
    error is relative, so that a lamp cannot outweigh a batch. `weight` is (H, W), with a mean of 1.
    """
    light = picture.detach()
    error = (picture - target) * (weight / light.clamp(min=1))
    tone_mapped = (error.abs() * light.clamp(min=DARKEST_LIGHT).rsqrt_()).mean() / 2
    return (tone_mapped + error.square().mean(dim=(1, 2, 3)).add(1e-10).sqrt().mean()) / 2


def ssim_loss(picture: Tensor, target: Tensor) -> Tensor:
    return 1 - _ssim(picture, target).mean()


def ms_ssim_loss(picture: Tensor, target: Tensor) -> Tensor:
    """Multi-scale SSIM over as many of the five scales as the patch has room for.

    torchmetrics' own needs larger patches, and has no gradient once a scale's term is negative.
    """
    weights = SCALE_WEIGHTS[: max(1, (min(picture.shape[2:]) // 11).bit_length())]
    terms = []
    for scale, weight in enumerate(weights, 1):
        whole, contrast = _ssim(picture, target, return_contrast_sensitivity=True)
        terms.append((whole if scale == len(weights) else contrast).clamp(min=1e-4) ** (weight / sum(weights)))
        picture, target = F.avg_pool2d(picture, 2), F.avg_pool2d(target, 2)
    return 1 - torch.stack(terms).prod(dim=0).mean()


def _ssim(picture: Tensor, target: Tensor, **options: Any) -> Any:
    """For each example, with Wang's Gaussian window, narrowed to fit a picture under 11 pixels."""
    from torchmetrics.functional.image import structural_similarity_index_measure  # slow to import, and seldom needed

    sigma = min(1.5, max(0.1, (min(picture.shape[2:]) - 1) // 2 / 3.5))
    return structural_similarity_index_measure(
        picture, target, sigma=sigma, reduction="none", data_range=1.0, **options
    )


def relativistic_loss(higher: Tensor, lower: Tensor) -> Tensor:
    """Small when each logit of `higher` is above the mean of `lower`, and each of `lower` below that of `higher`."""
    return F.softplus(lower.mean() - higher).mean() + F.softplus(lower - higher.mean()).mean()


def end_point_error(flow: Tensor, truth: Tensor) -> Tensor:
    """Between (N, 2, H, W) flows, in pixels."""
    return ((flow - truth).square().sum(dim=1) + 1e-6).sqrt().mean()


def align_to_target(picture: Tensor, target: Tensor, alignment: TargetAlignment) -> tuple[Tensor, Tensor]:
    """The picture in the target's place and colours, and the target, both 0 where the two cameras disagree."""
    warped = F.grid_sample(picture, alignment.grid, padding_mode="border", align_corners=False)
    return torch.einsum("bij,bjhw->bihw", alignment.colours, warped) * alignment.valid, target * alignment.valid


def blemish_loss(picture: Tensor, target: Tensor) -> Tensor:
    """L1 at a quarter of the size, weighted towards smooth surfaces, where no texture hides an error."""
    picture, target = F.avg_pool2d(picture, 4), F.avg_pool2d(target, 4)
    plane = target.mean(1, keepdim=True)
    contrast = F.max_pool2d(plane, 3, 1, 1) + F.max_pool2d(-plane, 3, 1, 1)
    return ((picture - target).abs() * 0.04 / (contrast + 0.02)).mean()
