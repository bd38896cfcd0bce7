"""Picking a capture's files out of what the user named."""

import re
from collections.abc import Sequence
from pathlib import Path

from burstport.errors import BurstportError
from burstport.media.live_container import LIVP_SUFFIX, STILL_SUFFIXES, VIDEO_SUFFIXES, is_live, plain_name
from burstport.media.raw_exif import is_own_output

RAW_SUFFIXES = {
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".kdc", ".mef",
    ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f",
}  # fmt: skip


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """A sort key that puts IMG_2 before img_10, however the name's accents are encoded."""
    parts = re.split(r"([0-9]+)", plain_name(path.stem))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def list_files(inputs: Sequence[Path]) -> list[Path]:
    """The files named and those in the folders named, once each and in natural order, without hidden ones."""
    if not inputs:
        raise BurstportError("There is no input. Give a folder or list of RAW frames, or a Live or Motion Photo.")
    files: dict[Path, Path] = {}
    for given in inputs:
        if given.is_dir():
            found = [path for path in given.iterdir() if path.is_file() and not path.name.startswith(".")]
        elif given.is_file():
            found = [] if given.name.startswith("._") else [given]
        else:
            raise BurstportError(f"There is no file or folder {given}. Check the name.")
        files.update({path.resolve(): path for path in found})
    if not files:
        raise BurstportError(f"There are no photos in {inputs[0]}. Give the folder that holds the frames themselves.")
    return sorted(files.values(), key=natural_order)


def raw_frames(files: Sequence[Path]) -> list[Path]:
    """The RAW files among `files`, less earlier results and DNG copies of a camera's own files."""
    raws = [path for path in files if path.suffix.lower() in RAW_SUFFIXES]
    converted = {path.with_suffix("") for path in raws if path.suffix.lower() == ".dng"}
    # GoPro's own files cannot be read, so there the DNG copy is the one to use.
    raws = [path for path in raws if path.suffix.lower() != ".gpr" or path.with_suffix("") not in converted]
    originals = {path.with_suffix("") for path in raws if path.suffix.lower() != ".dng"}
    frames = [
        path
        for path in raws
        if path.suffix.lower() != ".dng" or not (path.with_suffix("") in originals or is_own_output(path))
    ]
    # An earlier result given alone stays, so that it is refused for what it is.
    return frames or (raws if len(raws) == len(files) else [])


def live_files(files: Sequence[Path]) -> list[Path]:
    """The stills and videos among `files`, less sidecars and earlier results."""
    suffixes = STILL_SUFFIXES | VIDEO_SUFFIXES | {LIVP_SUFFIX}
    return [path for path in files if path.suffix.lower() in suffixes and not is_own_output(path)]


def live_photos(files: Sequence[Path]) -> list[Path]:
    """Those of `files` that belong to a Live or Motion Photo, other than the JPEG twins of a burst's RAW frames."""
    frames = raw_frames(files)
    twins = {_capture_name(path) for path in frames} if len(frames) > 1 else set()
    return [path for path in live_files(files) if _capture_name(path) not in twins and is_live(path)]


def _capture_name(path: Path) -> str:
    """What the files of one shot share: PXL_1.MP.jpg and PXL_1.dng are both pxl_1."""
    return plain_name(path.name).partition(".")[0]


def base_first(frames: list[Path], base: int | str | Path | None) -> list[Path]:
    """Move the base frame to the front. It is given by its path, its name, or its number from 1."""
    if base is None:
        return frames
    wanted = Path(str(base))
    matches = (
        [path for path in frames if wanted.is_file() and path.samefile(wanted)]
        or [path for path in frames if plain_name(wanted.name) == plain_name(path.name)]
        or [path for number, path in enumerate(frames, 1) if str(base) == str(number)]
        or [path for path in frames if plain_name(wanted.name) == plain_name(path.stem)]
    )
    if not matches:
        raise BurstportError(
            f"The base frame {base} is not in the burst. "
            f"Give a number from 1 to {len(frames)}, or a name such as {frames[0].name}."
        )
    return [matches[0], *(path for path in frames if path != matches[0])]
