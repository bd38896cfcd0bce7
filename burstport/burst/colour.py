"""From a camera's linear RGB to a picture for viewing."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from burstport.burst.clipping import MIN_SATURATION, clipping_level
from burstport.burst.frame import Frame

SRGB_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
# LibRaw's automatic brightness puts this percentile at white. The cap keeps a night scene dark.
WHITE_PERCENTILE, MAX_BRIGHTNESS = 99, 16.0
SHOULDER = 0.8  # linear light from which highlights are compressed instead of cut off
CLIPPING_MARGIN = 0.99  # a network gives back a clipped channel a little low, which would tint white


@dataclass(frozen=True)
class CameraColour:
    white_balance: np.ndarray  # (3,) gains for R, G and B, the least of them 1
    to_srgb: np.ndarray  # (3, 3) from balanced camera RGB to linear sRGB; each row sums to 1
    brightness: float = 1.0  # a gain in linear light
    peak: float = 1.0  # the light, after that gain, that becomes white; at least 1
    smoothstep: bool = False  # finish with the curve that simulated bursts had taken out
    daylight_balance: np.ndarray | None = None  # (3,) the gains under D65, from which a DNG editor finds kelvins
    saturation: float = 1.0  # where the sensor really clips, which can be short of its declared white
    clipped: bool = False  # some of the picture does reach `saturation`
    baseline_exposure: float = 0.0  # stops by which an editor should brighten the linear picture


def camera_to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray:
    """`CameraColour.to_srgb` from a matrix such as a DNG's ColorMatrix."""
    from_srgb = xyz_to_camera @ SRGB_TO_XYZ
    return np.linalg.inv(from_srgb / from_srgb.sum(axis=1, keepdims=True))


def fitted_to(colour: CameraColour, base: Frame) -> CameraColour:
    """Return `colour` with the saturation, brightness and peak that suit the base frame."""
    black, white = max(base.black), max(base.white)
    brightest = min((float(base.cells.max()) - black) / (white - black), 1)
    clipped = clipping_level(base.cells, black, white) is not None
    saturation = CLIPPING_MARGIN * (brightest if clipped or brightest > MIN_SATURATION else 1.0)
    if base.shading:
        saturation *= min(1.0, float(base.shading.nodes.min()))
    return exposed(replace(colour, saturation=saturation, clipped=clipped), base.corrected_sample())


def exposed(colour: CameraColour, cells: np.ndarray) -> CameraColour:
    """Return `colour` with the brightness and peak that suit a sample of the picture, (h, w, 4) linear cells."""
    camera = cv2.transform(cells, np.array([[1, 0, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0, 1]]))
    light = np.minimum(_linear_srgb(camera, colour), colour.saturation)
    white = max(float(np.percentile(light, WHITE_PERCENTILE, axis=(0, 1)).max()), 1 / MAX_BRIGHTNESS)
    return replace(colour, brightness=1 / white, peak=max(float(light.max()) / white, 1))


def finish(linear: np.ndarray, colour: CameraColour) -> np.ndarray:
    """(3, H, W) linear camera RGB as (H, W, 3) uint8 sRGB."""
    return develop(cv2.merge(list(linear.astype(np.float32, copy=False))), colour, np.uint8)


def develop(linear: np.ndarray, colour: CameraColour, dtype: type[np.unsignedinteger]) -> np.ndarray:
    """(H, W, 3) float32 linear camera RGB as (H, W, 3) sRGB of 8 or 16 bits."""
    steps = to_uint16(_linear_srgb(linear, colour), colour.peak / colour.brightness)
    return _tone_table(np.dtype(dtype), colour.peak, colour.smoothstep).take(steps, mode="clip")


def to_uint16(values: np.ndarray, white: float = 1.0) -> np.ndarray:
    """[0, white] as [0, 65535], rounded and clipped."""
    return cv2.addWeighted(values, 65535 / white, values, 0, 0, dtype=cv2.CV_16U)


def _linear_srgb(linear: np.ndarray, colour: CameraColour) -> np.ndarray:
    balanced = cv2.transform(linear, np.diag(colour.white_balance))
    # Every channel stops where the first one clips, so a blown highlight is white and not pink.
    cv2.threshold(balanced, colour.saturation, 0, cv2.THRESH_TRUNC, balanced)
    return cv2.transform(balanced, colour.to_srgb)


@lru_cache(maxsize=4)
def _tone_table(dtype: np.dtype, peak: float, smoothstep: bool) -> np.ndarray:
    """The display value of 65,536 steps of light from 0 to `peak`."""
    light = np.linspace(0, peak, 65536)
    if smoothstep:
        encoded = np.minimum(light, 1) ** (1 / 2.2)
        encoded = encoded**2 * (3 - 2 * encoded)
    else:
        excess = np.maximum(light - SHOULDER, 0)
        light = np.minimum(light, SHOULDER) + excess / (1 + excess * (1 / (1 - SHOULDER) - 1 / (peak - SHOULDER)))
        # BT.709's curve, LibRaw's default. On an sRGB display it deepens the shadows, as a camera's own curve does.
        encoded = np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    return np.rint(encoded * np.iinfo(dtype).max).astype(dtype)
