"""Crops of real bursts with a truth from another camera, prepared by the host's own steps."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from burstport.burst.baselines import align_and_merge
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, network_inputs
from burstport.burst.selection import register_burst
from burstport.errors import BurstportError
from burstport.imaging import blur

from ..alignment import Alignment, find_alignment
from .engine import Batch, DataRequest, TargetAlignment
from .published import read_burstsr
from .sensor import on_device
from .shards import Shards

MERGE_SIGMA = 0.6  # sensor pixels: about how soft align-and-merge is
BURSTS_PER_SHARD = 100  # 1.2 GB, and twice that while the next shard is read


class RealPair(NamedTuple):
    burst: RegisteredBurst
    truth: np.ndarray
    alignment: Alignment


class RealPairs:
    """Every result lies on the base frame, so each pair is aligned once, on a classical merge, when it is read."""

    def __init__(self, items: list[Path], request: DataRequest) -> None:
        self.request, self.zoom = request, 2 * request.description.scale
        self.shards = Shards(items, self._load, BURSTS_PER_SHARD, ahead=True)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        pairs = self.shards.at(step)
        examples = [self._crop(pairs[index], rng) for index in rng.integers(len(pairs), size=size)]
        *inputs, target, grid, colours, valid = (
            on_device(np.concatenate(part), self.request.device) for part in zip(*examples, strict=True)
        )
        return Batch(tuple(inputs), target, alignment=TargetAlignment(grid, colours, valid))

    def _crop(self, pair: RealPair, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The network's inputs, the truth and the parts of its alignment, each with a batch of one."""
        (burst, truth, alignment), cells = pair, np.arange(self.request.patch)
        top, left = (rng.integers(side - len(cells) + 1) for side in burst.shape)
        inputs = network_inputs(burst, self.request.description, top + cells, left + cells)
        side = self.zoom * len(cells)
        window = np.s_[self.zoom * top : self.zoom * top + side, self.zoom * left : self.zoom * left + side]
        grid = (2 * (alignment.positions[window] - self.zoom * np.array([left, top])) + 1) / side - 1
        valid = alignment.valid[window] & (abs(grid).max(axis=2) < 1)
        parts = truth[:, *window] * burst.gain, grid, alignment.colours, valid[None].astype(np.float32)
        return *inputs, *(part[None] for part in parts)

    def _load(self, item: Path) -> RealPair:
        frames, truth = read_burstsr(item)
        if min(frames.shape[2:]) < self.request.patch:
            raise BurstportError(f"{item} is smaller than the patch of {self.request.patch} cells. Lower --patch.")
        size, description = (self.zoom * frames.shape[3], self.zoom * frames.shape[2]), self.request.description
        truth = np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in truth])
        frames = frames[: description.frames]
        burst = register_burst(map(Frame.from_planes, frames), description.frames, refuse_other_scenes=False)
        # Optical flow between a sharp and a soft picture is pulled off the edges.
        as_soft = np.stack([blur(plane, MERGE_SIGMA * description.scale) for plane in truth])
        return RealPair(burst, truth, find_alignment(align_and_merge(frames, description.scale), as_soft, frames[0]))
