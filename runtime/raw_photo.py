"""From a burst's RAW files to a finished photo, never holding more of it in floating point than one tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from burstport.burst.colour import CameraColour, develop, to_uint16
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst
from burstport.burst.selection import register_burst
from burstport.errors import BurstportError
from burstport.media.framing import Crop
from burstport.media.limits import check_output_size
from burstport.media.photo import Photo
from burstport.media.raw import RawFile, RawHeader, read_base, read_header, read_raw
from burstport.media.raw_exif import read_raw_exif

from .engine import Engine
from .raw_pipeline import merge_tiles, raw_description
from .tiling import Progress, Span, plan_tiles, tracked


@dataclass(frozen=True)
class RawBurst:
    """Files whose headers agree, the base frame first. Nothing is decoded yet."""

    paths: tuple[Path, ...]
    header: RawHeader

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "RawBurst":
        header = read_header(paths[0])
        for path in paths[1:]:
            size = read_header(path).size
            if size != header.size:
                read_raw(path)  # a file that cannot be used at all has a better message
                raise BurstportError(
                    f"{path} is {size[1]}×{size[0]}, but {paths[0].name} is {header.size[1]}×{header.size[0]}. "
                    "Frames of different sizes cannot be merged: give the frames of one burst only."
                )
        return cls(tuple(paths), header)

    def output_size(self, scale: int, crop: Crop | None) -> tuple[int, int]:
        rows, columns = self.header.orientation.on_sensor(crop, *self.header.size)
        return self.header.orientation.upright_size(scale * len(rows), scale * len(columns))

    def register(self, most: int, progress: Progress | None = None) -> tuple[RawFile, CameraColour, RegisteredBurst]:
        """Decode the base frame, then decode and register the others one at a time."""
        base, colour = read_base(self.paths[0])

        def frames() -> Iterator[Frame]:
            for index, path in enumerate(tracked(self.paths, "Registering", progress)):
                raw = read_raw(path) if index else base
                if raw.corner != base.corner:
                    raise BurstportError(
                        f"{path} has another Bayer pattern than {self.paths[0].name}. Give one camera's frames only."
                    )
                yield raw.frame

        return base, colour, register_burst(frames(), most)


def merge_raw_burst(
    engine: Engine,
    files: RawBurst,
    *,
    crop: Crop | None = None,
    linear: bool = False,
    dtype: type[np.unsignedinteger] = np.uint8,
    progress: Progress | None = None,
) -> Photo:
    """The upright photo: sRGB of `dtype`, or with `linear`, 16-bit camera RGB."""
    description = raw_description(engine)
    scale, orientation = description.scale, files.header.orientation
    size = files.output_size(scale, crop)
    check_output_size(*size)
    base, colour, burst = files.register(description.frames, progress)

    # What is wanted of the RGGB mosaic, in sensor pixels, and the cells that cover it.
    rows, columns = (
        range(wanted.start + offset, wanted.stop + offset)
        for wanted, offset in zip(orientation.on_sensor(crop, *files.header.size), base.corner, strict=True)
    )
    region = (range(rows.start // 2, (rows.stop + 1) // 2), range(columns.start // 2, (columns.stop + 1) // 2))
    pixels = np.empty((*size, 3), np.uint16 if linear else dtype)
    canvas = orientation.as_on_sensor(pixels)
    for tile, planes in merge_tiles(engine, burst, plan_tiles(*burst.shape, description, region), progress):
        from_rows, to_rows = _overlap(tile.rows, rows, scale)
        from_columns, to_columns = _overlap(tile.columns, columns, scale)
        part = cv2.merge(list(planes[:, from_rows, from_columns]))
        canvas[to_rows, to_columns] = to_uint16(part) if linear else develop(part, colour, dtype)
    exif = read_raw_exif(files.paths[0])
    return Photo(pixels, exif=exif, camera=colour if linear else None, notes=burst.notes, sources=files.paths)


def _overlap(span: Span, wanted: range, scale: int) -> tuple[slice, slice]:
    """The output pixels that a tile's kept cells share with the wanted sensor pixels: in the tile, and in the photo."""
    first = 2 * span.keep.start
    start, stop = max(first, wanted.start), min(2 * span.keep.stop, wanted.stop)
    return (
        slice(scale * (start - first), scale * (stop - first)),
        slice(scale * (start - wanted.start), scale * (stop - wanted.start)),
    )
