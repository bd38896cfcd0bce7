"""Bursts made from ordinary photos: SyntheticBurst, and a wider mix of cameras and mishaps.

Nothing is warped: each sample's position is computed, and its one colour is read there. For a network that takes
registered frames, the positions are those that the host would gather, all within about a cell of the base frame's.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..settings import Mix
from .conditions import Conditions, draw_conditions
from .delivery import deliver, registered_inputs
from .engine import Batch, DataRequest, device_generator
from .moving import add_moving_objects
from .pool import PicturePool
from .sensor import (
    BAYER_OFFSETS,
    add_noise,
    blur,
    cell_centres,
    complex_normal,
    on_device,
    pixel_aperture,
    rounded,
    sample_mosaic,
)


class SyntheticBursts:
    """With no `mix`: full, well-exposed bursts at one level of noise, for validation."""

    def __init__(self, photos: list[Path], request: DataRequest, mix: Mix | None) -> None:
        self.request, self.mix, self.device = request, mix, request.device
        self.frames, self.cells = request.description.frames, request.patch
        self.cell = 2 * request.description.scale  # in output pixels
        self.gathered = all(each.registered for each in (request.description, request.teacher) if each)
        self.margin = self.cell * (1 if self.gathered else 5)
        side = self.cells * self.cell + 2 * self.margin
        self.pool = PicturePool(photos, side, self.device, flips=mix is not None, extras=mix == "varied")
        self.centres = cell_centres(self.cells, self.device)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        drawn = draw_conditions(rng, size, self.frames, varied=self.mix == "varied")
        crops, levels = self.pool.crops(size, rng, step)
        gains = 1 / np.maximum(levels, 0.2)
        if self.mix == "benchmark":
            drawn = drawn.as_benchmark(rng, gains)
        elif not self.gathered:
            drawn = drawn.recentred(rng.random(size) < (0.7 if self.mix else 1))
        pictures = drawn.cameras.see(crops, drawn.exposure * gains)
        target = pictures[..., self.margin : -self.margin, self.margin : -self.margin]

        turn = on_device(np.exp(1j * drawn.angle), self.device, 2)
        flow = (turn - 1) * self.centres + on_device(drawn.shift, self.device, 2)
        measured = drawn.measure(flow, rng)
        whole = rounded(measured) if self.gathered else torch.zeros_like(flow)
        planes = on_device(BAYER_OFFSETS, self.device, 3) / turn[:, None]
        positions = ((whole - flow) * turn.conj() + self.centres)[:, None] + planes  # on the base frame

        seen = self._through_lens(pictures, drawn, rng)
        frames = self._sample(seen, positions)
        self._shake(frames, seen, positions, drawn.shaken, rng)
        add_moving_objects(frames, target, positions, drawn.moving, lambda of, at: self._sample(seen[of], at), rng)
        add_noise(frames, drawn.shot, drawn.read, device_generator(rng, self.device))
        frames[drawn.black_clipped] = frames[drawn.black_clipped].clamp_(min=0)
        for burst, picture, white in zip(frames, target, drawn.white, strict=True):
            burst.clamp_(max=white)
            picture.clamp_(max=white)
        if not self.gathered:
            return deliver(frames, flow, measured, target, drawn, self.request)
        return Batch(registered_inputs(frames, measured - whole, self._inside(whole, drawn, rng), drawn), target)

    def _inside(self, whole: Tensor, drawn: Conditions, rng: np.random.Generator) -> Tensor:
        """Which cells a frame has, when some patches lie at the photo's edge."""
        inside = torch.ones_like(whole, dtype=torch.bool)
        for index in drawn.at_edge:
            outward = complex(rng.choice([1, -1, 1j, -1j]))
            # Twice the flow, because real hands move further than the patches are shifted.
            inside[index] = ((self.centres + 2 * whole[index]) * outward).real < self.cells / 2
        return inside

    def _through_lens(self, pictures: Tensor, drawn: Conditions, rng: np.random.Generator) -> Tensor:
        seen = pixel_aperture(pictures)
        if count := len(drawn.soft_lens):
            sigma = rng.uniform(0.1, 0.36, (count, 1)) * rng.uniform(0.9, 1.1, (count, 2))  # sensor pixels
            seen[drawn.soft_lens] = blur(seen[drawn.soft_lens], sigma * self.cell / 2, self.cell // 4)
        return seen

    def _shake(
        self, frames: Tensor, seen: Tensor, positions: Tensor, chosen: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Smear one later frame of each chosen burst along a line."""
        if not len(chosen) or self.frames == 1:
            return
        frame = int(rng.integers(1, self.frames))
        path = complex_normal(rng, len(chosen), 1, 1) * np.linspace(-0.7, 0.7, 7)
        along = positions[chosen, :, frame : frame + 1] + on_device(path, self.device, 2)
        frames[chosen, frame] = self._sample(seen[chosen], along).mean(dim=1)

    def _sample(self, seen: Tensor, positions: Tensor) -> Tensor:
        return sample_mosaic(seen, positions, seen.shape[-1] / self.cell)
