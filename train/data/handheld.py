"""Homographies of real hand-held captures: measuring them, storing them and drawing from them.

A homography takes the base frame to a later frame. Its coordinates start at the picture's middle and are in units of
the longer side, so that motion measured on a video serves a full-size sensor.
"""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from burstport.burst.frame import Frame
from burstport.burst.noise import estimate_noise
from burstport.burst.registration import Registrar
from burstport.burst.selection import MIN_LIKENESS
from burstport.errors import BurstportError
from burstport.files import whole_file
from burstport.imaging import fit_within, grid, resize, size_of
from burstport.media import folders
from burstport.media.raw import read_raw

from .photos import PHOTO_SUFFIXES, list_files, read_photo

log = logging.getLogger(__name__)

MOTION_VERSION = 1
CLIP_SUFFIXES = {".mov", ".mp4", ".m4v"}
TRAJECTORY_FRAMES = 14
MEASURED_SIDE = 1024


@dataclass(frozen=True)
class HandheldMotion:
    trajectories: list[np.ndarray]  # each (frames − 1, 3, 3)
    whole_share: float = 0.5  # of bursts that follow one trajectory; the others draw each frame on its own

    def draw(self, rng: np.random.Generator, frames: int) -> np.ndarray:
        """(frames, 3, 3), starting with the identity."""
        if rng.random() < self.whole_share:
            path = self.trajectories[rng.integers(len(self.trajectories))]
            there_and_back = np.pad(np.arange(len(path)), (0, frames), mode="reflect")
            later = list(path[there_and_back[: frames - 1]])
        else:
            paths = [self.trajectories[index] for index in rng.integers(len(self.trajectories), size=frames - 1)]
            later = [path[rng.integers(len(path))] for path in paths]
        return np.stack([np.eye(3), *later])

    def save(self, path: Path) -> None:
        content = {"format_version": MOTION_VERSION, "trajectories": [each.tolist() for each in self.trajectories]}
        with whole_file(path) as scratch:
            scratch.write_text(json.dumps(content))


def load_motion(path: Path, whole_share: float = 0.5) -> HandheldMotion:
    damaged = f"{path} is not a file of hand-held motion. Make one with `burstport measure-motion`."
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > MOTION_VERSION:
            raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
        trajectories = [np.array(each, float) for each in content["trajectories"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise BurstportError(damaged) from error
    if not trajectories or not all(each.shape[1:] == (3, 3) and _plausible(each) for each in trajectories):
        raise BurstportError(damaged)
    return HandheldMotion(trajectories, whole_share)


def measure_motion(inputs: list[Path]) -> HandheldMotion:
    """From clips, and from folders: the RAW frames or photos of each folder at any depth are one burst."""
    trajectories: list[np.ndarray] = []
    for source, frames in _captures(inputs):
        before = len(trajectories)
        try:
            while len(burst := list(islice(frames, TRAJECTORY_FRAMES))) > 1:
                if later := _follow(burst):
                    trajectories.append(np.stack(later))
        except BurstportError as error:
            log.warning("Left out: %s", error)
        log.info("%s: %d homographies", source, sum(map(len, trajectories[before:])))
    if not trajectories:
        raise BurstportError("No motion could be measured. Give clips, or folders that each hold one hand-held burst.")
    return HandheldMotion(trajectories)


def _captures(inputs: list[Path]) -> Iterator[tuple[Path, Iterator[Frame]]]:
    suffixes = CLIP_SUFFIXES | PHOTO_SUFFIXES | folders.RAW_SUFFIXES
    files = [path for given in inputs for path in ([given] if given.is_file() else list_files(given, suffixes))]
    stills: dict[Path, list[Path]] = {}
    for path in sorted(set(files), key=folders.natural_order):
        if path.suffix.lower() in CLIP_SUFFIXES:
            yield path, _clip_frames(path)
        else:
            stills.setdefault(path.parent, []).append(path)
    for folder, paths in stills.items():
        if raws := folders.raw_frames(paths):
            yield folder, (read_raw(path).frame for path in raws)
        elif len(paths) > 1:
            yield folder, (_as_frame(read_photo(path)) for path in paths)


def _clip_frames(path: Path) -> Iterator[Frame]:
    from burstport.media.video import Video

    video = Video(path.read_bytes(), path)
    for _, picture in video.frames(range(len(video.times)), MEASURED_SIDE):
        yield _as_frame(picture / np.float32(255))


def _as_frame(picture: np.ndarray) -> Frame:
    """An RGB picture's pixels as Bayer cells, which is what registration takes."""
    small = resize(picture, fit_within(size_of(picture), MEASURED_SIDE))
    return Frame(np.ascontiguousarray(small[..., [0, 1, 1, 2]] ** 2.2))


def _follow(burst: list[Frame]) -> list[np.ndarray]:
    """Homographies fitted to the burst's flow, up to the first frame that shows something else."""
    base, found = burst[0], []
    registrar = Registrar(base, estimate_noise(base))
    rows, columns = (np.linspace(0.1, 0.9, 12) * (side - 1) for side in base.shape)
    points = (grid(rows, columns) - (np.array(base.shape[::-1]) - 1) / 2).reshape(-1, 2)
    to_units = np.diag([1 / max(base.shape), 1 / max(base.shape), 1])
    for frame in burst[1:]:
        if frame.shape != base.shape or (registered := registrar.register(frame)).likeness < MIN_LIKENESS:
            break
        moved = points + registered.flow.at(rows, columns).reshape(2, -1).T
        homography, _ = cv2.findHomography(points, moved, cv2.RANSAC, 0.5)
        if homography is None or not _plausible(homography := to_units @ homography @ np.linalg.inv(to_units)):
            break
        found.append(homography)
    return found


def _plausible(homographies: np.ndarray) -> bool:
    """Near enough to the identity for a hand to have made it. NaN is not."""
    return bool((np.abs(homographies - np.eye(3)) < 0.3).all())
