"""The white balance, matrix and brightness that LibRaw uses when asked for the camera's white balance."""

from typing import TYPE_CHECKING

import numpy as np

from burstport.burst.colour import CameraColour, camera_to_srgb, exposed
from burstport.burst.frame import Frame

if TYPE_CHECKING:
    from rawpy import RawPy

# A brightest sample above this share of the declared white is taken for where the sensor really clips.
_MIN_SATURATION = 0.75
_CLIPPING_MARGIN = 0.99  # a network gives back a clipped channel a little low, which would tint white


def libraw_colour(raw: "RawPy", frame: Frame) -> CameraColour:
    daylight = _balance(raw.daylight_whitebalance, otherwise=np.ones(3))
    brightest = (float(frame.cells.max()) - max(frame.black)) / (max(frame.white) - max(frame.black))
    colour = CameraColour(
        _balance(raw.camera_whitebalance, otherwise=daylight),
        _matrix(raw),
        daylight_balance=daylight,
        saturation=_CLIPPING_MARGIN * (brightest if _MIN_SATURATION < brightest < 1 else 1.0),
    )
    return exposed(colour, frame.sample())


def _balance(multipliers: list[float], otherwise: np.ndarray) -> np.ndarray:
    gains = np.array(multipliers[:3])
    return gains / gains.min() if np.isfinite(gains).all() and gains.min() > 0 else otherwise


def _matrix(raw: "RawPy") -> np.ndarray:
    """The file's own matrix, or else the one in LibRaw's table of cameras."""
    if raw.color_matrix[0, 0] > 0.125:
        return raw.color_matrix[:, :3].astype(float)
    if raw.rgb_xyz_matrix.any():
        return camera_to_srgb(raw.rgb_xyz_matrix[:3].astype(float))
    return _matrix_from_renderings(raw)


def _matrix_from_renderings(raw: "RawPy") -> np.ndarray:
    """For a few cameras LibRaw has a matrix that rawpy does not show. Rendering with and without it does."""
    from rawpy import ColorSpace

    camera, srgb = (
        raw.postprocess(
            output_color=space, half_size=True, use_camera_wb=True, no_auto_bright=True, gamma=(1, 1), output_bps=16
        ).reshape(-1, 3)[::7]
        for space in (ColorSpace.raw, ColorSpace.sRGB)
    )
    unclipped = ((srgb > 0) & (srgb < 65535)).all(axis=1)
    camera, srgb = camera[unclipped].astype(float), srgb[unclipped].astype(float)
    # Fitted as a change, so that colours which the picture lacks are left alone.
    return np.eye(3) + np.linalg.lstsq(camera, srgb - camera, rcond=1e-3)[0].T
