"""The tensor operations around the camera model: draws, blur, and reading one colour at one position."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstport.burst.camera import BAYER_COLOURS, single_precision


def on_device(values: np.ndarray, device: torch.device, trailing: int = 0) -> Tensor:
    """Per-example draws in single precision, with `trailing` axes added for broadcasting. A GPU is not waited for."""
    tensor = torch.from_numpy(single_precision(values.reshape(values.shape + (1,) * trailing)))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int | tuple[int, ...]) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def complex_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def cell_centres(cells: int, device: torch.device) -> Tensor:
    """(cells, cells) positions x + iy, counted in cells from the middle of the patch."""
    axis = torch.arange(cells, device=device) - (cells - 1) / 2
    return axis + 1j * axis[:, None]


def rounded(flow: Tensor) -> Tensor:
    return torch.view_as_complex(torch.view_as_real(flow).round())


def blur(pictures: Tensor, sigma: np.ndarray, reach: int) -> Tensor:
    """Blur each of (B, 3, H, W) in place, by three taps `reach` pixels apart.

    `sigma` is (B, 2): the deviation down and across, in pixels, at most 0.8·`reach`.
    """
    for axis, share in zip((2, 3), on_device((sigma.T / reach) ** 2, pictures.device, 3), strict=True):
        before, middle, after = (pictures.narrow(axis, n * reach, pictures.shape[axis] - 2 * reach) for n in range(3))
        middle.lerp_(before.lerp(after, 0.5), share)
    return pictures


def sample_mosaic(pictures: Tensor, positions: Tensor, cells_across: float) -> Tensor:
    """Read each Bayer plane's own colour from (B, 3, S, S), which spans `cells_across` cells.

    `positions` is (B, 4, F, H, W), x + iy in cells from the middle. Returns (B, F, 4, H, W).
    """
    count, _, frames, height, width = positions.shape
    grid = torch.view_as_real(positions) * (2 / cells_across)
    planes = [
        F.grid_sample(
            pictures[:, colour : colour + 1],
            grid[:, plane].reshape(count, 1, -1, 2),
            padding_mode="reflection",
            align_corners=False,
        ).view(count, frames, height, width)
        for plane, colour in enumerate(BAYER_COLOURS)
    ]
    return torch.stack(planes, dim=2)
