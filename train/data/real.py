"""Crops of real bursts with a truth from another camera, prepared by the host's own steps."""

from pathlib import Path

import cv2
import numpy as np
import torch

from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, network_inputs
from burstport.burst.selection import register_burst
from burstport.errors import BurstportError

from .engine import Batch, DataRequest
from .published import read_burstsr
from .shards import Shards

BURSTS_PER_SHARD = 200


class RealPairs:
    def __init__(self, items: list[Path], request: DataRequest) -> None:
        self.request, self.zoom = request, 2 * request.description.scale
        self.shards = Shards(items, self._load, BURSTS_PER_SHARD)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        pairs, cells, examples = self.shards.at(step), self.request.patch, []
        for index in rng.integers(len(pairs), size=size):
            burst, truth = pairs[index]
            top, left = (rng.integers(side - cells + 1) for side in burst.shape)
            inputs = network_inputs(burst, self.request.description, top + np.arange(cells), left + np.arange(cells))
            window = truth[:, self.zoom * top :, self.zoom * left :][:, : self.zoom * cells, : self.zoom * cells]
            examples.append((*inputs, window[None] * np.float32(burst.gain)))
        *tensors, target = (
            torch.from_numpy(np.concatenate(part)).to(self.request.device) for part in zip(*examples, strict=True)
        )
        return Batch(tuple(tensors), target, misaligned=True)

    def _load(self, item: Path) -> tuple[RegisteredBurst, np.ndarray]:
        frames, truth = read_burstsr(item)
        if min(frames.shape[2:]) < self.request.patch:
            raise BurstportError(f"{item} is smaller than the patch of {self.request.patch} cells. Lower --patch.")
        size = (self.zoom * frames.shape[3], self.zoom * frames.shape[2])
        truth = np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in truth])
        most = self.request.description.frames
        return register_burst(map(Frame.from_planes, frames[:most]), most, refuse_other_scenes=False), truth
