"""Finding the clip that belongs to a still: inside it (Google, Samsung) or beside it (Apple)."""

import re
import struct
import unicodedata
from itertools import islice
from pathlib import Path

from burstport.errors import BurstportError

STILL_SUFFIXES = {".heic", ".heif", ".jpg", ".jpeg"}
VIDEO_SUFFIXES = {".mov", ".mp4"}
MAX_FILE_BYTES = 500_000_000

_FILE_TYPE_BOX = re.compile(rb"\x00\x00\x00[\x10-\xff]ftyp")
_BOX_NAME = re.compile(rb"[a-zA-Z0-9 ]{4}")
_CLAIMS_VIDEO = re.compile(rb"""(?:MotionPhoto|MicroVideo)(?:=["']|>)1|MotionPhoto_Data""")
_COVER_TIME = re.compile(rb"""(?:MotionPhoto|MicroVideo)PresentationTimestampUs(?:=["']|>)(\d{1,12})\b""")


def embedded_video(data: bytes, path: Path) -> bytes | None:
    """The MP4 inside a still. It is found by its own boxes, since the offsets that phones declare can be wrong."""
    for found in islice(_FILE_TYPE_BOX.finditer(data, 1), 16):
        end, names = found.start(), set()
        while _BOX_NAME.fullmatch(name := data[end + 4 : end + 8]):
            (length,) = struct.unpack_from(">I", data, end)
            if length == 1 and end + 16 <= len(data):
                (length,) = struct.unpack_from(">Q", data, end + 8)
            length = length or len(data) - end
            if length < 8 or end + length > len(data):
                break
            names.add(name)
            end += length
        if {b"moov", b"mdat"} <= names:
            return data[found.start() : end]
        if name in (b"moov", b"mdat") or names & {b"moov", b"mdat"}:
            raise video_lost(path)
    return None


def video_lost(path: Path) -> BurstportError:
    return BurstportError(f"The video in {path} is cut short or damaged. Copy the original from the phone again.")


def claims_video(data: bytes) -> bool:
    return _CLAIMS_VIDEO.search(data) is not None


def declared_cover_time(data: bytes) -> float | None:
    """Seconds on the clip's own clock, from the still's XMP. Phones write −1 when they do not know."""
    found = _COVER_TIME.search(data)
    return int(found[1]) / 1e6 if found else None


def is_live(path: Path) -> bool:
    """Whether a still has a video in it or beside it, or a video has its still beside it. Nothing is decoded."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return partner(path, STILL_SUFFIXES) is not None
    if partner(path, VIDEO_SUFFIXES):
        return True
    return path.stat().st_size <= MAX_FILE_BYTES and _FILE_TYPE_BOX.search(path.read_bytes(), 1) is not None


def partner(path: Path, suffixes: set[str]) -> Path | None:
    """The file beside `path` with its name and one of `suffixes`, in any case. HEIC wins over a JPEG twin."""
    twins = [each for each in path.parent.iterdir() if each.suffix.lower() in suffixes and each.is_file()]
    twins = [each for each in twins if plain_name(each.stem) == plain_name(path.stem)]
    return min(twins, key=lambda each: (each.stem != path.stem, each.suffix.lower()), default=None)


def plain_name(name: str) -> str:
    """A file name without the differences of case and of how accents are encoded."""
    return unicodedata.normalize("NFD", name).casefold()
