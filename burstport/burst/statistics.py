"""What a RAW network is told about the whole picture, so that every tile is treated alike."""

import numpy as np
from numpy.typing import ArrayLike

STATISTICS = 3


def burst_statistics(shot: ArrayLike, read: ArrayLike, frames_used: ArrayLike) -> np.ndarray:
    """(..., 3) float32 near [-1, 1]: log noise variance in shadows and in mid-tones, and log frame count.

    Noise variance is `shot`·x + `read`, after the exposure gain.
    """
    shot, read = np.asarray(shot), np.asarray(read)
    shadows = np.log10(np.clip(shot * 0.02 + read, 1e-7, 1e-2)) + 4.5
    mid_tones = np.log10(np.clip(shot * 0.25 + read, 1e-6, 3e-2)) + 3.5
    count = np.log2(np.asarray(frames_used)) - 2
    return (np.stack([shadows, mid_tones, count], axis=-1) / 2).astype(np.float32)
