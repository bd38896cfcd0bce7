"""A RAW burst through a network, tile by tile."""

from collections.abc import Iterator

import numpy as np

from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, network_inputs
from burstport.burst.selection import register_burst
from burstport.description import Description
from burstport.errors import BurstportError

from .engine import Engine
from .tiling import CrossFade, Progress, Tile, plan_tiles, tracked


def merge_burst(engine: Engine, frames: np.ndarray, progress: Progress | None = None) -> np.ndarray:
    """(F, 4, H, W) linear RGGB planes as (3, 2·scale·H, 2·scale·W) linear camera RGB, on the first frame."""
    description = raw_description(engine)
    if frames.ndim != 4 or frames.shape[1] != 4 or not frames.size or not np.isfinite(frames).all():
        raise BurstportError(f"A burst is finite numbers of shape (frames, 4, height, width); this is {frames.shape}.")
    burst = register_burst(map(Frame.from_planes, frames), description.frames, refuse_other_scenes=False)
    return merge_registered(engine, burst, progress)


def merge_registered(engine: Engine, burst: RegisteredBurst, progress: Progress | None = None) -> np.ndarray:
    """`merge_burst` for a burst whose motion and noise are known."""
    description = raw_description(engine)
    (height, width), zoom = burst.shape, 2 * description.scale
    merged = np.empty((3, zoom * height, zoom * width), np.float32)
    for tile, linear in merge_tiles(engine, burst, plan_tiles(height, width, description), progress):
        merged[:, tile.rows.in_picture(zoom), tile.columns.in_picture(zoom)] = linear
    return merged


def merge_tiles(
    engine: Engine, burst: RegisteredBurst, tiles: list[Tile], progress: Progress | None
) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each tile with its kept part, (3, h, w) linear camera RGB."""
    description, forward = raw_description(engine), engine["forward"]
    fade = CrossFade(description, 2 * description.scale)
    for tile in tracked(tiles, "Merging", progress):
        output = forward(*network_inputs(burst, description, tile.rows.positions, tile.columns.positions))[0]
        linear = fade.trim(tile, output[0])
        linear /= burst.gain
        if not np.isfinite(linear).all():
            raise BurstportError(f"{description.name} gave NaN or infinite values. Check it with `burstport verify`.")
        yield tile, linear


def raw_description(engine: Engine) -> Description:
    if engine.description is None or engine.description.capture != "raw-burst":
        name = engine.description.name if engine.description else "This network"
        raise BurstportError(f"{name} does not take RAW bursts. Use mfsr-gan, mca-ssm or a bundle of either.")
    return engine.description
