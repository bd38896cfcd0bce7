"""Picture quality in numbers. Pictures are (H, W) or (H, W, channels) arrays."""

import math

import cv2
import numpy as np

from burstport.errors import BurstportError

PSNR_CEILING = 200.0  # what equal pictures score, so that means and JSON stay finite
_OVERSAMPLING = 4
_NO_EDGE = "The region holds no slanted edge. Centre it on one straight edge that is 2 to 10 degrees off an axis."


def psnr(a: np.ndarray, b: np.ndarray, peak: float = 1.0) -> float:
    """Peak signal-to-noise ratio in dB, of arrays of any one shape. NaN if either holds a NaN."""
    if a.shape != b.shape:
        raise ValueError(f"Cannot compare shapes {a.shape} and {b.shape}.")
    if a.dtype == b.dtype == np.float32 and 0 < a.size < 2**31:  # in one pass, which adds up in float64
        error = cv2.norm(a.reshape(1, -1), b.reshape(1, -1), cv2.NORM_L2SQR) / a.size / peak**2
    else:
        error = float(np.mean(np.square(np.subtract(a, b, dtype=np.float64)))) / peak**2
    return PSNR_CEILING if error == 0 else min(-10 * math.log10(error), PSNR_CEILING)


def ssim_map(a: np.ndarray, b: np.ndarray, peak: float = 1.0) -> np.ndarray:
    """Structural similarity at each pixel, by Wang's 11-pixel Gaussian window. The outer 5 pixels see a mirror."""

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (11, 11), 1.5)

    a, b = a.astype(np.float64) / peak, b.astype(np.float64) / peak
    mean_a, mean_b = mean(a), mean(b)
    power, cross = mean_a**2 + mean_b**2, mean_a * mean_b
    contrast = (2 * (mean(a * b) - cross) + 0.03**2) / (mean(a * a + b * b) - power + 0.03**2)
    return contrast * (2 * cross + 0.01**2) / (power + 0.01**2)


def ssim(a: np.ndarray, b: np.ndarray, peak: float = 1.0) -> float:
    """Mean structural similarity over the channels, and the windows that lie wholly inside."""
    return float(ssim_map(a, b, peak)[5:-5, 5:-5].mean())


def studio_luma(picture: np.ndarray) -> np.ndarray:
    """BT.601 Y, from 16/255 to 235/255, of RGB in [0, 1]: the plane that super-resolution papers score."""
    return (picture @ np.array([65.481, 128.553, 24.966]) + 16) / 255


def delta_e(a: np.ndarray, b: np.ndarray) -> float:
    """Mean CIE76 colour difference between sRGB pictures in [0, 1]."""
    lab_a, lab_b = (cv2.cvtColor(picture.astype(np.float32), cv2.COLOR_RGB2Lab) for picture in (a, b))
    return float(np.linalg.norm(lab_a - lab_b, axis=-1).mean())


def mtf50(region: np.ndarray) -> float:
    """Cycles per pixel at which contrast halves, by ISO 12233's slanted-edge method.

    `region` is (H, W) linear light across one straight edge, a few degrees off either axis. The most is 1.
    """
    region = region.astype(np.float64)
    if min(region.shape) < 16:
        raise BurstportError("A slanted edge needs a region of at least 16 by 16 pixels.")
    if np.ptp(region.mean(axis=1)) > np.ptp(region.mean(axis=0)):
        region = region.T
    distance = _distance_from_edge(region)
    reach = math.floor(min(-distance[:, 0].max(), distance[:, -1].min()))
    near = np.abs(distance) < reach
    bins = ((distance[near] + reach) * _OVERSAMPLING).astype(int)
    counts = np.bincount(bins, minlength=1)
    if reach < 4 or len(counts) < 2 * reach * _OVERSAMPLING or not counts.all():
        raise BurstportError(_NO_EDGE)
    spread = np.diff(np.bincount(bins, region[near]) / counts)
    response = np.abs(np.fft.rfft(spread * np.hamming(len(spread)), 8 * len(spread)))
    frequency = np.fft.rfftfreq(8 * len(spread), 1 / _OVERSAMPLING)
    response /= response[0] * np.sinc(frequency / _OVERSAMPLING) ** 2  # binning and differencing each blur a little
    after = int(np.argmax((response < 0.5) | (frequency > 1)))
    return min(1.0, float(np.interp(0.5, response[[after, after - 1]], frequency[[after, after - 1]])))


def _distance_from_edge(region: np.ndarray) -> np.ndarray:
    """Signed distance of each pixel from a line fitted through the rows' steepest places."""
    steps = np.diff(region, axis=1)
    steps *= np.sign(steps.sum())
    rows, between = np.arange(len(region)), np.arange(steps.shape[1]) + 0.5
    edge = np.full(len(rows), between.mean())
    for width in (len(between), len(between) / 4, len(between) / 8):  # narrowing windows shut the noise out
        weighted = steps * np.exp(-(((between - edge[:, None]) / width) ** 2))
        totals = weighted.sum(axis=1)
        if np.mean(totals > 0) < 0.95:
            raise BurstportError(_NO_EDGE)
        slope, start = np.polyfit(rows, weighted @ between / np.maximum(totals, 1e-12), 1, w=totals.clip(min=0))
        edge = start + slope * rows
    return (np.arange(region.shape[1]) - edge[:, None]) / math.hypot(1, slope)
