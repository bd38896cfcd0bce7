"""MFSR-GAN's engine: real noise from a tripod, and real motion from other, hand-held captures.

A scene's exposures are fused into the truth. Each input frame is one of its short exposures, warped by a measured
homography and reduced, both in a single nearest-neighbour lookup, so that no interpolation smooths the noise.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstport.burst.camera import BAYER_COLOURS, BAYER_OFFSETS

from .conditions import draw_conditions
from .delivery import deliver
from .engine import Batch, DataRequest
from .handheld import HandheldMotion
from .moving import add_moving_objects
from .sensor import cell_centres, on_device
from .shards import Shards
from .tripod_scenes import ScenePatch, load_scene

MARGIN = 3  # cells around a patch, for what remains of the motion once the host has taken a whole shift out
SCENES_PER_SHARD, TILES_PER_SHARD = 8, 96


class TripodBursts:
    def __init__(self, scenes: list[Path], request: DataRequest, motion: HandheldMotion, *, varied: bool) -> None:
        self.request, self.motion, self.varied, self.device = request, motion, varied, request.device
        self.frames, self.cells, self.scale = request.description.frames, request.patch, request.description.scale
        self.side = (self.cells + 2 * MARGIN) * 2 * self.scale
        self.centres = cell_centres(self.cells, self.device)
        count = TILES_PER_SHARD // min(len(scenes), SCENES_PER_SHARD) if varied else 2
        load = partial(load_scene, count=count, least_side=self.side, scale=self.scale, device=self.device)
        self.shards = Shards(scenes, load, SCENES_PER_SHARD, ahead=varied)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        scenes, cell = self.shards.at(step), 2 * self.scale
        tiles = [scenes[index][rng.integers(len(scenes[index]))] for index in rng.integers(len(scenes), size=size)]
        exposures, truths, homographies = zip(*(self._crop(tile, rng) for tile in tiles), strict=True)
        seen, margin = torch.stack(exposures).float(), MARGIN * cell
        target = torch.stack(truths)[..., margin:-margin, margin:-margin].float()

        to_frames = np.stack(homographies)
        flow = _project(on_device(to_frames, self.device), self.centres) - self.centres
        points = self.centres + on_device(BAYER_OFFSETS, self.device, 3)
        positions = _project(on_device(np.linalg.inv(to_frames)[:, None], self.device), points)
        frames = self._sample(seen, positions)

        drawn = draw_conditions(rng, size, self.frames, varied=self.varied)
        drawn = replace(
            drawn,
            shot=np.array([tile.noise.shot for tile in tiles]),
            read=np.array([tile.noise.read for tile in tiles]),
            # An exposure used twice would bring the same noise twice.
            used=np.minimum(drawn.used, [len(tile.exposures) for tile in tiles]),
        )
        add_moving_objects(frames, target, positions, drawn.moving, lambda of, at: self._sample(seen[of], at), rng)
        return deliver(frames, flow, drawn.measure(flow, rng), target, drawn, self.request)

    def _crop(self, tile: ScenePatch, rng: np.random.Generator) -> tuple[Tensor, Tensor, np.ndarray]:
        """A patch with its margin, and (F, 3, 3) homographies about its middle, in cells."""
        top, left = rng.integers(tile.truth.shape[-1] - self.side + 1, size=2)
        window = np.s_[..., top : top + self.side, left : left + self.side]
        order = np.resize(rng.permutation(len(tile.exposures)), self.frames)
        middle = (tile.corner + complex(left + self.side / 2, top + self.side / 2)) / tile.longer_side
        cell = 2 * self.scale / tile.longer_side
        to_picture = np.array([[cell, 0, middle.real], [0, cell, middle.imag], [0, 0, 1]])
        local = np.linalg.inv(to_picture) @ self.motion.draw(rng, self.frames) @ to_picture
        local /= local[:, 2:, 2:]
        local[:, :2] -= np.rint(local[:, :2, 2:]) * local[:, 2:]  # the whole shift that the host takes out
        return tile.exposures[window][on_device(order, self.device)], tile.truth[window], local

    def _sample(self, seen: Tensor, positions: Tensor) -> Tensor:
        """The nearest pixel of each frame's own exposure, (B, F, 3, S, S), at (B, 4, F, H, W) positions in cells."""
        # A reduced pixel's centre falls on a corner between four; the half pixel puts it on one. The truth moves alike.
        pixels = torch.view_as_real(positions * (2 * self.scale)) - 0.5
        grid = pixels.transpose(1, 2).flatten(0, 2) * (2 / self.side)
        planes = torch.stack([seen[:, :, colour] for colour in BAYER_COLOURS], 2).flatten(0, 2)[:, None]
        samples = F.grid_sample(planes, grid, "nearest", "reflection", align_corners=False)
        return samples.view(len(seen), self.frames, 4, self.cells, self.cells)


def _project(homographies: Tensor, points: Tensor) -> Tensor:
    """Apply (..., 3, 3) to x + iy points whose last two axes are the patch's."""
    rows = homographies[..., None, None].unbind(-4)
    x, y, depth = (
        row[..., 0, :, :] * points.real + row[..., 1, :, :] * points.imag + row[..., 2, :, :] for row in rows
    )
    return torch.complex(x / depth, y / depth)
