"""How much of the network's unguided change to keep, judged where the cover shows what the frame should be.

The network cannot tell one phone's fine texture from another's noise. The cover can.
"""

import itertools
from collections.abc import Iterable

import cv2
import numpy as np

from burstport.imaging import Size, luma, sample, size_of
from burstport.live.moment import GUIDANCE_STRIDE, Moment

SIDE = 384  # of a region, in output pixels. One default tile covers it, but the result holds for any tiling
REGIONS = 4  # at most
MIN_TRUST = 0.25  # a region's mean
UNMEASURED = 0.35  # up to twice the right strength does no harm, and a clean, sharp video's is about 0.17

Region = tuple[range, range]  # rows and columns


def regions(size: Size) -> list[Region]:
    rows, columns = ([range(length)[start : start + SIDE] for start in range(0, length, SIDE)] for length in size)
    return list(itertools.product(rows, columns))


def is_served(moment: Moment, region: Region) -> bool:
    """Whether the cover can judge the network there."""
    rows, columns = region
    at = moment.positions((rows.start, columns.start, len(rows), len(columns)), GUIDANCE_STRIDE, size_of(moment.trust))
    return sample(moment.trust, at).mean() >= MIN_TRUST


def measure_strength(tiles: Iterable[tuple[np.ndarray, ...]]) -> float:
    """The least-squares share, from 0 to 1. Each tile has its (3, H, W) change and detail, and its (H, W) trust."""
    shared = power = 0.0
    for *pictures, trust in tiles:
        change, detail = (luma(cv2.merge(list(planes))) for planes in pictures)
        shared += float(np.vdot(change, detail))
        power += float(np.vdot(change, change * trust))
    return float(np.clip(shared / power, 0, 1)) if power else UNMEASURED
