"""Reading a camera's RAW file, through LibRaw."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from burstport.burst.black_level import level_black
from burstport.burst.colour import CameraColour
from burstport.burst.defects import repair
from burstport.burst.frame import Frame, pack
from burstport.burst.noise import Noise
from burstport.errors import BurstportError, require
from burstport.imaging import Size
from burstport.media.dng import DngTags, Window, read_dng_tags
from burstport.media.framing import Orientation
from burstport.media.limits import check_input_size
from burstport.media.raw_colour import libraw_colour

if TYPE_CHECKING:
    from rawpy import RawPy

# LibRaw would guess a camera for a file with none of these from its length alone.
_SIGNATURES = (b"II", b"MM", b"FUJIFILM", b"\0MRM", b"FOVb")
_CR3_BRAND = b"ftypcrx"


@dataclass(frozen=True)
class RawHeader:
    sensor_size: Size  # of LibRaw's visible area, as the sensor lies
    crop: Window  # the part of that area which the file says is the picture
    orientation: Orientation

    @property
    def size(self) -> Size:
        return len(self.crop[0]), len(self.crop[1])


@dataclass(frozen=True)
class RawFile:
    frame: Frame
    corner: tuple[int, int]  # row and column of the picture's first pixel in the frame's RGGB mosaic: 0 or 1
    noise_profile: Noise | None = None  # as the file states it
    skipped_opcodes: tuple[str, ...] = ()


def read_header(path: Path) -> RawHeader:
    """What is known without decoding."""
    with _opened(path) as (raw, tags):
        return RawHeader((raw.sizes.height, raw.sizes.width), _default_crop(raw, tags), Orientation(raw.sizes.flip))


def read_raw(path: Path, crop: Window | None = None) -> RawFile:
    """Decode a frame, cut to `crop` or else to the file's own, with black levelled and its marked pixels filled in."""
    with _opened(path) as (raw, tags):
        return _decode(raw, tags, path, crop)


def read_base(path: Path) -> tuple[RawFile, CameraColour]:
    """The frame, and the white balance and colour matrix with which LibRaw would show it."""
    with _opened(path) as (raw, tags):
        file = _decode(raw, tags, path, None)
        return file, replace(libraw_colour(raw), baseline_exposure=tags.baseline_exposure if tags else 0.0)


def _decode(raw: RawPy, tags: DngTags | None, path: Path, crop: Window | None) -> RawFile:
    """Any Bayer pattern and size becomes whole RGGB cells, by mirroring one row or column outwards where needed."""
    rows, columns = crop or _default_crop(raw, tags)
    channels = np.roll(_bayer_channels(raw, path), (-rows.start, -columns.start), (0, 1))
    top, left = (int(index) for index in np.argwhere(channels == raw.color_desc.index(b"R"))[0])
    mosaic = raw.raw_image_visible[rows.start : rows.stop, columns.start : columns.stop]
    black, white = np.array(raw.black_level_per_channel, float)[channels], float(raw.white_level)
    if tags:
        down, across = _active_offset(raw, tags)
        y, x = rows.start + down, columns.start + across
        bad = tags.bad_pixels(mosaic, (y, x))
        if tags.black and white > 0:
            stated = tags.black.window(range(y, y + len(rows)), range(x, x + len(columns)))
            mosaic, black, white = level_black(mosaic, stated, white)
    if not white > black.max():
        raise BurstportError(f"{path} is damaged: its white level is not above black. Copy it again, or leave it out.")

    bottom, right = (len(rows) + top) % 2, (len(columns) + left) % 2
    cells = pack(cv2.copyMakeBorder(mosaic, top, bottom, left, right, cv2.BORDER_REFLECT_101))
    frame = Frame(cells, tuple(np.roll(black, (top, left), (0, 1)).ravel()), (white,) * 4, path.name)
    if tags is None:
        return RawFile(frame, (top, left))
    repair(frame, _with_mirror_images(bad, (top, left), (bottom, right), (len(rows), len(columns))))
    frame = replace(frame, shading=tags.shading((y - top, x - left), frame.shape))
    return RawFile(frame, (top, left), tags.noise, tuple(tags.corrections.skipped))


def _with_mirror_images(pixels: np.ndarray, before: Size, after: Size, size: Size) -> np.ndarray:
    """Where some pixels of a mosaic lie, and their copies, once a row or column is mirrored before or after it."""
    for axis, step in enumerate(np.eye(2, dtype=np.intp)):
        first = pixels[(pixels[:, axis] == 1) & bool(before[axis])] - 2 * step
        last = pixels[(pixels[:, axis] == size[axis] - 2) & bool(after[axis])] + 2 * step
        pixels = np.vstack([pixels, first, last])
    return pixels + before


def _active_offset(raw: RawPy, tags: DngTags) -> Size:
    """Where LibRaw's visible area starts in the DNG's active area. LibRaw makes odd margins even."""
    return raw.sizes.top_margin - tags.active_corner[0], raw.sizes.left_margin - tags.active_corner[1]


def _default_crop(raw: RawPy, tags: DngTags | None) -> Window:
    """The rows and columns of LibRaw's visible area that lie in a DNG's DefaultCrop."""
    whole = range(raw.sizes.height), range(raw.sizes.width)
    if tags is None:
        return whole
    rows, columns = (
        visible[max(span.start - offset, 0) : max(span.stop - offset, 0)]
        for visible, span, offset in zip(whole, tags.crop, _active_offset(raw, tags), strict=True)
    )
    return (rows, columns) if min(len(rows), len(columns)) >= 2 else whole


@contextmanager
def _opened(path: Path) -> Iterator[tuple[RawPy, DngTags | None]]:
    require("camera", "rawpy")
    import rawpy

    damaged = f"{path} is cut off or damaged. Copy it from the camera again, or leave it out."
    with path.open("rb") as file, rawpy.RawPy() as raw:
        head = file.read(16)
        if not head.startswith(_SIGNATURES) and _CR3_BRAND not in head:
            not_raw = f"{path} is not a RAW file, despite its name. Give the camera's own file, or leave it out."
            raise BurstportError(not_raw if len(head) == 16 else damaged)
        tags = read_dng_tags(path)
        try:
            if str(path).isascii():
                raw.open_file(str(path))
            else:  # rawpy passes names as UTF-8, which not every file name is
                file.seek(0)
                raw.open_buffer(file)
            check_input_size(path, raw.sizes.height, raw.sizes.width)
            yield raw, tags
        except rawpy.LibRawTooBigError as error:
            raise BurstportError(f"{path} is past the size limit of LibRaw. Use a smaller capture.") from error
        except rawpy.LibRawFileUnsupportedError as error:
            raise BurstportError(
                f"{path} is cut off, or in a RAW format that LibRaw cannot read. Copy it again, or convert it to DNG."
            ) from error
        except rawpy.LibRawError as error:
            raise BurstportError(damaged) from error


def _bayer_channels(raw: RawPy, path: Path) -> np.ndarray:
    """LibRaw's channel numbers for the first 2×2 visible pixels."""
    pattern = raw.raw_pattern
    if pattern is None:
        cause = "is already demosaicked (a linear DNG, as ProRAW is)"
    elif pattern.shape == (6, 6):
        cause = "is from an X-Trans sensor"
    elif pattern.shape == (1, 1):
        cause = "is from a monochrome sensor"
    elif raw.sizes.pixel_aspect != 1:
        cause = "has pixels that are not square"
    else:
        channels = np.roll(pattern, (-raw.sizes.top_margin, -raw.sizes.left_margin), (0, 1))
        if bytes(raw.color_desc[channel] for channel in channels.ravel()) in (b"RGGB", b"GRBG", b"GBRG", b"BGGR"):
            return channels
        cause = "has a colour filter that is not a 2×2 Bayer pattern"
    raise BurstportError(f"{path} {cause}, and the networks need a Bayer mosaic. Give RAW frames from a Bayer sensor.")
