"""A finished picture, and the files that it can be saved as."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageCms

from burstport.burst.colour import CameraColour
from burstport.errors import BurstportError, require
from burstport.files import check_destination, whole_file
from burstport.media.exif import exif_to_keep
from burstport.media.paging import page_out
from burstport.media.strips import STRIP_ROWS, write_jpeg, write_png
from burstport.media.tiff import write_dng, write_tiff

FORMATS = {
    ".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".heic": "HEIC", ".heif": "HEIC",
    ".tif": "TIFF", ".tiff": "TIFF", ".dng": "DNG",
}  # fmt: skip
_HEIC_QUALITY = 70


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray  # (H, W, 3) RGB, upright, uint8 or uint16
    profile: bytes | None = None  # ICC; None means sRGB
    exif: bytes = b""  # the capture's own; `save` keeps its date, camera and exposure
    camera: CameraColour | None = None  # set where the pixels are linear camera RGB, which no profile describes
    notes: tuple[str, ...] = ()  # sentences for the user, such as which frames were left out
    sources: tuple[Path, ...] = ()  # the files that it was made from, which `save` never replaces
    alpha: np.ndarray | None = None  # (H, W) opacity, uint8 or uint16; JPEG and DNG show white through it

    def save(self, path: str | Path, *, overwrite: bool = False, keep_location: bool = False) -> None:
        """Write the format that the name's extension asks for, whole or not at all."""
        path = Path(path)
        kind = output_format(path, linear=self.camera is not None)
        check_destination(path, overwrite=overwrite, inputs=self.sources)
        exif = exif_to_keep(self.exif, location=keep_location)
        profile = self.profile or _srgb_profile()
        with whole_file(path, overwrite=overwrite) as scratch:
            if kind == "DNG":
                write_dng(scratch, self._strips(np.uint16, opaque=True), len(self.pixels), exif, self.camera or profile)
            elif kind == "TIFF":
                write_tiff(scratch, self._strips(np.uint16), len(self.pixels), exif, None if self.camera else profile)
            elif kind == "HEIC":
                _write_heic(scratch, self._samples(np.uint8), exif, profile)
            elif kind == "PNG":
                write_png(scratch, self._strips(self.pixels.dtype.type), len(self.pixels), exif, profile)
            else:
                write_jpeg(scratch, self._strips(np.uint8, opaque=True), len(self.pixels), exif, profile)

    def _strips(self, dtype: type, *, opaque: bool = False) -> Iterator[np.ndarray]:
        for top in range(0, len(self.pixels), STRIP_ROWS):
            yield self._samples(dtype, slice(top, top + STRIP_ROWS), opaque=opaque)
            page_out(self.pixels)

    def _samples(self, dtype: type, rows: slice = slice(None), *, opaque: bool = False) -> np.ndarray:
        """RGB in `dtype`. Transparency becomes a fourth channel or, if `opaque`, is laid over white."""
        pixels = _in_depth(self.pixels[rows], dtype)
        if self.alpha is None:
            return pixels
        alpha = _in_depth(self.alpha[rows], dtype)
        if not opaque:
            return np.dstack([pixels, alpha])
        darkness = cv2.multiply(np.invert(pixels), cv2.merge([alpha] * 3), scale=1 / np.iinfo(alpha.dtype).max)
        return np.invert(np.asarray(darkness, dtype))


def _in_depth(samples: np.ndarray, dtype: type) -> np.ndarray:
    if samples.dtype == dtype:
        return samples
    if dtype is np.uint8:
        return cv2.convertScaleAbs(samples, alpha=1 / 257)
    return np.multiply(samples, 257, dtype=np.uint16)


def output_format(path: Path, *, linear: bool = False) -> str:
    """The format that `path` names, if it can be written."""
    kind = FORMATS.get(path.suffix.lower())
    if path.is_dir():
        raise BurstportError(f"{path} is a folder. Give the name of a photo to write, such as {path / 'photo.jpg'}.")
    if kind is None:
        raise BurstportError(f"{path} names no format that can be written. End it in .jpg, .png, .heic, .tiff or .dng.")
    if linear and kind not in ("TIFF", "DNG"):
        raise BurstportError(f"Linear camera RGB needs 16 bits, and {path} would have 8. End it in .tiff or .dng.")
    if kind == "HEIC":
        require("camera", "pillow_heif")
    return kind


def _srgb_profile() -> bytes:
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Bytes 24 to 35 are the time of creation: fixed, so that equal pictures are equal files.
    return profile[:24] + np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes() + profile[36:]


def _write_heic(path: Path, pixels: np.ndarray, exif: Image.Exif, profile: bytes) -> None:
    import pillow_heif

    height, width = pixels.shape[:2]
    # A grid, as phones write and decode in hardware; readers take at most 1,000 tiles.
    tile = 512 * math.ceil(max(height, width) / (512 * 30))
    pillow_heif.encode(
        "RGBA"[: pixels.shape[2]], (width, height), np.ascontiguousarray(pixels).reshape(-1).data, path,
        quality=_HEIC_QUALITY, icc_profile=profile, exif=exif.tobytes(), tile_size=tile,
        enc_params={"preset": "superfast"},
    )  # fmt: skip
