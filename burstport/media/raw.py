"""Reading a camera's RAW file, through LibRaw."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from burstport.burst.colour import CameraColour
from burstport.burst.frame import Frame, pack
from burstport.errors import BurstportError, require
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
    size: tuple[int, int]  # height and width, as the sensor lies
    orientation: Orientation


@dataclass(frozen=True)
class RawFile:
    frame: Frame
    corner: tuple[int, int]  # row and column of the sensor's first pixel in the frame's RGGB mosaic: 0 or 1


def read_header(path: Path) -> RawHeader:
    """What is known without decoding."""
    with _opened(path) as raw:
        return RawHeader((raw.sizes.height, raw.sizes.width), Orientation(raw.sizes.flip))


def read_raw(path: Path) -> RawFile:
    with _opened(path) as raw:
        return _decode(raw, path)


def read_base(path: Path) -> tuple[RawFile, CameraColour]:
    """The frame, and the colour and brightness with which LibRaw would show it."""
    with _opened(path) as raw:
        file = _decode(raw, path)
        return file, libraw_colour(raw, file.frame)


def _decode(raw: "RawPy", path: Path) -> RawFile:
    """Any Bayer pattern and size becomes whole RGGB cells, by mirroring one row or column outwards where needed."""
    channels = _bayer_channels(raw, path)
    top, left = (int(index) for index in np.argwhere(channels == raw.color_desc.index(b"R"))[0])
    mosaic = raw.raw_image_visible
    bottom, right = (mosaic.shape[0] + top) % 2, (mosaic.shape[1] + left) % 2
    cells = pack(cv2.copyMakeBorder(mosaic, top, bottom, left, right, cv2.BORDER_REFLECT_101))
    black = np.array(raw.black_level_per_channel, float)[np.roll(channels, (top, left), (0, 1)).ravel()]
    if raw.white_level <= black.max():
        raise BurstportError(f"{path} is damaged: its white level is not above black. Copy it again, or leave it out.")
    return RawFile(Frame(cells, tuple(black), (float(raw.white_level),) * 4, path.name), (top, left))


@contextmanager
def _opened(path: Path) -> Iterator["RawPy"]:
    require("camera", "rawpy")
    import rawpy

    damaged = f"{path} is cut off or damaged. Copy it from the camera again, or leave it out."
    with path.open("rb") as file, rawpy.RawPy() as raw:
        head = file.read(16)
        if not head.startswith(_SIGNATURES) and _CR3_BRAND not in head:
            not_raw = f"{path} is not a RAW file, despite its name. Give the camera's own file, or leave it out."
            raise BurstportError(not_raw if len(head) == 16 else damaged)
        try:
            if str(path).isascii():
                raw.open_file(str(path))
            else:  # rawpy passes names as UTF-8, which not every file name is
                file.seek(0)
                raw.open_buffer(file)
            check_input_size(path, raw.sizes.height, raw.sizes.width)
            yield raw
        except rawpy.LibRawTooBigError as error:
            raise BurstportError(f"{path} is past the size limit of LibRaw. Use a smaller capture.") from error
        except rawpy.LibRawFileUnsupportedError as error:
            raise BurstportError(
                f"{path} is cut off, or in a RAW format that LibRaw cannot read. Copy it again, or convert it to DNG."
            ) from error
        except rawpy.LibRawError as error:
            raise BurstportError(damaged) from error


def _bayer_channels(raw: "RawPy", path: Path) -> np.ndarray:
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
