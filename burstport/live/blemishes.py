"""Structure that a result has where the video is smooth. It needs no ground truth."""

from typing import NamedTuple

import cv2
import numpy as np

from burstport.imaging import blur, luma, resize, size_of

PATCH = 48  # output pixels
SMOOTH = 2.0  # levels RMS of the plain frame, in the band that is judged and in all finer ones
VISIBLE = 0.3  # levels RMS; fainter structure is counted as this much
MAX_RATIO = 1.25
MIN_CORRELATION = 0.5  # of the plain frame and the registered cover, for the cover to vouch for a patch


class Blemishes(NamedTuple):
    smooth: int  # patches
    blemished: int  # those of them with over MAX_RATIO times the structure that they should have
    worst_ratio: float
    worst_at: list[int]  # x and y of that patch's centre


def find_blemishes(result: np.ndarray, plain: np.ndarray, cover: np.ndarray) -> Blemishes:
    """Compare uint8 RGB pictures of one size: the result, the enlarged frame, and the cover registered onto it."""
    ratios = structure_ratios(result, plain, cover).max(axis=0)
    row, column = np.unravel_index(ratios.argmax(), ratios.shape)
    at = [int((column + 0.5) * plain.shape[1] / ratios.shape[1]), int((row + 0.5) * len(plain) / len(ratios))]
    return Blemishes(int(np.count_nonzero(ratios)), int(np.sum(ratios > MAX_RATIO)), float(ratios.max()), at)


def structure_ratios(result: np.ndarray, plain: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """(bands, rows, columns): the result's RMS over the plain frame's, in each patch. It is 0 where that is not smooth.

    Where the cover correlates with the frame around a patch, it truly shows that band, and its RMS is allowed too.
    """
    patches = (max(1, plain.shape[0] // PATCH), max(1, plain.shape[1] // PATCH))

    def mean(product: np.ndarray) -> np.ndarray:
        return resize(product, patches).reshape(*patches, -1).mean(axis=-1)

    def rms(bands: list[np.ndarray]) -> np.ndarray:
        return np.sqrt([mean(band * band) for band in bands])

    own, other = _bands(plain), _bands(cover)
    plain_rms, cover_rms = rms(own), rms(other)
    shared = np.array([mean(first * second) for first, second in zip(own, other, strict=True)])
    around = np.array([[cv2.blur(band, (3, 3)) for band in each] for each in (shared, plain_rms**2, cover_rms**2)])
    vouched = around[0] > MIN_CORRELATION * np.sqrt(np.abs(around[1] * around[2])) + 1e-3
    vouched[0] |= vouched[1]  # the video may have lost all of a surface's finest band
    del own, other
    allowed = np.maximum(np.maximum(plain_rms, cover_rms * vouched), VISIBLE)
    return np.maximum(rms(_bands(result)), VISIBLE) / allowed * (np.maximum.accumulate(plain_rms) < SMOOTH)


def _bands(picture: np.ndarray) -> list[np.ndarray]:
    """Differences of Gaussians, in levels: σ of 1 to 4 pixels on luma, then 4 to 15 and 15 to 60 on reduced RGB."""
    height, width = size_of(picture)
    plane = luma(picture).astype(np.float32)
    quarter = blur(resize(picture.astype(np.float32), (max(1, height // 4), max(1, width // 4))), 1)
    middle = blur(quarter, 3.6)
    sixteenth = resize(middle, (max(1, height // 16), max(1, width // 16)))
    return [blur(plane, 1) - blur(plane, 4), quarter - middle, sixteenth - blur(sixteenth, 3.6)]
