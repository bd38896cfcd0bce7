"""Grey pictures of a mosaic at halving sizes, and the block sums that registration fits its motion to."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.frame import Frame, unpack
from burstport.burst.noise import Noise

_FULL_SIZE_UP_TO = 600_000  # sensor pixels; larger pictures have samples enough at half size
_COARSEST_SIDE, _MIN_SIDE = 96, 12
_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16


def grey_pyramid(frame: Frame, ceiling: float = 1.0) -> dict[int, np.ndarray]:
    """Linear grey pictures, finest first, by their pitch: pixel i lies on sensor pixel pitch·i.

    The binomial filter cancels the Bayer pattern exactly, and aliases far less than the mean of each cell.
    Samples are first clipped at `ceiling`, as a brighter exposure would have clipped them.
    """
    mosaic = unpack(frame.cells).astype(np.float32, copy=False)
    black, span = float(np.mean(frame.black)), float(np.mean(frame.white) - np.mean(frame.black))
    if ceiling < 1:
        mosaic = np.minimum(mosaic, black + ceiling * span)
    levels: dict[int, np.ndarray] = {2: cv2.pyrDown(mosaic)}
    if mosaic.size <= _FULL_SIZE_UP_TO:
        levels = {1: cv2.sepFilter2D(mosaic, -1, _BINOMIAL, _BINOMIAL), **levels}
    for grey in levels.values():
        grey -= black
        grey /= span
    pitch = 2
    while max(levels[pitch].shape) > _COARSEST_SIDE and min(levels[pitch].shape) >= 2 * _MIN_SIDE:
        levels[2 * pitch] = cv2.pyrDown(levels[pitch])
        pitch *= 2
    return levels


@dataclass(frozen=True)
class Comparison:
    """How another frame, warped onto the base frame, differs from it. The arrays have one value for each block."""

    flow: np.ndarray  # (2, rows, columns) that it was warped by, in sensor pixels
    pull: np.ndarray  # (2, rows, columns) covariance of the difference with the base frame's gradient
    error: np.ndarray  # variance of the difference
    inside: np.ndarray  # whether it saw the whole block
    warped: np.ndarray  # the picture itself, one value a pixel


class Level:
    """One pyramid level of the base frame, cut into blocks, with each block's structure tensor and noise."""

    def __init__(self, grey: np.ndarray, pitch: int, noise: Noise) -> None:
        self.pitch, self.whole = pitch, grey
        self.block = 4 if min(grey.shape) < 64 else 8 if grey.size < 1_000_000 else 16
        self.grid = (grey.shape[0] // self.block, grey.shape[1] // self.block)
        kept = np.s_[: self.grid[0] * self.block, : self.grid[1] * self.block]
        self.grey = grey[kept]
        self.step, self.origin = self.block * pitch, (self.block - 1) / 2 * pitch
        self.rows, self.columns = (self.origin + self.step * np.arange(count) for count in self.grid)

        self.light = self.means(self.grey)
        self.slopes = [slope[kept] for slope in self.slopes_of(grey)]
        self.mean_slopes = np.stack([self.means(slope) for slope in self.slopes])
        # Each block's mean is taken out, so that a change of lighting is not read as motion.
        self.structure = np.stack(
            [
                self.means(self.slopes[a] * self.slopes[b]) - self.mean_slopes[a] * self.mean_slopes[b]
                for a, b in ((0, 0), (0, 1), (1, 1))
            ]
        )
        # The filters so far amount to a Gaussian of this variance, in sensor pixels.
        blur = max(1, (pitch**2 - 1) / 3)
        self.noise = (noise.variance(self.light) + 1e-12) / (4 * np.pi * blur)
        self.samples = self.step**2 / (2 * np.pi * blur)  # independent ones in a block
        self.slope_noise = self.noise * (1 - np.exp(-(pitch**2) / blur)) / pitch**2
        self.trust = np.clip(1 - self.slope_noise / np.maximum(self.structure[0] + self.structure[2], 1e-20), 0, 1)

    def means(self, picture: np.ndarray) -> np.ndarray:
        return cv2.resize(picture, self.grid[::-1], interpolation=cv2.INTER_AREA).astype(np.float64)

    def slopes_of(self, grey: np.ndarray) -> list[np.ndarray]:
        return [cv2.Sobel(grey, -1, x, 1 - x, ksize=1, scale=0.5 / self.pitch) for x in (1, 0)]

    def warp(self, picture: np.ndarray, flow: Flow, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        """Warp `picture` onto this level by `flow`, which is in sensor pixels.

        Bilinear by default: OpenCV's cubic would misplace the picture by up to a twentieth of a pixel.
        """
        rows, columns = (np.arange(side, dtype=np.float32) for side in self.grey.shape)
        x, y = flow.rescaled(1 / self.pitch).at(rows, columns)
        x += columns
        y += rows[:, None]
        return cv2.remap(picture, x, y, interpolation, borderMode=cv2.BORDER_REFLECT_101)

    def compare(self, grey: np.ndarray, flow: Flow, brightness: float) -> Comparison:
        """Warp `grey` onto this level, and sum up how it differs."""
        warped = self.warp(grey, flow)
        difference = cv2.addWeighted(warped, brightness, self.grey, -1, 0)
        offset = self.means(difference)
        pull = np.stack([self.means(difference * slope) for slope in self.slopes]) - offset * self.mean_slopes
        error = np.maximum(self.means(difference * difference) - offset**2, 0)

        at_blocks = flow.at(self.rows, self.columns).astype(np.float64)
        centres = (at_blocks[1] + self.rows[:, None], at_blocks[0] + self.columns)
        reach = self.origin - self.pitch  # a pixel of mirrored border does no harm
        down, across = (
            (centre >= reach) & (centre <= (side - 1) * self.pitch - reach)
            for centre, side in zip(centres, grey.shape, strict=True)
        )
        return Comparison(at_blocks, pull, error, down & across, warped)
