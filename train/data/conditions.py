"""The mix of cameras, light and mishaps that a RAW network is trained on."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstport.burst.camera import Cameras, usual_read_noise

from .sensor import complex_normal, log_uniform, on_device

BENCHMARK_SHOT = 2e-3
BENCHMARK_SHIFT, MAX_SHIFT = 3, 4  # cells


@dataclass(frozen=True)
class Conditions:
    """Draws for B bursts of F frames. Lengths are in cells, as x + iy; levels are after the host's gain."""

    cameras: Cameras
    exposure: np.ndarray  # (B,) about 1 where the picture is as bright as the host makes it
    white: np.ndarray  # (B,) where the sensor clips
    shot: np.ndarray  # (B,)
    read: np.ndarray  # (B,)
    misjudged: np.ndarray  # (B,) the noise variance that the network is told, over the true one
    imagined: np.ndarray  # (B,) read noise that it is told of besides
    shift: np.ndarray  # (B, F)
    angle: np.ndarray  # (B, F) radians
    error: np.ndarray  # (B, F) of registration
    used: np.ndarray  # (B,) real frames
    repeated: np.ndarray  # the rest are the indices of the bursts that have each trait
    black_clipped: np.ndarray
    contrasty: np.ndarray
    lit: np.ndarray  # by lamps within the picture
    defocused: np.ndarray
    whole_area: np.ndarray  # pixels collect light over all their area; at ×4 SyntheticBurst's take half their width
    soft_lens: np.ndarray  # blurs the frames and not the truth
    shaken: np.ndarray
    misregistered: np.ndarray
    moving: np.ndarray
    at_edge: np.ndarray

    def as_benchmark(self, rng: np.random.Generator, gains: np.ndarray) -> Conditions:
        """SyntheticBurst's own noise, shifts and clipping, as the host's `gains` leave them."""
        shot = random_shot_noise(rng, len(gains))
        return replace(
            self,
            exposure=np.ones_like(gains),
            white=gains,
            shot=shot * gains,
            read=read_noise(rng, shot) * gains**2,
            shift=self.shift * BENCHMARK_SHIFT / MAX_SHIFT,
            black_clipped=np.arange(len(gains)),
        )

    def recentred(self, which: np.ndarray) -> Conditions:
        """With each frame's whole shift taken out of the bursts marked in `which`, as the host does for each tile."""
        return replace(self, shift=self.shift - np.round(self.shift) * which[:, None])

    def measure(self, flow: Tensor, rng: np.random.Generator) -> Tensor:
        """What registration finds for the true (B, F, H, W) flow."""
        measured = flow + on_device(self.error, flow.device, 2)
        if count := len(self.misregistered):
            knots = rng.standard_normal((count, 2 * flow.shape[1] - 2, 4, 4)) * (rng.random((count, 1, 4, 4)) < 0.4)
            knots *= log_uniform(rng, 0.1, 0.7, (count, 1, 1, 1))
            field = F.interpolate(on_device(knots, flow.device), flow.shape[2:], mode="bilinear", align_corners=True)
            measured[on_device(self.misregistered, flow.device), 1:] += torch.complex(*field.chunk(2, dim=1))
        return measured


def draw_conditions(rng: np.random.Generator, count: int, frames: int, *, varied: bool) -> Conditions:
    """Without `varied`: full, well-exposed, well-registered bursts at the benchmark's noise."""

    def some(share: float | np.ndarray) -> np.ndarray:
        return rng.random(count) < share * varied

    def which(share: float) -> np.ndarray:
        return np.flatnonzero(some(share))

    night, dark, bright = some(0.1), some(0.12), some(0.1)
    exposure = rng.uniform(0.85, 1.15, count) * np.select(
        [night | dark, bright], [log_uniform(rng, 0.01, 1, count), log_uniform(rng, 1, 4.5, count)], 1
    )
    gain = np.where(some(0.08 + 0.4 * night), log_uniform(rng, 2.5, 48, count), log_uniform(rng, 1, 2.5, count))
    daylight = some(0.42 - 0.2 * night)
    shot = np.where(some(0.4), random_shot_noise(rng, count), BENCHMARK_SHOT * log_uniform(rng, 0.7, 1.4, count))
    shot = np.where(daylight, log_uniform(rng, 1.5e-5, 4e-4, count) / np.where(some(0.15), 15, 1), shot)
    shot = np.minimum(shot, 0.05 / gain)
    read = read_noise(rng, shot) * gain**2 * np.where(some(0.1), log_uniform(rng, 1, 8, count), 1)
    # SyntheticBurst's cameras have next to no read noise in daylight. A real one keeps its converter's, and an
    # estimate can find more. Told of a pair that it never saw, a network shifts the level and draws a grid.
    floor, imagined = (some(0.05 + 0.25 * daylight) * log_uniform(rng, 1e-8, most, count) for most in (1e-4, 1e-3))
    # Fine texture passes for noise where there is little of it.
    overrated = np.where(daylight & some(0.2), log_uniform(rng, 1, 16, count), 1)

    kind = rng.choice(["full", "short", "single", "still", "repeated"], count, p=[0.67, 0.13, 0.08, 0.09, 0.03])
    kind = kind if varied else np.full(count, "full")
    used = np.select([kind == "single", kind == "short"], [1, rng.integers(min(2, frames), frames + 1, count)], frames)
    reach = np.where(kind == "still", 0.05 * some(0.5), np.where(some(0.1), log_uniform(rng, 0.05, 1, count), 1))
    follows = np.arange(frames) > 0
    # Of the registration error, in sensor pixels.
    spread = np.where(some(0.1), log_uniform(rng, 0.06, 0.5, count), log_uniform(rng, 0.01, 0.08, count))
    shift = MAX_SHIFT * (rng.uniform(-1, 1, (count, frames)) + 1j * rng.uniform(-1, 1, (count, frames)))
    return Conditions(
        cameras=Cameras.draw(rng, count, varied=varied),
        exposure=exposure,
        white=np.select([night, bright & some(0.6)], [gain, rng.uniform(0.95, 2, count)], 4.5),
        shot=shot * gain,
        read=np.minimum(read + floor, 5e-3),
        misjudged=np.exp(rng.uniform(-0.3, 0.6, count) * varied) * overrated,
        imagined=imagined,
        shift=shift * reach[:, None] * follows,
        angle=np.radians(rng.uniform(-1, 1, (count, frames))) * reach[:, None] * follows,
        error=complex_normal(rng, count, frames) * spread[:, None] / (2 * np.sqrt(2)) * follows,
        used=used,
        repeated=np.flatnonzero(kind == "repeated"),
        black_clipped=which(0.2),
        contrasty=which(0.2),
        lit=np.flatnonzero(night),
        defocused=np.flatnonzero(some(0.28 + 0.4 * night)),
        whole_area=which(0.55),
        soft_lens=which(0.12),
        shaken=which(0.06),
        misregistered=which(0.05),
        moving=which(0.25),
        at_edge=which(0.06),
    )


def random_shot_noise(rng: np.random.Generator, count: int) -> np.ndarray:
    return log_uniform(rng, 1e-4, 0.012, count)


def read_noise(rng: np.random.Generator, shot: np.ndarray) -> np.ndarray:
    return usual_read_noise(shot) * rng.lognormal(0, 0.26, shot.shape)
