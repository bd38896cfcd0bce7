"""From a camera's linear RGB to a picture for viewing."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

SRGB_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)


@dataclass(frozen=True)
class CameraColour:
    white_balance: np.ndarray  # (3,) gains for R, G and B
    to_srgb: np.ndarray  # (3, 3) from balanced camera RGB to linear sRGB; each row sums to 1
    brightness: float = 1.0  # a gain in linear light
    smoothstep: bool = False  # the contrast curve that simulated bursts had taken out
    daylight_balance: np.ndarray | None = None  # (3,) the gains under D65, from which a DNG editor finds kelvins


def camera_to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray:
    """`CameraColour.to_srgb` from a matrix such as a DNG's ColorMatrix."""
    from_srgb = xyz_to_camera @ SRGB_TO_XYZ
    return np.linalg.inv(from_srgb / from_srgb.sum(axis=1, keepdims=True))


def finish(linear: np.ndarray, colour: CameraColour) -> np.ndarray:
    """(3, H, W) linear camera RGB as (H, W, 3) uint8 sRGB."""
    return develop(cv2.merge(list(linear.astype(np.float32, copy=False))), colour, np.uint8)


def develop(linear: np.ndarray, colour: CameraColour, dtype: type[np.unsignedinteger]) -> np.ndarray:
    """(H, W, 3) float32 linear camera RGB as (H, W, 3) sRGB of 8 or 16 bits."""
    balanced = cv2.transform(linear, np.diag(colour.white_balance * colour.brightness))
    # Every channel stops where the first one clips, so a blown highlight is white and not pink.
    np.minimum(balanced, np.float32(max(colour.white_balance.min() * colour.brightness, 1)), out=balanced)
    return _tone_table(dtype, colour.smoothstep).take(to_uint16(cv2.transform(balanced, colour.to_srgb)))


def to_uint16(values: np.ndarray) -> np.ndarray:
    """[0, 1] as [0, 65535], rounded and clipped."""
    return cv2.addWeighted(values, 65535, values, 0, 0, dtype=cv2.CV_16U)


@cache
def _tone_table(dtype: type[np.unsignedinteger], smoothstep: bool) -> np.ndarray:
    light = np.linspace(0, 1, 65536)
    if smoothstep:
        encoded = light ** (1 / 2.2)
        encoded = encoded**2 * (3 - 2 * encoded)
    else:
        encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(encoded * np.iinfo(dtype).max).astype(dtype)
