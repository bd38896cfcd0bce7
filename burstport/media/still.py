"""Reading an ordinary photo as people save it: rotated, grey, transparent, in 16 bits, or with a profile."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, ImageCms, TiffImagePlugin
from PIL.ExifTags import Base

from burstport.errors import BurstportError, describe_error, require
from burstport.media.exif import DAMAGED_EXIF, stand_upright
from burstport.media.limits import check_input_size, open_jpeg
from burstport.media.live_cover import heif_profile
from burstport.media.photo import Photo
from burstport.media.raw_exif import read_raw_exif

PHOTO_SUFFIXES = {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_FORMATS = ("PNG", "TIFF", "WEBP", "AVIF", "BMP", "PPM")
_PNG_BIT_DEPTH = 24  # its offset in the file
_PROFILE_SPACE = slice(16, 20)
# What each EXIF orientation needs: to reverse the rows, to reverse the columns, and then to transpose.
_TURNS = {2: (1, -1, 0), 3: (-1, -1, 0), 4: (-1, 1, 0), 5: (1, 1, 1), 6: (-1, 1, 1), 7: (-1, -1, 1), 8: (1, -1, 1)}

Decoded = tuple[np.ndarray, bytes | None, bytes]  # upright samples with 1 to 4 channels, an ICC profile, and EXIF


def photo_files(files: Sequence[Path]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in PHOTO_SUFFIXES]


def read_still(path: Path) -> Photo:
    """Decode by content, to upright RGB in the file's own depth. An RGB profile is kept, and any other applied."""
    with path.open("rb") as file:
        head = file.read(32)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_heif = head[4:8] == b"ftyp" and head[8:11] != b"avi"
            samples, profile, exif = _decode_heif(path) if is_heif else _decode(path, head)
    except (*DAMAGED_EXIF, EOFError, RuntimeError, Image.DecompressionBombError, cv2.error) as error:
        raise BurstportError(
            f"{path} is damaged, or is not a photo ({describe_error(error)}). "
            "Give a JPEG, PNG, HEIC or TIFF file of 8 or 16 bits."
        ) from error
    samples, alpha = np.atleast_3d(samples), None
    if samples.shape[2] in (2, 4):
        samples, alpha = samples[..., :-1], samples[..., -1].copy()
        alpha = None if alpha.min() == np.iinfo(alpha.dtype).max else alpha
    if samples.shape[2] == 1:
        samples = samples.repeat(3, axis=2)
    if profile and profile[_PROFILE_SPACE] == b"GRAY":
        samples = _grey_in_srgb(samples, profile)
    is_rgb = profile is not None and profile[_PROFILE_SPACE] == b"RGB "
    return Photo(np.ascontiguousarray(samples), profile if is_rgb else None, exif, sources=(path,), alpha=alpha)


def _decode_heif(path: Path) -> Decoded:
    require("camera", "pillow_heif")
    import pillow_heif

    image = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_input_size(path, *image.size[::-1])
    return np.array(image), heif_profile(image.info), image.info.get("exif") or b""


def _decode(path: Path, head: bytes) -> Decoded:
    with path.open("rb") as file, _open(file, head) as image:
        check_input_size(path, image.height, image.width)
        profile = image.info.get("icc_profile") or None
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            exif = read_raw_exif(path)
            if image.mode.startswith("RGB") and np.max(image.tag_v2.get(Base.BitsPerSample, 8)) == 16:
                return _decode_deep_colour(path), profile, exif  # upright already, in this format
        else:
            orientation, exif = image.getexif().get(Base.Orientation, 1), image.info.get("exif", b"")
            if image.format == "PNG" and image.mode.startswith("RGB") and head[_PNG_BIT_DEPTH] == 16:
                rows, columns, transposed = _TURNS.get(orientation, (1, 1, 0))
                samples = _decode_deep_colour(path)[::rows, ::columns]
                return samples.swapaxes(0, 1) if transposed else samples, profile, exif
        stand_upright(image)
        return _samples(image, profile), profile, exif


def _open(file: BinaryIO, head: bytes) -> Image.Image:
    """Not by name: Pillow would map a raw TIFF into memory, and then mistake the size of one that is on its side."""
    return open_jpeg(file) if head.startswith(b"\xff\xd8") else Image.open(file, formats=_FORMATS)


def _decode_deep_colour(path: Path) -> np.ndarray:
    """With OpenCV, since Pillow keeps only 8 bits of colour."""
    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("its pixels cannot be decoded")
    return cv2.cvtColor(samples, cv2.COLOR_BGRA2RGBA if samples.shape[2] == 4 else cv2.COLOR_BGR2RGB, samples)


def _samples(image: Image.Image, profile: bytes | None) -> np.ndarray:
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        raise ValueError("32-bit samples do not say where white is")
    if image.mode == "CMYK" and profile and profile[_PROFILE_SPACE] == b"CMYK":
        return _in_srgb(image, profile)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _grey_in_srgb(samples: np.ndarray, profile: bytes) -> np.ndarray:
    try:
        curve = _in_srgb(Image.frombytes("L", (256, 1), bytes(range(256))), profile)[0, :, 1]
    except ValueError:  # viewers ignore a damaged profile too
        return samples
    white = np.iinfo(samples.dtype).max
    table = np.interp(np.linspace(0, 255, white + 1), np.arange(256), curve * (white / 255))
    return np.rint(table).astype(samples.dtype)[samples]


def _in_srgb(image: Image.Image, profile: bytes) -> np.ndarray:
    try:
        source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        return np.asarray(ImageCms.profileToProfile(image, source, srgb, outputMode="RGB"))
    except ImageCms.PyCMSError as error:
        raise ValueError("its colour profile cannot be read") from error
