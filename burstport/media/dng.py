"""The tags of a DNG that LibRaw ignores or rounds off, read with tifffile."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from burstport.burst.black_level import BlackLevel
from burstport.burst.noise import Noise
from burstport.burst.shading import Shading, node_cells
from burstport.errors import BurstportError, require
from burstport.imaging import Size
from burstport.media.dng_opcodes import Corrections, parse_opcodes

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

DNG_SUFFIXES = {".dng", ".gpr"}
MAX_SHADING_GAIN = 64
MAX_BAD_SHARE = 0.1  # if more pixels than this hold the value that marks a bad one, it is their light

_COLOUR_FILTER_ARRAY, _LINEAR_RAW, _FLOATING_POINT = 32803, 34892, 3
_UNREADABLE = {
    9: "is a GoPro GPR file, whose VC-5 compression LibRaw cannot read. Convert it to a plain DNG.",
    52546: "is a DNG compressed with JPEG XL, which LibRaw cannot read. Save it as a DNG 1.4 with lossless JPEG.",
}
_DAMAGED = (ValueError, TypeError, LookupError, OverflowError, struct.error)

Window = tuple[range, range]  # rows and columns


@dataclass(frozen=True)
class DngTags:
    """Positions count pixels from the corner of the active area."""

    path: Path
    active_corner: Size  # in the stored mosaic
    active_size: Size
    crop: Window
    black: BlackLevel | None  # None for floating-point samples, which LibRaw rescales
    corrections: Corrections
    noise: Noise | None
    baseline_exposure: float  # stops

    def shading(self, corner: Size, shape: Size) -> Shading | None:
        """The lens shading of a frame of `shape` cells whose first red pixel lies at `corner`."""
        if not self.corrections.shading:
            return None
        rows, columns = (start + 2 * cells + 0.5 for start, cells in zip(corner, node_cells(shape), strict=True))
        nodes = np.ones((len(rows), len(columns), 4), np.float32)
        with np.errstate(all="ignore"):
            for plane, colour in enumerate((0, 1, 1, 2)):
                phase = ((corner[0] + plane // 2) % 2, (corner[1] + plane % 2) % 2)
                for correction in self.corrections.shading:
                    nodes[..., plane] *= correction.gains(rows, columns, self.active_size, phase, colour)
        if not ((nodes > 1 / MAX_SHADING_GAIN) & (nodes < MAX_SHADING_GAIN)).all():
            raise _damaged(self.path, "lens shading")
        return Shading(nodes, shape)

    def bad_pixels(self, mosaic: np.ndarray, corner: Size) -> np.ndarray:
        """(n, 2) rows and columns of the marked pixels in `mosaic`, a part of the sensor that starts at `corner`."""
        if not self.corrections.bad_values and not self.corrections.bad_areas:
            return np.empty((0, 2), np.intp)
        bad = np.zeros(mosaic.shape, bool)
        for value in self.corrections.bad_values:
            marked = mosaic == value
            if np.count_nonzero(marked) <= MAX_BAD_SHARE * marked.size:
                bad |= marked
        for areas in self.corrections.bad_areas:
            for top, left, bottom, right in np.maximum(areas - np.tile(corner, 2), 0).tolist():
                bad[top:bottom, left:right] = True
        return np.stack(np.unravel_index(np.flatnonzero(bad), bad.shape), axis=1)


def read_dng_tags(path: Path) -> DngTags | None:
    """None for a file that is no Bayer DNG or whose directories are cut off, both of which LibRaw reports."""
    if path.suffix.lower() not in DNG_SUFFIXES:
        return None
    require("camera", "tifffile")
    import tifffile

    try:
        file = tifffile.TiffFile(path)
    except _DAMAGED:
        return None
    with file:
        page = _raw_page(file)
        if page is None:
            return None
        if page.compression in _UNREADABLE:
            raise BurstportError(f"{path} {_UNREADABLE[page.compression]}")
        try:
            return _read(path, page, file.pages.first) if page.photometric == _COLOUR_FILTER_ARRAY else None
        except _DAMAGED as error:
            raise _damaged(path, "calibration") from error


def _damaged(path: Path, part: str) -> BurstportError:
    return BurstportError(f"{path} is cut off, or its {part} data is damaged. Copy it from the camera again.")


def _raw_page(file: TiffFile) -> TiffPage | None:
    """The full-size RAW image, which is in the first directory or in one of its SubIFDs."""
    try:
        first = file.pages.first
        pages = [page.aspage() for page in (first, *(first.pages or ()))]
    except _DAMAGED:
        return None
    raw = (page for page in pages if page.subfiletype == 0 and page.photometric in (_COLOUR_FILTER_ARRAY, _LINEAR_RAW))
    return next(raw, None)


def _read(path: Path, page: TiffPage, first: TiffPage) -> DngTags:
    top, left, bottom, right = map(int, _numbers(page, "ActiveArea", [0, 0, page.imagelength, page.imagewidth]))
    height, width = min(bottom, page.imagelength) - top, min(right, page.imagewidth) - left
    x, y = map(round, _numbers(page, "DefaultCropOrigin", [0, 0]))
    across, down = map(round, _numbers(page, "DefaultCropSize", [width, height]))
    crop = range(y, min(y + down, height)), range(x, min(x + across, width))

    lists = {number: _bytes(page, name) for number in (1, 2, 3) if (name := f"OpcodeList{number}") in page.tags}
    corrections = parse_opcodes(lists, (top, left))
    if len(table := _numbers(page, "LinearizationTable", [])):  # LibRaw has passed the samples through it
        corrections.bad_values = [int(table.take(value, mode="clip")) for value in corrections.bad_values]
    return DngTags(
        path,
        (top, left),
        (height, width),
        crop if all(crop) else (range(height), range(width)),
        None if page.sampleformat == _FLOATING_POINT else _black_level(page),
        corrections,
        _noise_profile(page) or _noise_profile(first),
        float(_numbers(first, "BaselineExposure", [0])[0]),
    )


def _black_level(page: TiffPage) -> BlackLevel | None:
    """None where the file states none: LibRaw then knows some cameras' levels, or measures the masked pixels."""
    if not any(name in page.tags for name in ("BlackLevel", "BlackLevelDeltaV", "BlackLevelDeltaH")):
        return None
    repeat = tuple(map(int, _numbers(page, "BlackLevelRepeatDim", [1, 1])))
    levels = _numbers(page, "BlackLevel", [0])
    pattern = levels.reshape(repeat) if levels.size == np.prod(repeat) else levels.mean().reshape(1, 1)
    return BlackLevel(pattern, _numbers(page, "BlackLevelDeltaV", [0]), _numbers(page, "BlackLevelDeltaH", [0]))


def _noise_profile(page: TiffPage) -> Noise | None:
    """The file gives one pair of shot and read noise, or one for each of R, G and B."""
    numbers = _numbers(page, "NoiseProfile", [])
    if len(numbers) not in (2, 6) or not np.isfinite(numbers).all() or (numbers < 0).any():
        return None
    return Noise(*np.average(np.resize(numbers, (3, 2)), axis=0, weights=(1, 2, 1)).tolist())


def _bytes(page: TiffPage, name: str) -> bytes:
    tag, file = page.tags[name], page.parent.filehandle
    if tag.valueoffset + tag.valuebytecount > file.size:
        raise ValueError(f"{name} runs past the end of the file")
    file.seek(tag.valueoffset)
    return file.read(tag.valuebytecount)


def _numbers(page: TiffPage, name: str, default: list[int]) -> np.ndarray:
    """A tag's values as floats. Not `tag.value`, which holds only the first half of a long list of fractions."""
    if name not in page.tags or not page.tags[name].count:
        return np.array(default, float)
    parts, kind = tuple(page.tags[name].dataformat)
    values = np.frombuffer(_bytes(page, name), page.parent.byteorder + kind).astype(float)
    if parts == "1":
        return values
    return np.divide(values[::2], values[1::2], out=np.zeros(len(values) // 2), where=values[1::2] != 0)
