"""Laying a result onto a truth from another camera, in place and in colour, as BurstSR's protocol does."""

from typing import NamedTuple

import cv2
import numpy as np

from burstport.imaging import blur, pixel_grid, resize, sample, size_of

MAX_COLOUR_ERROR = 20 / 255


class Alignment(NamedTuple):
    positions: np.ndarray  # (H, W, 2): where in the result each pixel of the truth is, x first
    colours: np.ndarray  # (3, 3) from the result's camera to the truth's
    valid: np.ndarray  # (H, W) bool: where the two cameras saw the same thing

    def apply(self, result: np.ndarray) -> np.ndarray:
        """(3, H, W) -> (3, H, W)."""
        return cv2.transform(sample(_pixels(result), self.positions), self.colours).transpose(2, 0, 1)


def find_alignment(result: np.ndarray, truth: np.ndarray, base: np.ndarray) -> Alignment:
    """From (3, H, W) pictures and the (4, h, w) base frame.

    Colour is fitted on the base frame and not on the result, so that a network gains nothing by a colour cast.
    """
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    size, small = (truth.shape[1], truth.shape[2]), (base.shape[1], base.shape[2])
    positions = pixel_grid(size) + search.calc(_grey(truth), _grey(result), None)  # type: ignore[call-overload]
    seen = sample(resize(_pixels(base[[0, 1, 3]]), size), positions)
    seen, wanted = (blur(resize(picture, small), 1.5) for picture in (seen, _pixels(truth)))
    colours = np.linalg.lstsq(seen.reshape(-1, 3), wanted.reshape(-1, 3), rcond=1e-4)[0].T
    error = resize(np.linalg.norm(seen @ colours.T - wanted, axis=2), size)
    inside = ((positions > -0.5) & (positions < np.array(size_of(positions)[::-1]) - 0.5)).all(axis=2)
    return Alignment(positions, colours, inside & (error < MAX_COLOUR_ERROR))


def _pixels(planes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32)


def _grey(picture: np.ndarray) -> np.ndarray:
    """Green, which cameras agree on best, at a common brightness."""
    green = np.nan_to_num(picture[1], posinf=0).clip(min=0)
    return np.rint(255 * np.sqrt(green / max(4 * green.mean(), 1e-6)).clip(max=1)).astype(np.uint8)
