"""Things that cross the scene while the burst is taken."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from burstport.burst.camera import BAYER_COLOURS

from .sensor import cell_centres, complex_normal, log_uniform, on_device

PAINTED_SHARE = 0.6


def add_moving_objects(
    frames: Tensor,
    target: Tensor,
    positions: Tensor,
    bursts: np.ndarray,
    sample: Callable[[Tensor, Tensor], Tensor],
    rng: np.random.Generator,
) -> None:
    """Draw an object into the chosen `bursts` of (B, F, 4, H, W) frames, and into their targets as frame 0 has it.

    `positions` (B, 4, F, H, W) says where on the base frame each sample lies. `sample(bursts, positions)` reads frames.
    """
    if not len(bursts):
        return
    chosen = on_device(bursts, frames.device)
    count, length, _, cells, _ = frames.shape
    objects = MovingObjects(rng, len(chosen), length, cells, frames.device)
    skins = (chosen + 1) % count  # another example's picture, upside down so that a batch of one differs too
    on_object = objects.follow(positions[chosen])
    paint, opacity = _draw_paint(rng, target[chosen])
    skin = sample(skins, -on_object).lerp(paint[:, None, BAYER_COLOURS], opacity[:, None])
    frames[chosen] = frames[chosen].lerp(skin, objects.coverage(on_object).transpose(1, 2))
    pixels = cell_centres(target.shape[-1], frames.device) * (cells / target.shape[-1])
    skin = target[skins].flip(2, 3).lerp(paint, opacity)
    target[chosen] = target[chosen].lerp(skin, objects.coverage(pixels[None, None, None])[:, 0])


def _draw_paint(rng: np.random.Generator, behind: Tensor) -> tuple[Tensor, Tensor]:
    """A colour (count, 3, 1, 1) for each object, and how much of its skin that hides.

    Clothes, toys and cars are more vivid than most photos, and where only one frame shows it, an edge between two
    vivid colours is the hardest thing to demosaic.
    """
    count = len(behind)
    colours = rng.random((count, 3)) * log_uniform(rng, 1, 4, (count, 1))
    paint = on_device(colours, behind.device, 2) * behind.amax((1, 2, 3), keepdim=True).clamp(max=0.5)
    return paint, on_device(rng.uniform(0.1, 0.6, count) * (rng.random(count) < PAINTED_SHARE), behind.device, 3)


class MovingObjects:
    """One ellipse or rectangle for each of `count` bursts. Positions are x + iy, in cells from the patch's middle."""

    def __init__(self, rng: np.random.Generator, count: int, frames: int, cells: int, device: torch.device) -> None:
        speed = log_uniform(rng, 0.08, 5, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
        path = speed * (np.arange(frames) + 0.2 * complex_normal(rng, count, frames) * (np.arange(frames) > 0))
        self.path = on_device(path[:, None], device, 2)
        self.centre = on_device(complex_normal(rng, count) * cells / 4, device, 4)
        self.turn = on_device(np.exp(2j * np.pi * rng.random(count)), device, 4)
        self.radii = on_device(log_uniform(rng, 0.08, 0.6, (2, count)) * cells, device, 4)
        self.round = rng.random() < 0.5

    def follow(self, positions: Tensor) -> Tensor:
        """Where the points seen at (count, 4, F, H, W) `positions` were when the base frame was taken."""
        return positions - self.path

    def coverage(self, positions: Tensor) -> Tensor:
        """1 on the object as the base frame has it and 0 off it, with an edge half a sensor pixel wide."""
        local = (positions - self.centre) * self.turn
        along, across = local.real.abs(), local.imag.abs()
        if self.round:
            distance = ((along / self.radii[0]).square_() + (across / self.radii[1]).square_()).sqrt_()
            inside = (1 - distance) * self.radii.amin(dim=0)
        else:
            inside = torch.minimum(self.radii[0] - along, self.radii[1] - across)
        return inside.mul_(4).add_(0.5).clamp_(0, 1)
