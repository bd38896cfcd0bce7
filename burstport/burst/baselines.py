"""What classical methods make of a burst. Each takes (F, 4, H, W) and gives (3, 2·scale·H, 2·scale·W), linear."""

import cv2
import numpy as np

from burstport.burst.frame import unpack

_PEDESTAL = 0.125  # of the range, so that noise below black survives OpenCV's unsigned demosaicking
_ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)


def demosaic(planes: np.ndarray) -> np.ndarray:
    """(4, H, W) as (2H, 2W, 3) float32 RGB, by OpenCV's edge-aware method."""
    mosaic = cv2.copyMakeBorder(
        unpack(np.moveaxis(planes, 0, -1).astype(np.float32)), 2, 2, 2, 2, cv2.BORDER_REFLECT_101
    )
    levels = 65535 / (max(float(mosaic.max()), 1e-6) * (1 + _PEDESTAL))
    offset = 65535 * _PEDESTAL / (1 + _PEDESTAL)
    integers = np.clip(np.rint(mosaic * levels + offset), 0, 65535).astype(np.uint16)
    return (cv2.cvtColor(integers, cv2.COLOR_BayerRGGB2RGB_EA)[2:-2, 2:-2].astype(np.float32) - offset) / levels


def bicubic(frames: np.ndarray, scale: int) -> np.ndarray:
    """The base frame, demosaicked and enlarged."""
    enlarged = cv2.resize(demosaic(frames[0]), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return np.ascontiguousarray(enlarged.transpose(2, 0, 1))


def align_and_merge(frames: np.ndarray, scale: int) -> np.ndarray:
    """The mean of the demosaicked frames, each registered by ECC and enlarged in one bicubic step."""
    base = demosaic(frames[0])
    size = (base.shape[1] * scale, base.shape[0] * scale)
    to_sensor = np.array([[1, 0, (1 - scale) / 2], [0, 1, (1 - scale) / 2], [0, 0, scale]]) / scale
    total: np.ndarray = cv2.resize(base, size, interpolation=cv2.INTER_CUBIC)
    count = np.ones(total.shape[:2], np.float32)
    for planes in frames[1:]:
        picture = demosaic(planes)
        motion = _register(base.mean(axis=2), picture.mean(axis=2))
        if motion is None:
            continue
        warp, inverse = motion @ to_sensor, cv2.WARP_INVERSE_MAP
        seen = cv2.warpAffine(np.ones(base.shape[:2], np.float32), warp, size, flags=cv2.INTER_NEAREST | inverse)
        moved = cv2.warpAffine(picture, warp, size, flags=cv2.INTER_CUBIC | inverse, borderMode=cv2.BORDER_REPLICATE)
        total += moved * seen[..., None]
        count += seen
    return np.ascontiguousarray((total / count[..., None]).transpose(2, 0, 1))


def _register(base: np.ndarray, grey: np.ndarray) -> np.ndarray | None:
    """A rigid 2×3 motion, found coarse to fine, or None where ECC does not converge."""
    motion = np.eye(2, 3, dtype=np.float32)
    if min(base.shape) >= 48:
        coarse = _register(cv2.pyrDown(base), cv2.pyrDown(grey))
        motion = motion if coarse is None else coarse * np.array([1, 1, 2], np.float32)
    try:
        return cv2.findTransformECC(base, grey, motion, cv2.MOTION_EUCLIDEAN, _ECC_STOP, None, 5)[1]  # type: ignore[call-overload]
    except cv2.error:
        return None
