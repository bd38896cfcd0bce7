"""Saving a mosaic as a camera would, so that a simulated burst can go through the whole of `burstport run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL.ExifTags import Base

from burstport.burst.colour import SRGB_TO_XYZ, CameraColour
from burstport.files import whole_file

_COLOUR_FILTER_ARRAY, _D65 = 32803, 21


def write_raw(
    path: Path,
    mosaic: np.ndarray,
    colour: CameraColour,
    *,
    pattern: Sequence[str] = ("RG", "GB"),
    black: Sequence[int] = (512, 512, 512, 512),
    white: int = 16383,
    orientation: int = 1,
    tags: Sequence[tuple[int, str, int, Any]] = (),
) -> None:
    """Write a (height, width) mosaic as a DNG: linear light, or uint16 levels as they are.

    `black` is for each 2×2 position, and `orientation` is EXIF's. `tags`, each a code, type, count and value, add to
    the usual ones or replace them.
    """
    levels = mosaic
    if mosaic.dtype != np.uint16:
        levels = np.empty(mosaic.shape, np.uint16)
        for (row, column), level in zip(np.ndindex(2, 2), black, strict=True):
            levels[row::2, column::2] = np.clip(np.rint(mosaic[row::2, column::2] * (white - level) + level), 0, white)
    xyz_to_camera = np.linalg.inv(SRGB_TO_XYZ @ colour.to_srgb @ np.diag(colour.white_balance))
    usual = [
        (Base.Make, "s", 0, "Simulated"),
        (Base.Model, "s", 0, "Simulated camera"),
        (Base.Orientation, "H", 1, orientation),
        (Base.CFARepeatPatternDim, "H", 2, (len(pattern), len(pattern[0]))),
        (33422, "B", len("".join(pattern)), bytes(map("RGB".index, "".join(pattern)))),  # TIFF/EP's CFAPattern
        (Base.DNGVersion, "B", 4, bytes([1, 4, 0, 0])),
        (Base.UniqueCameraModel, "s", 0, "Simulated camera"),
        (Base.BlackLevelRepeatDim, "H", 2, (2, 2)),
        (Base.BlackLevel, "I", 4, tuple(black)),
        (Base.WhiteLevel, "I", 1, white),
        (Base.ColorMatrix1, "2i", 9, _fractions(xyz_to_camera)),
        (Base.AsShotNeutral, "2I", 3, _fractions(1 / colour.white_balance)),
        (Base.CalibrationIlluminant1, "H", 1, _D65),
    ]
    with whole_file(path) as scratch:
        extra = {code: (int(code), kind, count, value, True) for code, kind, count, value in (*usual, *tags)}
        tifffile.imwrite(
            scratch, levels, photometric=_COLOUR_FILTER_ARRAY, subfiletype=0, metadata=None, extratags=[*extra.values()]
        )


def _fractions(values: np.ndarray) -> list[int]:
    return [part for value in values.ravel().tolist() for part in (round(value * 100_000), 100_000)]
