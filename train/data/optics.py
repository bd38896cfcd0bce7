"""What light and lenses do to a scene before the sensor sees it. The truth has all of it too.

Pictures are (B, 3, S, S) in linear light, and `pitch` is the side of a sensor pixel in theirs.
"""

import numpy as np
import torch
from torch import Tensor

from .sensor import cell_centres, complex_normal, log_uniform, on_device

LIGHTS = 4  # at most, in one picture
MAX_DEFOCUS = 3.0  # sensor pixels, a Gaussian's standard deviation


def stretch_contrast(pictures: Tensor, levels: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Deepen all that is below each picture's level. A finished photo has far less contrast than its scene had."""
    level, power = (on_device(each, pictures.device, 3) for each in (levels, rng.uniform(1.2, 2.0, len(levels))))
    return pictures * (pictures.mean(1, keepdim=True) / level).clamp_(1e-4, 1).pow_(power - 1)


def add_lights(pictures: Tensor, colours: np.ndarray, pitch: int, rng: np.random.Generator) -> Tensor:
    """Add lamps, windows and tubes, in place. `colours` (B, 3) is a white light as bright as the scene's highlights."""
    count, side, device = len(pictures), pictures.shape[-1], pictures.device
    shape = (count, LIGHTS)
    centres = side / 2 * (rng.uniform(-1, 1, shape) + 1j * rng.uniform(-1, 1, shape))
    turns = np.exp(1j * np.where(rng.random(shape) < 0.5, 0.05 * rng.standard_normal(shape), rng.uniform(0, 4, shape)))
    radii = pitch * log_uniform(rng, 0.5, 7, shape) * log_uniform(rng, 1, 2.5, (2, *shape))
    is_round = on_device((rng.random(shape) < 0.5).astype(float), device, 2)
    local = (cell_centres(side, device) - on_device(centres, device, 2)) * on_device(turns, device, 2)
    along, across = torch.view_as_real(local).movedim(-1, 0).abs() / on_device(radii, device, 2)
    distance = torch.maximum(along, across).lerp_(torch.hypot(along, across), is_round)
    coverage = (1 - distance).mul_(on_device(radii.min(axis=0), device, 2) / 1.5).add_(0.5).clamp_(0, 1)

    tints = np.exp(rng.standard_normal((count, 3, LIGHTS)) * rng.choice([0.1, 0.3, 0.9], (count, 1, LIGHTS)))
    strengths = 2 ** rng.uniform(1, 7, (count, 1, LIGHTS)) * (rng.random((count, 1, LIGHTS)) < 0.75)
    light = on_device(colours[..., None] * tints * strengths, device) @ coverage.flatten(2)
    return pictures.add_(light.view_as(pictures))


def defocus(pictures: Tensor, pitch: int, rng: np.random.Generator) -> Tensor:
    """Blur by a Gaussian or by an aperture's disc. Some pictures stay sharp on one side of a line."""
    count, side, device = len(pictures), pictures.shape[-1], pictures.device
    sigma = pitch * log_uniform(rng, 0.3, MAX_DEFOCUS, count)
    disc_share = np.where(rng.random(count) < 0.35, 1 - (0.3 * pitch / sigma) ** 2, 1e-6)  # of the variance
    down, across = torch.fft.fftfreq(side, device=device), torch.fft.rfftfreq(side, device=device)
    frequency = 2 * np.pi * torch.hypot(down[:, None], across).clamp_(min=1e-6)
    gaussian = frequency * on_device(sigma * np.sqrt(1 - disc_share), device, 3)
    disc = frequency * on_device(2 * sigma * np.sqrt(disc_share), device, 3)
    transfer = gaussian.square_().clamp_(max=60).mul_(-0.5).exp_() * (2 * torch.special.bessel_j1(disc) / disc)
    blurred = torch.fft.irfft2(torch.fft.rfft2(pictures) * transfer, (side, side)).clamp_(min=0)

    normal = np.exp(2j * np.pi * rng.random(count)) / (pitch * log_uniform(rng, 0.5, 20, count))
    from_line = cell_centres(side, device) - on_device(complex_normal(rng, count) * side / 8, device, 3)
    sharp = (from_line * on_device(normal, device, 3)).real.add(0.5).clamp_(0, 1)
    return blurred.lerp_(pictures, sharp * on_device((rng.random(count) < 0.35).astype(float), device, 3))
