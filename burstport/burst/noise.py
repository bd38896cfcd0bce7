"""A sensor's noise, measured from one frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.clipping import clipping_level
from burstport.burst.frame import Frame

_BLOCK = 4  # cells
_MAX_BLOCKS = 20_000
_BINS = 8
_MIN_VARIANCE = 1e-10
# A file's noise profile is believed where its variance is between these multiples of the measured one.
MIN_PROFILE_RATIO, MAX_PROFILE_RATIO = 0.5, 1.5


@dataclass(frozen=True)
class Noise:
    """A sample of linear light x has the variance shot·x + read."""

    shot: float
    read: float

    def variance(self, light: np.ndarray) -> np.ndarray:
        return self.shot * np.maximum(light, 0) + self.read

    def amplified(self, gain: float) -> Noise:
        return Noise(self.shot * gain, self.read * gain**2)


def frame_noise(frame: Frame, profile: Noise | None) -> Noise:
    """The camera's own noise profile if the frame bears it out, and otherwise the measured noise.

    A true profile is the more exact, but phones also write zeros, and profiles of another ISO or scale.
    """
    measured = estimate_noise(frame)
    if profile is None:
        return measured
    light = np.percentile(frame.sample(), [25, 75])
    ratios = profile.variance(light) / measured.variance(light)
    sound = ratios.min() >= MIN_PROFILE_RATIO and ratios.max() <= MAX_PROFILE_RATIO
    return Noise(profile.shot, max(profile.read, _MIN_VARIANCE)) if sound else measured


def estimate_noise(frame: Frame) -> Noise:
    """Fit the finest detail of the flattest blocks, at each brightness.

    A block's flatness is judged by its coarse cosine terms and its noise by the fine ones. Noise in the two is
    independent, so picking the flattest blocks does not pick the least noisy.
    """
    if min(frame.shape) < _BLOCK:
        return Noise(0.0, _MIN_VARIANCE)
    blocks = _sample_blocks(frame)
    cosines = cv2.dct(np.eye(_BLOCK, dtype=np.float32), flags=cv2.DCT_ROWS)
    energy = (blocks @ np.kron(cosines, cosines)) ** 2
    order = np.add.outer(np.arange(_BLOCK), np.arange(_BLOCK)).ravel()
    light, fine = blocks.mean(axis=2), energy[..., order >= 4].mean(axis=2)
    coarse = energy[..., (order > 0) & (order < 4)].mean(axis=(1, 2))

    white = clipping_level(blocks.transpose(0, 2, 1)) or 1
    unclipped = np.flatnonzero((blocks.max(axis=(1, 2)) < 0.98 * white) & (fine.min(axis=1) > 0))
    if not len(unclipped):
        return Noise(0.0, _MIN_VARIANCE)
    by_light = unclipped[np.argsort(light[unclipped].mean(axis=1))]
    groups = np.array_split(by_light, min(_BINS, len(by_light)))
    flattest = [group[np.argsort(coarse[group])[: max(3, len(group) // 8)]] for group in groups]
    return _fit_lower_edge(
        np.concatenate([light[group].mean(axis=0) for group in flattest]),
        np.concatenate([fine[group].mean(axis=0) for group in flattest]),
        scatter=float(np.sqrt(2 / ((order >= 4).sum() * len(flattest[0])))),
    )


def _sample_blocks(frame: Frame) -> np.ndarray:
    """(blocks, 4, _BLOCK²) linear light, from all over the frame."""
    rows, columns = (side // _BLOCK for side in frame.shape)
    stride = max(1, int(np.sqrt(rows * columns / _MAX_BLOCKS)))
    grid = frame.cells[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK, 4)
    cells = grid[::stride, :, ::stride].transpose(0, 2, 1, 3, 4).reshape(-1, _BLOCK**2, 4)
    return np.ascontiguousarray(frame.linear(cells).transpose(0, 2, 1))


def _fit_lower_edge(light: np.ndarray, variance: np.ndarray, scatter: float) -> Noise:
    """Fit variance to light along the lower edge of the points, since texture only ever adds variance.

    `scatter` is the relative standard deviation of a point; those further above the line count for little.
    """
    light = np.maximum(light, 0)
    # With the ratio of read to shot noise fixed, only a scale is left to fit: try a range of ratios.
    knees = np.geomspace(1e-3, 10, 25)[:, None] * max(float(light.mean()), 1e-4)
    ratios = np.log(variance / (light + knees))
    scales = np.quantile(ratios, np.linspace(0.05, 0.6, 23), axis=1)[..., None]
    excess = (ratios - scales) / max(scatter, 0.1)
    cost = np.where(excess < 0, np.minimum(excess**2, 16), np.minimum(excess**2, 4)).sum(axis=2)
    scale, knee = np.unravel_index(cost.argmin(), cost.shape)
    shot = float(np.exp(scales[scale, knee, 0]))
    return Noise(shot, max(shot * float(knees[knee, 0]), _MIN_VARIANCE))
