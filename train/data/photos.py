"""Ordinary photos from a plain folder."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from burstport.errors import BurstportError, require
from burstport.media.exif import stand_upright

log = logging.getLogger(__name__)

HEIF_SUFFIXES = {".heic", ".heif"}
PHOTO_SUFFIXES = {".avif", ".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp", *HEIF_SUFFIXES}
MIN_SIDE = 32


def list_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """Files at any depth with one of `suffixes` in any case, in name order. Follows links, and skips hidden names."""
    if not folder.is_dir():
        raise BurstportError(f"There is no folder {folder}. Give a folder of training or test data.")
    found, visited = [], set[Path]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # a link back up, or a second link to one folder
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in suffixes and path.is_file())


def find_photos(folder: Path) -> list[Path]:
    """The photos that decode. The others are named in the log and left out."""
    paths = list_files(folder, PHOTO_SUFFIXES)
    if any(path.suffix.lower() in HEIF_SUFFIXES for path in paths):
        require("camera", "pillow_heif")
        import pillow_heif

        pillow_heif.register_heif_opener()
    with ThreadPoolExecutor(4) as pool:
        photos = [path for path, readable in zip(paths, pool.map(_is_readable, paths), strict=True) if readable]
    if not photos:
        raise BurstportError(f"{folder} holds no readable photo. Give a folder of JPEG, PNG, WebP, TIFF or HEIC files.")
    return photos


def read_photo(path: Path) -> np.ndarray:
    """(H, W, 3) float32 in [0, 1], upright."""
    pixels = np.asarray(_decode(path))
    if pixels.ndim == 3:
        return pixels.astype(np.float32) / 255
    return np.repeat(_grey_as_unit(pixels)[..., None], 3, axis=2)


def _grey_as_unit(pixels: np.ndarray) -> np.ndarray:
    """Floats and 32-bit integers do not say where white is: it is the first usual value that no pixel is far above."""
    grey = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    usual = (1, 255, 65535) if pixels.dtype.kind == "f" else (65535,)
    white = next((white for white in usual if grey.max() <= 4 * white), grey.max())
    return (grey / white).clip(0, 1)


def _decode(path: Path, draft: bool = False) -> Image.Image:
    """RGB, or grey of more than 8 bits, which Pillow's conversion would clip."""
    try:
        with Image.open(path) as image:
            if min(image.size) < MIN_SIDE:
                raise ValueError(f"it is under {MIN_SIDE} pixels on a side")
            if draft:
                image.draft(None, (MIN_SIDE, MIN_SIDE))
            stand_upright(image)
            return image.copy() if image.mode.startswith(("I", "F")) else image.convert("RGB")
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise BurstportError(f"Cannot use the photo {path}: {str(error).rstrip('.')}.") from error


def _is_readable(path: Path) -> bool:
    try:
        _decode(path, draft=True)
    except BurstportError as error:
        log.warning("%s It is left out.", error)
        return False
    return True
