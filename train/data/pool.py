"""Photos and generated scenes in linear light, held on the training device."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from burstport.burst.camera import to_linear
from burstport.imaging import fit_within, resize, size_of
from burstport.scenes import Scene

from .photos import read_photo
from .shards import Shards

REDUCTIONS = (0.75, 0.55)  # reduced copies have denser detail than most photos at their own size
MAX_SIDE = 2048  # at full size a camera's photo is soft and noisy, which makes a poor truth
SHARD_PIXELS = 100_000_000  # about 1.1 GB with the reduced copies
FIRST_SCENE = 1000  # lower seeds are left to calibration and tests
SCENE_SHARE = 0.25


class Picture(NamedTuple):
    copies: list[Tensor]  # (3, H, W) float16, at full size and reduced
    level: float  # the 99th percentile of green, which the host's gain goes by


class PicturePool:
    """Square crops of `side` pixels. A folder too large for memory is visited one shard at a time."""

    def __init__(self, photos: list[Path], side: int, device: torch.device, *, flips: bool, extras: bool) -> None:
        """`extras` adds reduced copies and generated scenes."""
        self.side, self.device, self.flips, self.extras = side, device, flips, extras
        per_shard = SHARD_PIXELS * len(photos) // sum(map(_pixels, photos))
        self.shards = Shards(photos, self._read, per_shard, ahead=True)
        count, side = min(48, 1 + len(photos) // 3) * extras, max(side, 448)
        self.scenes = [self._prepare(Scene(FIRST_SCENE + number).draw(side, side)) for number in range(count)]

    def crops(self, count: int, rng: np.random.Generator, step: int) -> tuple[Tensor, np.ndarray]:
        """(count, 3, side, side) float32 linear sRGB, and the level of the picture that each is from."""
        photos = self.shards.at(step)
        crops, levels = [], np.empty(count)
        for index in range(count):
            pictures = self.scenes if self.scenes and rng.random() < SCENE_SHARE else photos
            copies, levels[index] = pictures[rng.integers(len(pictures))]
            picture = copies[rng.integers(len(copies)) if rng.random() < 0.7 else 0]
            top, left = (rng.integers(extent - self.side + 1) for extent in picture.shape[1:])
            crops.append(picture[:, top : top + self.side, left : left + self.side])
        stack = torch.stack(crops)
        if self.flips:
            stack = stack.flip([axis for axis in (2, 3) if rng.random() < 0.5])
            stack = stack.mT if rng.random() < 0.5 else stack
        return stack.contiguous().float(), levels

    def _read(self, path: Path) -> Picture:
        photo = read_photo(path)
        return self._prepare(resize(photo, fit_within(size_of(photo), max(MAX_SIDE, 2 * self.side))))

    def _prepare(self, picture: np.ndarray) -> Picture:
        missing = [(0, max(0, self.side - extent)) for extent in picture.shape[:2]]
        linear = to_linear(np.pad(picture, [*missing, (0, 0)], mode="symmetric"))
        factors = [factor for factor in REDUCTIONS if self.extras and factor * min(linear.shape[:2]) >= self.side]
        copies = [linear, *(cv2.resize(linear, None, fx=f, fy=f, interpolation=cv2.INTER_AREA) for f in factors)]
        planes = [
            torch.from_numpy(copy).to(self.device, torch.float16).permute(2, 0, 1).contiguous() for copy in copies
        ]
        return Picture(planes, float(np.percentile(linear[::4, ::4, 1], 99)))


def _pixels(path: Path) -> int:
    with Image.open(path) as image:
        return math.prod(fit_within(image.size, MAX_SIDE))
