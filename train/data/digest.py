"""Telling whether a run's data has changed since it started."""

import hashlib
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from burstport.media.folders import RAW_SUFFIXES

from .photos import PHOTO_SUFFIXES, list_files

DATA_SUFFIXES = PHOTO_SUFFIXES | RAW_SUFFIXES | {".mov", ".mp4", ".pkl"}


def data_digest(path: Path | None) -> str:
    """Of one file, or of the names and contents of a folder's pictures and clips. Stray files do not count."""
    if path is None:
        return "none"
    files = [path] if path.is_file() else list_files(path, DATA_SUFFIXES) if path.is_dir() else []
    with ThreadPoolExecutor(4) as pool:
        listing = [(file.relative_to(path).parts, crc) for file, crc in zip(files, pool.map(_crc, files), strict=True)]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()[:12]


def _crc(path: Path) -> int | None:
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:  # whatever reads the data names this file and leaves it out
        return None
