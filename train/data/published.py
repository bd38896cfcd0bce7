"""Readers for the published data sets. Each `find_` gives a folder's items, or none if it has another layout."""

import pickletools
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from burstport.errors import BurstportError

from .photos import read_photo

BURST_FRAMES, LIVE_FRAMES, PUBLISHED_ZOOM = 14, 9, 8  # the zoom is in output pixels per cell
_BOOKKEEPING = {"MEMOIZE", "BINPUT", "LONG_BINPUT", "PUT", "FRAME", "MARK", "EMPTY_LIST", "LIST", "APPEND"}


class BurstPair(NamedTuple):
    frames: np.ndarray  # (F, 4, H, W) float32
    truth: np.ndarray  # (3, 8H, 8W) float32


def find_synthetic_burst_val(folder: Path) -> list[Path]:
    return _holders(folder, "bursts/*/im_raw_00.png")


def read_synthetic_burst_val(item: Path) -> BurstPair:
    """Its sensor pixel i lies on the truth's pixel 4i, which is 1.5 short of where centred pixels put it."""
    frames = [_read_planes(item / f"im_raw_{index:02}.png", 4) / 2**14 for index in range(BURST_FRAMES)]
    return _checked(item, frames, _read_planes(item.parents[1] / "gt" / item.name / "im_rgb.png", 3) / 2**14)


def find_burstsr(folder: Path, split: str) -> list[Path]:
    """`folder` is the whole set, of which `split` is taken, or one split."""
    marker = "*/samsung_00/im_raw.png"
    return [first.parent for first in _holders(folder / split, marker) or _holders(folder, marker)]


def read_burstsr(item: Path) -> BurstPair:
    """The truth is from another camera: only roughly registered, and here scaled to the burst's mean brightness."""

    def linear(shot: Path, planes: list[int], white: int) -> np.ndarray:
        black = read_black_level(shot / "meta_info.pkl")[planes]
        return (_read_planes(shot / "im_raw.png", len(planes)) - black[:, None, None]) / white

    frames = [linear(item / f"samsung_{index:02}", [0, 1, 2, 3], 1023) for index in range(BURST_FRAMES)]
    truth = linear(item / "canon", [0, 1, 3], 16383)
    return _checked(item, frames, truth * (max(frames[0][1].mean(), 1e-6) / max(truth[1].mean(), 1e-6)))


def read_black_level(path: Path) -> np.ndarray:
    """The four numbers after "black_level" in a pickle, which is only scanned as text is and never run."""
    try:
        with path.open("rb") as file:
            operations = (pair[:2] for pair in pickletools.genops(file) if pair[0].name not in _BOOKKEEPING)
            following = islice(dropwhile(lambda pair: pair[1] != "black_level", operations), 1, 5)
            numbers = [value for code, value in following if "INT" in code.name or "FLOAT" in code.name]
    except (OSError, ValueError) as error:
        raise BurstportError(f"{path} is missing or damaged. Download the data set again.") from error
    if len(numbers) != 4:
        raise BurstportError(f"{path} has no black level as a list of four plain numbers. Download the data set again.")
    return np.array(numbers, np.float32)


def find_zurich(folder: Path, split: str) -> Path | None:
    """The folder of a split's Canon photos, leaving aside the phone's mosaics that lie beside them."""
    return next((canon for canon in (folder / split / "canon", folder / "canon") if any(canon.glob("*.jpg"))), None)


def find_live2k(folder: Path) -> list[Path]:
    marker = "lq_sequence/000.png"
    return [sequence.parent for sequence in _holders(folder, f"*/{marker}") or _holders(folder, f"*/*/{marker}")]


def read_live2k(item: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Frames (9, h, w, 3) and the cover (H, W, 3) as uint8, and the truth (H, W, 3) as float32."""
    paths = [item / "ref.png", *(item / "lq_sequence" / f"{index:03}.png" for index in range(LIVE_FRAMES))]
    cover, *frames = (np.rint(read_photo(path) * 255).astype(np.uint8) for path in paths)
    truth = read_photo(item / "gt.png")
    if len({frame.shape for frame in frames}) > 1 or cover.shape != truth.shape:
        raise BurstportError(f"The pictures in {item} differ in size. Download the data set again.")
    return np.stack(frames), cover, truth


def _holders(folder: Path, pattern: str) -> list[Path]:
    return sorted(path.parent for path in folder.glob(pattern))


def _read_planes(path: Path, channels: int) -> np.ndarray:
    """(channels, H, W) float32, in the order that OpenCV gives them, since that is how they were written."""
    data = np.fromfile(path, np.uint8) if path.is_file() else np.empty(0)
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
    if pixels is None or pixels.dtype != np.uint16 or pixels.shape[2:] != (channels,):
        raise BurstportError(f"{path} is missing, or is not a 16-bit PNG of {channels} channels. Download it again.")
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)


def _checked(item: Path, frames: list[np.ndarray], truth: np.ndarray) -> BurstPair:
    if any(np.any(np.multiply(frame.shape[1:], PUBLISHED_ZOOM) != truth.shape[1:]) for frame in frames):
        raise BurstportError(f"The frames in {item} are not all a quarter of the truth's size. Download them again.")
    return BurstPair(np.stack(frames), truth.astype(np.float32))
