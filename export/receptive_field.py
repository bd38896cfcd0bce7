"""Measuring how a user's network may be tiled: how far it sees, and on what grid.

Everything is measured at the size that is exported, since many networks take no other.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from burstport.description import Description, Wiring
from burstport.errors import BurstportError

from ..runtime.tiling import Tile, run_tiles, wired_job
from .eager import EagerEngine, run
from .golden import REJECTIONS
from .wiring import NotWired, scene_frames

LEVELS = 255
# In levels. The probes are harsher than any photo, and these are far below the one level that is promised.
SHIFT_TOLERANCE, COVER_TOLERANCE = 0.1, 0.25
PROBE_NOISE = 0.15
MAX_MULTIPLE, MAX_BLENDED_HALO = 64, 48
MIN_CLEAN_SIDE = 2  # positions that no edge disturbs

Restore = Callable[[np.ndarray], np.ndarray]  # from (frames, channels, height, width) to a picture


def describe_tiling(module: nn.Module, name: str, wiring: Wiring) -> Description:
    """The network's description, with the halo and the grid at which tiles match a whole pass, if there are such."""
    height, width = wiring.source.planes[2:]
    side, zoom = min(height, width), wiring.output.planes[2] // height

    def restore(frames: np.ndarray) -> np.ndarray:
        return wiring.decode(run(module, list(map(torch.from_numpy, wiring.encode(frames)))))

    try:
        multiple, halo = _measure(restore, wiring, zoom)
    except REJECTIONS as error:
        raise NotWired("it does not run on a generated picture") from error
    local = 2 * halo + multiple + MIN_CLEAN_SIDE <= side
    halo = halo if local else min(side // 4, MAX_BLENDED_HALO)
    is_raw = wiring.source.planes[1] == 4
    capture, scale = ("raw-burst", zoom // 2) if is_raw else ("image", zoom)
    wiring = replace(wiring, local=local)
    description = Description(name, "", capture, wiring.frames, scale, multiple, side, halo, False, wiring)
    if local:
        return description
    return replace(description, wiring=replace(wiring, tiling_error=_tiling_error(module, description, restore)))


def _measure(restore: Restore, wiring: Wiring, zoom: int) -> tuple[int, int]:
    """The least step by which a tile may move, and the halo. That is too wide for the tile if there is none."""
    height, width = wiring.source.planes[2:]
    side = min(height, width)
    scene = scene_frames(wiring, height + side, width + side)
    scene = (scene + PROBE_NOISE * np.random.default_rng(0).standard_normal(scene.shape, np.float32)).clip(0, 1)
    first = restore(scene[..., :height, :width])
    rounding = 0 if np.dtype(wiring.output.dtype).kind == "f" else 1

    def levels_apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """For each input position, the largest difference in its outputs."""
        difference = np.nan_to_num(np.abs(a - b), nan=1).max(0)
        return LEVELS * difference.reshape(len(difference) // zoom, zoom, -1, zoom).max((1, 3)) - rounding

    def shifted(step: int) -> tuple[int, float]:
        """Where two tiles overlap: how far from its edge they disagree, and their median difference."""
        second = restore(scene[..., step : step + height, step : step + width])
        apart = levels_apart(first[:, zoom * step :, zoom * step :], second[:, : -zoom * step, : -zoom * step])
        rows, columns = (np.minimum(np.arange(count), np.arange(count)[::-1]) for count in apart.shape)
        depths = np.minimum.outer(rows, columns)
        inner = depths >= depths.max() // 2
        return int(depths[apart > SHIFT_TOLERANCE].max(initial=-1)) + 1, float(np.median(apart[inner]))

    def covered(step: int) -> int:
        """How far a change reaches when all but one corner turns black, or white. A shift misses global pooling."""
        kept, reach = -(-side // (2 * step)) * step, 0
        distances = kept - np.maximum.outer(np.arange(kept), np.arange(kept))
        for shade in (0, 1):
            frames = np.full_like(scene[..., :height, :width], shade)
            frames[..., :kept, :kept] = scene[..., :kept, :kept]
            apart = levels_apart(first, restore(frames))[:kept, :kept]
            reach = max(reach, int(distances[apart > COVER_TOLERANCE].max(initial=0)))
        return reach

    typical: dict[int, float] = {}
    for step in range(1, min(side // 2, MAX_MULTIPLE) + 1):
        if math.gcd(height, width) % step == 0 or step.bit_count() == 1:
            halo, typical[step] = shifted(step)
            if (spare := side - 2 * halo - MIN_CLEAN_SIDE) >= step:
                # A long step shows a dependence on position that one pixel does not.
                far = max(1, spare // (2 * step)) * step
                halo = max(halo, shifted(far)[0])
                return step, max(halo, covered(step)) if 2 * halo + far + MIN_CLEAN_SIDE <= side else side
    return min(typical, key=typical.__getitem__, default=1), side


def _tiling_error(module: nn.Module, description: Description, restore: Restore) -> tuple[float, float] | None:
    """The largest and the RMS difference in levels between tiles and one pass, on a scene that is dark at one side."""
    assert description.wiring is not None
    height, width = description.tile_size[0], 2 * description.tile_size[1]
    frames = scene_frames(description.wiring, height, width) * np.linspace(0.3, 1, width, dtype=np.float32)
    job = wired_job("", description, (height, width), None, lambda tile: tile.cut(frames))
    try:
        whole = restore(frames)
        tiled = np.empty((len(whole), job.scale * height, job.scale * width), np.float32)

        def store(tile: Tile, kept: np.ndarray) -> None:
            tiled[:, tile.rows.in_picture(job.scale), tile.columns.in_picture(job.scale)] = kept

        run_tiles(EagerEngine({job.entry_point: module}, description), job, store)
        difference = LEVELS * np.abs(tiled.clip(0, 1) - whole.clip(0, 1))
    except (*REJECTIONS, BurstportError):  # it takes only one size
        return None
    return (float(difference.max()), float(np.sqrt(np.mean(difference**2)))) if np.isfinite(whole).all() else None
