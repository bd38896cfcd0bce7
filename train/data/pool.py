"""Photos and generated scenes in linear light, held on the training device."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from burstport.errors import BurstportError
from burstport.scenes import Scene

from .photos import read_photo

log = logging.getLogger(__name__)

REDUCTIONS = (0.75, 0.55)  # reduced copies have denser detail than most photos at their own size
SHARD_PIXELS = 100_000_000  # about 1.1 GB with the reduced copies
STEPS_PER_SHARD = 1000
SCENE_SHARE = 0.25


def to_linear(picture: np.ndarray) -> np.ndarray:
    """Undo SyntheticBurst's smoothstep tone curve and gamma of 2.2."""
    return np.maximum(0.5 - np.sin(np.arcsin(1 - 2 * picture.clip(0, 1)) / 3), 0) ** 2.2


class Picture(NamedTuple):
    copies: list[Tensor]  # (3, H, W) float16, at full size and reduced
    level: float  # the 99th percentile of green, which the host's gain goes by


class PicturePool:
    """Square crops of `side` pixels. A folder too large for memory is visited one shard at a time."""

    def __init__(self, photos: list[Path], side: int, device: torch.device, *, augment: bool) -> None:
        self.side, self.device, self.augment = side, device, augment
        shuffled = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
        count = min(len(photos), 1 + sum(map(_pixels, photos)) // SHARD_PIXELS)
        self.shards = [shuffled[first::count] for first in range(count)]
        self.loaded: int | None = None
        self.photos: list[Picture] = []
        self.scenes: list[Picture] = []

    def crops(self, count: int, rng: np.random.Generator, step: int) -> tuple[Tensor, np.ndarray]:
        """(count, 3, side, side) float32 linear sRGB, and the level of the picture that each is from."""
        self._load(step // STEPS_PER_SHARD % len(self.shards))
        crops, levels = [], np.empty(count)
        for index in range(count):
            pictures = self.scenes if self.scenes and rng.random() < SCENE_SHARE else self.photos
            copies, levels[index] = pictures[rng.integers(len(pictures))]
            picture = copies[rng.integers(len(copies)) if rng.random() < 0.7 else 0]
            top, left = (rng.integers(extent - self.side + 1) for extent in picture.shape[1:])
            crops.append(picture[:, top : top + self.side, left : left + self.side])
        stack = torch.stack(crops)
        if self.augment:
            stack = stack.flip([axis for axis in (2, 3) if rng.random() < 0.5])
            stack = stack.mT if rng.random() < 0.5 else stack
        return stack.contiguous().float(), levels

    def _load(self, shard: int) -> None:
        if shard == self.loaded:
            return
        self.photos.clear()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            self.photos = [picture for picture in pool.map(self._read, self.shards[shard]) if picture]
        if not self.photos:
            raise BurstportError("The photos can no longer be read. Restore them, and run the same command to resume.")
        if self.augment:
            count, side = min(48, 1 + len(self.photos) // 3), max(self.side, 448)
            self.scenes = [self._prepare(Scene(1000 + 48 * shard + n).draw(side, side)) for n in range(count)]
        self.loaded = shard

    def _read(self, path: Path) -> Picture | None:
        try:
            return self._prepare(read_photo(path))
        except BurstportError as error:
            log.warning("%s It is left out.", error)
            return None

    def _prepare(self, picture: np.ndarray) -> Picture:
        missing = [(0, max(0, self.side - extent)) for extent in picture.shape[:2]]
        linear = to_linear(np.pad(picture, [*missing, (0, 0)], mode="symmetric"))
        factors = [factor for factor in REDUCTIONS if self.augment and factor * min(linear.shape[:2]) >= self.side]
        copies = [linear, *(cv2.resize(linear, None, fx=f, fy=f, interpolation=cv2.INTER_AREA) for f in factors)]
        planes = [
            torch.from_numpy(copy).to(self.device, torch.float16).permute(2, 0, 1).contiguous() for copy in copies
        ]
        return Picture(planes, float(np.percentile(linear[::4, ::4, 1], 99)))


def _pixels(path: Path) -> int:
    with Image.open(path) as image:
        return image.width * image.height
