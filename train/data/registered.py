"""Synthetic bursts as the host hands them to a network after registration.

Registration moves whole cells, so every sample lies within about a cell of its place in the base frame. Nothing is
warped: each sample's position is computed, and its one colour is read there.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstport.burst.statistics import burst_statistics

from .conditions import Conditions, draw_conditions
from .engine import Batch, DataRequest, device_generator
from .moving import MovingObjects
from .pool import PicturePool
from .sensor import (
    BAYER_OFFSETS,
    add_noise,
    blur,
    cell_centres,
    complex_normal,
    log_uniform,
    on_device,
    pixel_aperture,
    rounded,
    sample_mosaic,
)

MARGIN = 1  # cells


class RegisteredBursts:
    def __init__(self, photos: list[Path], request: DataRequest, *, varied: bool) -> None:
        self.frames, self.cells, self.device = request.description.frames, request.patch, request.device
        self.cell = 2 * request.description.scale  # in output pixels
        self.varied = varied
        self.pool = PicturePool(photos, (self.cells + 2 * MARGIN) * self.cell, self.device, augment=varied)
        self.centres = cell_centres(self.cells, self.device)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        drawn = draw_conditions(rng, size, self.frames, varied=self.varied)
        crops, levels = self.pool.crops(size, rng, step)
        pictures = drawn.cameras.see(crops, drawn.exposure / np.maximum(levels, 0.2))
        positions, remainder, real = self._register(drawn, rng)

        seen = self._through_lens(pictures, drawn, rng)
        frames = self._sample(seen, positions)
        self._shake(frames, seen, positions, drawn.shaken, rng)
        margin = MARGIN * self.cell
        target = pictures[..., margin:-margin, margin:-margin]
        if len(chosen := drawn.moving):
            objects = MovingObjects(rng, len(chosen), self.frames, self.cells, self.device)
            skins = (chosen + 1) % size  # another example's picture, upside down so that a batch of one differs too
            on_object = objects.follow(positions[chosen])
            skin = self._sample(seen[skins], -on_object)
            frames[chosen] = frames[chosen].lerp(skin, objects.coverage(on_object).transpose(1, 2))
            pixels = cell_centres(self.cells * self.cell, self.device) / self.cell
            target[chosen] = target[chosen].lerp(
                target[skins].flip(2, 3), objects.coverage(pixels[None, None, None])[:, 0]
            )

        white = on_device(drawn.white, self.device, 3)
        frames = add_noise(frames, drawn.shot, drawn.read, device_generator(rng, self.device)).clamp_(
            max=white[:, None]
        )
        frames[drawn.black_clipped] = frames[drawn.black_clipped].clamp_(min=0)
        motion = torch.stack([remainder.real, remainder.imag, torch.ones_like(real)], dim=2).mul_(real[:, :, None])
        frames = frames[:, :1].lerp(frames, real[:, :, None])
        frames[drawn.repeated] = frames[drawn.repeated, :1]
        motion[drawn.repeated] = motion[drawn.repeated, :1]
        statistics = burst_statistics(drawn.shot * drawn.misjudged, drawn.read * drawn.misjudged, drawn.used)
        for picture, level in zip(target, drawn.white, strict=True):
            picture.clamp_(max=level)
        return Batch((frames, motion, on_device(statistics, self.device)), target)

    def _register(self, drawn: Conditions, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Where on the base frame each sample lies (B, 4, F, H, W), the motion's remainder and weight (B, F, H, W)."""
        turn = on_device(np.exp(1j * drawn.angle), self.device, 2)
        flow = (turn - 1) * self.centres + on_device(drawn.shift, self.device, 2)
        measured = flow + on_device(drawn.error, self.device, 2)
        if count := len(drawn.misregistered):
            knots = rng.standard_normal((count, 2 * self.frames - 2, 4, 4)) * (rng.random((count, 1, 4, 4)) < 0.4)
            knots *= log_uniform(rng, 0.1, 0.7, (count, 1, 1, 1))
            field = F.interpolate(on_device(knots, self.device), self.cells, mode="bilinear", align_corners=True)
            measured[drawn.misregistered, 1:] += torch.complex(*field.chunk(2, dim=1))
        whole = rounded(measured)
        planes = on_device(BAYER_OFFSETS, self.device, 3) / turn[:, None]
        positions = ((whole - flow) * turn.conj() + self.centres)[:, None] + planes

        exists = (np.arange(self.frames) < drawn.used[:, None]).astype(float)
        real = on_device(exists, self.device, 2).repeat(1, 1, self.cells, self.cells)
        for index in drawn.at_edge:
            outward = complex(rng.choice([1, -1, 1j, -1j]))
            # Twice the flow, since at a picture's edge it is often several times the patch's ignored border.
            real[index] *= ((self.centres + 2 * whole[index]) * outward).real < self.cells / 2
        return positions, measured - whole, real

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
