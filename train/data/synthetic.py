"""Bursts made from ordinary photos: SyntheticBurst, and a wider mix of cameras and mishaps.

Nothing is warped: each sample's position is computed, and its one colour is read there. For a network that takes
registered frames, the positions are those that the host would gather, all within about a cell of the base frame's.
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from burstport.burst import camera

from ..settings import Mix
from .conditions import Conditions, draw_conditions
from .delivery import deliver, registered_inputs
from .engine import Batch, DataRequest, device_generator
from .moving import add_moving_objects
from .optics import add_lights, defocus, stretch_contrast
from .pool import PicturePool
from .sensor import blur, cell_centres, complex_normal, on_device, rounded, sample_mosaic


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
        self.convert = partial(on_device, device=self.device)
        self.centres = cell_centres(self.cells, self.device)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        drawn = draw_conditions(rng, size, self.frames, varied=self.mix == "varied")
        crops, levels = self.pool.crops(size, rng, step)
        gains = 1 / np.maximum(levels, 0.2)
        if self.mix == "benchmark":
            drawn = drawn.as_benchmark(rng, gains)
        elif not self.gathered:
            drawn = drawn.recentred(rng.random(size) < (0.7 if self.mix else 1))
        pictures = self._scenes(crops, gains, drawn, rng)
        target = pictures[..., self.margin : -self.margin, self.margin : -self.margin]

        turn, shift = (on_device(each, self.device, 2) for each in (np.exp(1j * drawn.angle), drawn.shift))
        flow = camera.rigid_flow(self.centres, turn, shift)
        measured = drawn.measure(flow, rng)
        whole = rounded(measured) if self.gathered else torch.zeros_like(flow)
        positions = camera.sample_positions(self.centres + whole, turn, shift, self.convert)
        seen = self._through_lens(pictures, drawn, rng)
        frames = self._sample(seen, positions)
        self._shake(frames, seen, positions, self.convert(drawn.shaken), rng)
        add_moving_objects(frames, target, positions, drawn.moving, lambda of, at: self._sample(seen[of], at), rng)
        normal = torch.randn(frames.shape, generator=device_generator(rng, self.device), device=self.device)
        floor = np.where(np.isin(np.arange(size), drawn.black_clipped), 0, -np.inf)
        shot, read, black, white = (on_device(x, self.device, 4) for x in (drawn.shot, drawn.read, floor, drawn.white))
        frames, target = camera.add_noise(frames, shot, read, normal).clamp_(black, white), target.minimum(white[:, 0])
        if not self.gathered:
            return deliver(frames, flow, measured, target, drawn, self.request)
        return Batch(registered_inputs(frames, measured - whole, self._inside(whole, drawn, rng), drawn), target)

    def _scenes(self, crops: Tensor, gains: np.ndarray, drawn: Conditions, rng: np.random.Generator) -> Tensor:
        """The light that reaches the sensor, in camera RGB."""
        if len(chosen := drawn.contrasty):
            index = self.convert(chosen)
            crops[index] = stretch_contrast(crops[index], 1 / gains[chosen], rng)
        pictures = drawn.cameras.see(crops, drawn.exposure * gains, self.convert)
        if len(chosen := drawn.lit):
            white, index = drawn.cameras.gains * drawn.exposure[:, None], self.convert(chosen)
            pictures[index] = add_lights(pictures[index], white[chosen], self.cell // 2, rng)
        if len(index := self.convert(drawn.defocused)):
            pictures[index] = defocus(pictures[index], self.cell // 2, rng)
        return pictures

    def _inside(self, whole: Tensor, drawn: Conditions, rng: np.random.Generator) -> Tensor:
        """Which cells a frame has, when some patches lie at the photo's edge."""
        inside = torch.ones_like(whole, dtype=torch.bool)
        for index in drawn.at_edge:
            outward = complex(rng.choice([1, -1, 1j, -1j]))
            # Twice the flow, because real hands move further than the patches are shifted.
            inside[index] = ((self.centres + 2 * whole[index]) * outward).real < self.cells / 2
        return inside

    def _through_lens(self, pictures: Tensor, drawn: Conditions, rng: np.random.Generator) -> Tensor:
        seen = camera.pixel_aperture(pictures, 2)
        if self.cell == 8 and len(index := self.convert(drawn.whole_area)):
            seen[index] = blur(seen[index], np.ones((len(index), 2)), 1)  # means of 2×2 become 4×4
        if count := len(index := self.convert(drawn.soft_lens)):
            sigma = rng.uniform(0.1, 0.36, (count, 1)) * rng.uniform(0.9, 1.1, (count, 2))  # sensor pixels
            seen[index] = blur(seen[index], sigma * self.cell / 2, self.cell // 4)
        return seen

    def _shake(self, frames: Tensor, seen: Tensor, positions: Tensor, chosen: Tensor, rng: np.random.Generator) -> None:
        """Smear one later frame of each chosen burst along a line."""
        if not len(chosen) or self.frames == 1:
            return
        frame = int(rng.integers(1, self.frames))
        path = complex_normal(rng, len(chosen), 1, 1) * np.linspace(-0.7, 0.7, 7)
        along = positions[chosen, :, frame : frame + 1] + on_device(path, self.device, 2)
        frames[chosen, frame] = self._sample(seen[chosen], along).mean(dim=1)

    def _sample(self, seen: Tensor, positions: Tensor) -> Tensor:
        return sample_mosaic(seen, positions, seen.shape[-1] / self.cell)
