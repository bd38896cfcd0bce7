"""Finding the clip that belongs to a still: inside it (Google, Samsung), beside it (Apple) or zipped with it."""

import io
import os
import re
import struct
import unicodedata
import zipfile
import zlib
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from burstport.errors import BurstportError

STILL_SUFFIXES = {".heic", ".heif", ".jpg", ".jpeg"}
VIDEO_SUFFIXES = {".mov", ".mp4"}
LIVP_SUFFIX = ".livp"
MAX_FILE_BYTES = 500_000_000
_MAX_SIBLINGS, _METADATA_BYTES = 2000, 1 << 17

_FILE_TYPE_BOX = re.compile(rb"\x00\x00\x00[\x10-\xff]ftyp")
_BOX_NAME = re.compile(rb"[a-zA-Z0-9 ]{4}")
_CLAIMS_VIDEO = re.compile(rb"""(?:MotionPhoto|MicroVideo)(?:=["']|>)1|MotionPhoto_Data""")
_COVER_TIME = re.compile(rb"""(?:MotionPhoto|MicroVideo)PresentationTimestampUs(?:=["']|>)(\d{1,12})\b""")


def embedded_videos(data: bytes, path: Path) -> list[bytes]:
    """The MP4s inside a still, largest first. They are found by their own boxes, since declared offsets can be wrong.

    Raises if the largest is cut short.
    """
    whole, done, cut_short = [], 0, 0
    for found in islice(_FILE_TYPE_BOX.finditer(data, 1), 16):
        if found.start() < done:
            continue
        end, names = found.start(), set[bytes]()
        while _BOX_NAME.fullmatch(name := data[end + 4 : end + 8]) and not (name == b"ftyp" and names):
            (length,) = struct.unpack_from(">I", data, end)
            if length == 1 and end + 16 <= len(data):
                (length,) = struct.unpack_from(">Q", data, end + 8)
            length = length or len(data) - end
            if length < 8 or end + length > len(data):
                break
            names.add(name)
            end += length
        if {b"moov", b"mdat"} <= names:
            whole.append(data[found.start() : end])
            done = end
        elif name in (b"moov", b"mdat"):
            cut_short = max(cut_short, end + length - found.start())
        elif names & {b"moov", b"mdat"}:
            cut_short = max(cut_short, end - found.start())
    if cut_short > max(map(len, whole), default=0):
        raise video_lost(path)
    return sorted(whole, key=len, reverse=True)


def unzip_livp(data: bytes, path: Path) -> tuple[bytes, bytes]:
    """The still and the video of a .livp file, which is a zip of the pair."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            visible = [member for member in archive.infolist() if not Path(member.filename).name.startswith(".")]
            stills, clips = (
                [member for member in visible if Path(member.filename).suffix.lower() in suffixes]
                for suffixes in (STILL_SUFFIXES, VIDEO_SUFFIXES)
            )
            if not stills or len(clips) != 1:
                raise BurstportError(
                    f"{path} holds {len(stills)} pictures and {len(clips)} videos, and not one Live Photo. "
                    "Download the original again."
                )
            still = max(stills, key=lambda member: member.file_size)  # a thumbnail may lie beside it
            if still.file_size + clips[0].file_size > MAX_FILE_BYTES:
                raise too_large(path)
            return archive.read(still), archive.read(clips[0])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise BurstportError(f"{path} is cut short or damaged. Download the original again.") from error


def too_large(path: Path) -> BurstportError:
    return BurstportError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Give a Live Photo's own files.")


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
    if path.suffix.lower() == LIVP_SUFFIX or partner(path, VIDEO_SUFFIXES):
        return True
    return path.stat().st_size <= MAX_FILE_BYTES and _FILE_TYPE_BOX.search(path.read_bytes(), 1) is not None


def partner(path: Path, suffixes: set[str]) -> Path | None:
    """The file beside `path` with its name and one of `suffixes`, in any case. HEIC wins over a JPEG twin."""
    twins = [each for each in path.parent.iterdir() if each.suffix.lower() in suffixes and each.is_file()]
    twins = [each for each in twins if plain_name(each.stem) == plain_name(path.stem)]
    return min(twins, key=lambda each: (each.stem != path.stem, each.suffix.lower()), default=None)


def sibling_with(identifiers: Collection[bytes], folder: Path, suffixes: set[str]) -> Path | None:
    """A file in `folder` whose metadata, at its start or its end, holds one of Apple's content identifiers."""
    siblings = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith("."))
    for path in sorted(siblings)[:_MAX_SIBLINGS]:
        if path.is_file() and os.access(path, os.R_OK):
            with path.open("rb") as file:
                head = file.read(_METADATA_BYTES)
                file.seek(max(path.stat().st_size - _METADATA_BYTES, 0))
                metadata = head + file.read()
            if any(identifier in metadata for identifier in identifiers):
                return path
    return None


def plain_name(name: str) -> str:
    """A file name without the differences of case and of how accents are encoded."""
    return unicodedata.normalize("NFD", name).casefold()
