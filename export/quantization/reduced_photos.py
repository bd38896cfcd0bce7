"""Calibration inputs with a truth, for a network that enlarges: parts of the user's photos, reduced by its scale."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from burstport.description import Description
from burstport.imaging import size_of, srgb_to_linear, to_bytes, to_unit
from burstport.media.still import read_still

from ...runtime.image_pipeline import LUMA
from ...runtime.tiling import Arrays, plan_tiles, spread


def reduced_tiles(description: Description, photo: Path, count: int) -> Iterator[tuple[Arrays, np.ndarray]]:
    """Up to `count` calls of one entry point, each with what its first output would ideally be.

    There are none unless that output is one picture, like the input but larger, and `photo` is at least its size.
    """
    wiring, scale = description.wiring, description.scale
    if wiring is None or description.capture != "image" or scale == 1 or wiring.output_index:
        return
    source, output = wiring.source.picture, wiring.output.picture
    if source is None or output is None or wiring.output.planes[:2] != (1, wiring.source.planes[1]):
        return
    truth = to_bytes(to_unit(read_still(photo).pixels))
    height, width = (side // scale for side in size_of(truth))
    if height < description.tile_size[0] or width < description.tile_size[1]:
        return
    whole = Image.fromarray(truth[: scale * height, : scale * width])
    small = np.asarray(whole.resize((width, height), Image.Resampling.BICUBIC))  # as `evaluate` reduces

    def planes(pixels: np.ndarray, *, linear: bool) -> np.ndarray:
        values = to_unit(pixels) if wiring.source.planes[1] == 3 else (to_unit(pixels) @ LUMA)[..., None]
        return np.moveaxis(srgb_to_linear(values) if linear else values, -1, 0)

    for tile in spread(plan_tiles(height, width, replace(description, halo=0, multiple=1)), count):
        part, large = (
            tuple(slice(zoom * span.start, zoom * (span.start + span.size)) for span in (tile.rows, tile.columns))
            for zoom in (1, scale)
        )
        frames = planes(small[part], linear=source.linear)[None].repeat(wiring.frames, 0)
        ideal = planes(truth[large], linear=output.linear).reshape(output.planes_shape(wiring.output.shape))
        yield wiring.encode(frames), output.from_planes(ideal, np.dtype(wiring.output.dtype))
