"""Hot and dead pixels: finding them from a burst, and filling them in from their neighbours.

A defect stays at its place on the sensor in every frame, and its next-door pixels know nothing of it. A star or a glint
moves with the scene; and on a tripod, where it does not, the lens still spreads it over the next-door pixels.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from burstport.burst.frame import Frame
from burstport.burst.noise import Noise

# Positions on the RGGB mosaic: (n, 2) rows and columns.
Pixels = np.ndarray

# A defect lies outside the range of its colour's eight neighbours, in the mean of the frames, by all of these:
MIN_FRAME_SIGMAS, MIN_MEAN_SIGMAS = 1.5, 5.0  # standard deviations of one frame's noise, and of the mean's
MIN_LIGHT, MIN_RANGE_SHARE = 0.002, 0.25  # linear light, and a share of that range
# Its excess is how far it lies from the median of those neighbours.
MIN_CONTRAST = 8.0  # over the RMS excess of the 16 pixels around it
MAX_SPREAD = 0.07  # the share of it that the four next-door pixels have, on average
MIN_PERSISTENCE = 0.35  # the share of it that every frame shows
MAX_DEAD_SHARE = 0.1  # a pixel that always has under this share of its darkest neighbour's light needs no contrast

_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_AROUND = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)])  # in opposite pairs
_BAND = 64  # rows of cells that are in floating point at a time
_MIN_SIDE = 4  # cells
_MAX_PASSES = 8


def find_defects(frames: Sequence[Frame], noise: Noise) -> Pixels:
    """The hot and dead pixels that show in these unregistered frames. One frame alone shows none."""
    if len(frames) < 2 or min(frames[0].shape) < _MIN_SIDE:
        return np.empty((0, 2), np.intp)
    mean = _mean(frames)
    pixels = _outliers(mean, noise, max(MIN_FRAME_SIGMAS, MIN_MEAN_SIGMAS / np.sqrt(len(frames))))
    excess = _excess(mean, pixels)
    around = np.array([_excess(mean, pixels + step) for step in (*_AROUND, *2 * _AROUND)])
    roughness, spread = np.sqrt(np.mean(around**2, axis=0)), np.sign(excess) * around[:4].mean(axis=0)
    size = np.abs(excess)
    alone = (size > MIN_CONTRAST * roughness) & (spread < MAX_SPREAD * size)
    dark = (excess < 0) & (spread < MAX_SPREAD * size + roughness / 2)
    found = np.zeros(len(pixels), bool)
    found[dark] = _in_every([_looks_dead(frame, pixels[dark], noise) for frame in frames])
    found[alone] |= _in_every([_excess(frame, pixels[alone]) / excess[alone] > MIN_PERSISTENCE for frame in frames])
    return pixels[found]


def repair(frame: Frame, pixels: Pixels) -> None:
    """Replace those samples of the frame by interpolating their sound neighbours. Mutates `frame.cells`."""
    if not len(pixels) or min(frame.shape) < _MIN_SIDE:
        return
    bad = np.zeros(frame.cells.shape, bool)
    bad[_index(frame, pixels)] = True
    for _ in range(_MAX_PASSES):  # a cluster fills in from its rim
        values = _interpolate(frame, pixels, bad)
        known = ~np.isnan(values)
        index = _index(frame, pixels[known])
        frame.cells[index] = np.rint(values[known]) if frame.cells.dtype.kind == "u" else values[known]
        bad[index], pixels = False, pixels[~known]
        if not len(pixels):
            return


def _mean(frames: Sequence[Frame]) -> Frame:
    """The frames' mean, held as their sum with the sums of their black and white levels."""
    total = frames[0].cells.astype(np.float32)
    for frame in frames[1:]:
        cv2.accumulate(frame.cells, total)
    black, white = np.sum([(frame.black, frame.white) for frame in frames], axis=0).tolist()
    return Frame(total, tuple(black), tuple(white))


def _outliers(frame: Frame, noise: Noise, sigmas: float) -> Pixels:
    """The pixels that lie outside the range of their colour's eight neighbours by `sigmas` standard deviations."""
    floor, found = max(MIN_LIGHT, sigmas * float(np.sqrt(noise.read))), []
    for top in range(0, frame.shape[0], _BAND):
        first = max(top - 1, 0)
        light = frame.linear(frame.cells[first : top + _BAND + 1])
        lowest, highest = (each(light, _RING)[top - first :][:_BAND] for each in (cv2.erode, cv2.dilate))
        light = light[top - first :][:_BAND]
        nearest = cv2.max(cv2.min(light, highest), lowest)
        distance = cv2.absdiff(light, nearest).ravel()
        places = np.flatnonzero(distance > floor)
        places = places[distance[places] ** 2 > sigmas**2 * noise.variance(nearest.ravel()[places])]
        places = places[distance[places] > MIN_RANGE_SHARE * (highest.ravel()[places] - lowest.ravel()[places])]
        row, column, plane = np.unravel_index(places, light.shape)
        found.append(np.stack([2 * (top + row) + plane // 2, 2 * column + plane % 2], axis=1))
    return np.concatenate(found)


def _in_every(verdicts: list[np.ndarray]) -> np.ndarray:
    """Where all the frames agree. In a longer burst one may differ, since it may be a stray."""
    return np.sum(verdicts, axis=0) >= len(verdicts) - (len(verdicts) >= 5)


def _looks_dead(frame: Frame, pixels: Pixels, noise: Noise) -> np.ndarray:
    darkest = np.min([_light(frame, pixels + 2 * step) for step in _AROUND], axis=0)
    return (_light(frame, pixels) < MAX_DEAD_SHARE * darkest) & (darkest > 3 * np.sqrt(noise.variance(darkest)))


def _excess(frame: Frame, pixels: Pixels) -> np.ndarray:
    """The pixels' linear light minus the median of their colour's eight neighbours."""
    return _light(frame, pixels) - np.median([_light(frame, pixels + 2 * step) for step in _AROUND], axis=0)


def _light(frame: Frame, pixels: Pixels) -> np.ndarray:
    index = _index(frame, pixels)
    return (frame.cells[index] - np.take(frame.black, index[2])) / np.subtract(frame.white, frame.black)[index[2]]


def _interpolate(frame: Frame, pixels: Pixels, bad: np.ndarray) -> np.ndarray:
    """A mean of opposite neighbours of the same colour that favours the smoothest direction; NaN if none is sound."""
    green = (pixels.sum(axis=1, keepdims=True) % 2).astype(bool)
    total, weights = np.zeros(len(pixels)), np.zeros(len(pixels))
    for direction in _AROUND[::2]:
        step = np.where(green & direction.all(), 1, 2) * direction  # greens touch at their corners
        ends = [_index(frame, pixels + side * step) for side in (1, -1)]
        first, second = (frame.cells[end].astype(float) for end in ends)
        first, second = np.where(bad[ends[0]], second, first), np.where(bad[ends[1]], first, second)
        roughness = np.abs(first - second) / (frame.white[0] - frame.black[0]) + 0.01
        # A direction with one sound end counts only where no direction has two.
        weight = np.choose(bad[ends[0]].astype(int) + bad[ends[1]], [1, 1e-6, 0])
        weight = weight / (roughness * (step**2).sum(axis=1)) ** 2
        total += weight * (first + second) / 2
        weights += weight
    return total / np.where(weights > 0, weights, np.nan)


def _index(frame: Frame, pixels: Pixels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where pixels lie in `frame.cells`. Past the edge they are mirrored, which keeps their colour."""
    last = 2 * np.array(frame.shape) - 1
    rows, columns = (last - np.abs(last - np.abs(pixels))).T
    return rows // 2, columns // 2, 2 * (rows % 2) + columns % 2
