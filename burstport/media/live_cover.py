"""A Live Photo's still, and the colour profiles of stills and clips."""

import io
import struct
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from burstport.errors import BurstportError, require
from burstport.media.exif import stand_upright
from burstport.media.limits import check_input_size, open_jpeg

_P3_PRIMARIES_CODE = 12  # in ITU-T H.273, which HEIF's nclx box follows
_P3_COLORANTS = {  # XYZ, adapted to D50
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}


class Cover(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8, upright
    profile: bytes | None  # ICC; None means sRGB
    exif: bytes


def decode_cover(data: bytes, path: Path) -> Cover:
    """Decode by content, since exports often leave a JPEG named .HEIC."""
    try:
        if data.startswith(b"\xff\xd8"):
            return _decode_jpeg(data, path)
        if data[4:8] == b"ftyp":
            return _decode_heif(data, path)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise BurstportError(f"{path} is cut short or damaged. Copy the original from the phone again.") from error
    raise BurstportError(f"{path} is neither a JPEG nor a HEIC file. Give a Live or Motion Photo, or RAW frames.")


def _decode_jpeg(data: bytes, path: Path) -> Cover:
    image = open_jpeg(io.BytesIO(data))
    check_input_size(path, image.height, image.width)
    exif, profile = image.info.get("exif", b""), image.info.get("icc_profile") if image.mode == "RGB" else None
    stand_upright(image)
    return Cover(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), profile, exif)


def _decode_heif(data: bytes, path: Path) -> Cover:
    require("camera", "pillow_heif")
    import pillow_heif

    image = pillow_heif.open_heif(io.BytesIO(data))
    check_input_size(path, *image.size[::-1])
    pixels = np.asarray(image if image.mode == "RGB" else image.to_pillow().convert("RGB"))
    return Cover(np.ascontiguousarray(pixels), heif_profile(image.info), image.info.get("exif") or b"")


def heif_profile(info: dict[str, Any]) -> bytes | None:
    """A HEIF picture's ICC profile, which the file may give as a code instead."""
    is_p3 = info.get("nclx_profile", {}).get("color_primaries") == _P3_PRIMARIES_CODE
    return info.get("icc_profile") or (display_p3() if is_p3 else None)


@cache
def display_p3() -> bytes:
    """Display P3 as an ICC profile: sRGB's white and tone curve, with wider primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    (count,) = struct.unpack_from(">I", profile, 128)
    for name, offset, _ in struct.iter_unpack(">4sII", bytes(profile[132 : 132 + 12 * count])):
        if name in _P3_COLORANTS:
            struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in _P3_COLORANTS[name]))
    return bytes(profile).replace("sRGB built-in".encode("utf-16-be"), "Display P3   ".encode("utf-16-be"))


def convert_profile(pixels: np.ndarray, source: bytes | None, destination: bytes | None) -> np.ndarray:
    """uint8 RGB from one ICC profile to another, where None is sRGB."""
    if source == destination:
        return pixels
    profiles = [io.BytesIO(each) if each else ImageCms.createProfile("sRGB") for each in (source, destination)]
    return np.asarray(ImageCms.profileToProfile(Image.fromarray(pixels), *profiles))  # type: ignore[arg-type]
