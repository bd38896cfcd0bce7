"""RAW exposures of a still scene from a tripod, cut into tiles and fused into a truth."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from burstport.burst.baselines import demosaic
from burstport.burst.frame import Frame
from burstport.burst.gather import CLIPPED, exposure_gain
from burstport.burst.noise import Noise, estimate_noise
from burstport.burst.registration import Registrar
from burstport.errors import BurstportError
from burstport.media import folders
from burstport.media.raw import read_raw

from .photos import list_files

TILE_SIDE = 512  # pixels of the tripod's sensor
MIN_EXPOSURES, MAX_EXPOSURES = 4, 32
SAME_EXPOSURE = 1.25
MAX_DRIFT = 0.5  # sensor pixels


@dataclass(frozen=True)
class ScenePatch:
    """Part of a scene, after the host's gain."""

    exposures: Tensor  # (N, 3, S, S) float16, demosaicked
    truth: Tensor  # (3, S, S) float16, half a pixel down and to the right
    corner: complex  # from the middle of the sensor, in pixels
    longer_side: int  # of the sensor
    noise: Noise  # of the exposures once they are reduced


def find_scenes(folder: Path) -> list[Path]:
    """The folders, at any depth, that hold RAW files."""
    return sorted({path.parent for path in list_files(folder, set(folders.RAW_SUFFIXES))})


def load_scene(scene: Path, *, count: int, least_side: int, scale: int, device: torch.device) -> list[ScenePatch]:
    """Up to `count` tiles, from places that depend on the scene's name alone."""
    paths = folders.raw_frames(folders.list_files([scene]))[:MAX_EXPOSURES]
    frames = [read_raw(path).frame for path in paths]
    if len(frames) < MIN_EXPOSURES or len({frame.shape for frame in frames}) > 1:
        raise BurstportError(f"{scene} needs at least {MIN_EXPOSURES} RAW frames, all of one size.")
    height, width = frames[0].shape
    side = min(max(TILE_SIDE, least_side) // 2, height, width)  # in the tripod's own cells
    if 2 * side < least_side:
        raise BurstportError(
            f"The frames in {scene} are under the {least_side} pixels that a patch needs. Lower --patch."
        )
    levels = _relative_exposures(scene, frames)
    short = np.flatnonzero(_alike(levels, 1))
    gain = exposure_gain(frames[short[0]])

    def planes(pictures: np.ndarray) -> Tensor:
        return torch.from_numpy(pictures * gain).movedim(-1, -3).to(device, torch.float16).contiguous()

    rng, tiles = np.random.default_rng(zlib.crc32(bytes(Path(scene.name)))), []
    for top, left in rng.integers(
        [height - side + 1, width - side + 1], size=(min(count, height * width // side**2), 2)
    ):
        cut = np.stack([frame.linear(frame.cells[top : top + side, left : left + side]) for frame in frames])
        cut = cut.transpose(0, 3, 1, 2)
        exposures = np.stack([demosaic(cut[index] / levels[index]) for index in short])
        truth = _half_pixel_on(demosaic(fuse(cut, levels)))
        noise = _noise_when_reduced(exposures[0], scale).amplified(gain)
        corner = complex(2 * left - width, 2 * top - height)
        tiles.append(ScenePatch(planes(exposures), planes(truth), corner, 2 * max(height, width), noise))
    return tiles


def fuse(exposures: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(N, 4, H, W) as one (4, H, W) at level 1: all the light gathered over all the time, wherever nothing clipped."""
    weights = levels.astype(np.float32)[:, None, None, None]
    usable = (exposures < CLIPPED) | (weights < SAME_EXPOSURE)
    return np.minimum((exposures * usable).sum(axis=0) / (weights * usable).sum(axis=0), 1)


def _relative_exposures(scene: Path, frames: list[Frame]) -> np.ndarray:
    """Each frame's exposure over the commonest one, measured in the middle, where the camera must not have moved."""
    top, left = (max(0, side - 256) // 2 for side in frames[0].shape)
    base, *others = (replace(frame, cells=frame.cells[top : top + 256, left : left + 256].copy()) for frame in frames)
    registrar, levels = Registrar(base, estimate_noise(base)), [1.0]
    for frame in others:
        found = registrar.register(frame)
        drift = 2 * np.median(np.hypot(*found.flow.at(*map(np.arange, base.shape))))
        if drift > MAX_DRIFT:
            raise BurstportError(
                f"{scene / frame.name} moved by {drift:.1f} pixels, which would blur the truth. Use a tripod."
            )
        levels.append(1 / found.brightness)
    commonest = max(sorted(levels), key=lambda level: _alike(np.array(levels), level).sum())
    return np.array(levels) / commonest


def _alike(levels: np.ndarray, level: float) -> np.ndarray:
    return np.abs(np.log(levels / level)) < np.log(SAME_EXPOSURE)


def _half_pixel_on(picture: np.ndarray) -> np.ndarray:
    shift = np.array([[1, 0, 0.5], [0, 1, 0.5]])
    return cv2.warpAffine(picture, shift, picture.shape[1::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def _noise_when_reduced(picture: np.ndarray, scale: int) -> Noise:
    side = len(picture) // (2 * scale) * 2 * scale
    small = picture[scale // 2 - 1 : side : scale, scale // 2 - 1 : side : scale]
    return estimate_noise(
        Frame.from_planes(
            np.stack([small[::2, ::2, 0], small[::2, 1::2, 1], small[1::2, ::2, 1], small[1::2, 1::2, 2]])
        )
    )
