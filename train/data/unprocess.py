"""SyntheticBurst's random cameras: colour, white balance and noise."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from burstport.burst.colour import camera_to_srgb
from burstport.burst.simulate import XYZ_TO_CAMERAS

from .sensor import log_uniform, on_device


@dataclass(frozen=True)
class Cameras:
    matrices: np.ndarray  # (B, 3, 3) from linear sRGB
    gains: np.ndarray  # (B, 3) that undo white balance and digital gain
    fades: np.ndarray  # (B,) whether the gains fade to 1 near white, so that highlights stay saturated

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, *, varied: bool = False) -> "Cameras":
        """`varied` widens the white balance, and leaves some highlights in their own colour."""
        mixes = [np.average(XYZ_TO_CAMERAS, axis=0, weights=weights) for weights in rng.random((count, 4))]
        balance = np.stack([rng.uniform(1.9, 2.4, count), np.ones(count), rng.uniform(1.5, 1.9, count)], axis=1)
        balance *= np.exp(0.15 * varied * rng.standard_normal((count, 1)) * [1, 0, -1])
        matrices = np.linalg.inv([camera_to_srgb(mix) for mix in mixes])
        return cls(matrices, rng.normal(0.8, 0.1, (count, 1)) / balance, rng.random(count) >= 0.3 * varied)

    def see(self, pictures: Tensor, white: np.ndarray) -> Tensor:
        """Turn linear sRGB (B, 3, H, W) into camera RGB from 0 to `white` (B,), in place."""
        to_camera = self.matrices * (self.gains * white[:, None])[..., None]
        to_grey = self.matrices.mean(axis=1, keepdims=True) * self.fades[:, None, None]
        matrices = on_device(np.concatenate([to_camera, to_grey], axis=1), pictures.device)
        lifts = on_device(100 * np.maximum(1 / self.gains - 1, 0), pictures.device, 1)
        # One picture at a time stays in a CPU's cache.
        for picture, matrix, lift, level in zip(pictures.flatten(2), matrices, lifts, white, strict=True):
            colours, grey = (matrix @ picture).split(3)
            torch.mul(grey.sub_(0.9).relu_().square_(), lift, out=picture).add_(1).mul_(colours).clamp_(0, level)
        return pictures


def random_shot_noise(rng: np.random.Generator, count: int) -> np.ndarray:
    return log_uniform(rng, 1e-4, 0.012, count)


def read_noise(rng: np.random.Generator, shot: np.ndarray) -> np.ndarray:
    return np.exp(2.18 * np.log(shot) + 1.2 + rng.normal(0, 0.26, shot.shape))
