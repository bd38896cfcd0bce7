"""Picture quality in numbers. Pictures are (H, W) or (H, W, channels) arrays."""

import math

import numpy as np

PSNR_CEILING = 200.0  # what equal pictures score, so that means and JSON stay finite


def psnr(a: np.ndarray, b: np.ndarray, peak: float = 1.0) -> float:
    """Peak signal-to-noise ratio in dB, of arrays of any one shape. NaN if either holds a NaN."""
    if a.shape != b.shape:
        raise ValueError(f"Cannot compare shapes {a.shape} and {b.shape}.")
    error = float(np.mean(np.square(np.subtract(a, b, dtype=np.float64)))) / peak**2
    return PSNR_CEILING if error == 0 else min(-10 * math.log10(error), PSNR_CEILING)
