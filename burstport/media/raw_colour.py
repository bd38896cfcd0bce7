"""The white balance and colour matrix that LibRaw uses when asked for the camera's white balance."""

from typing import TYPE_CHECKING

import numpy as np

from burstport.burst.colour import CameraColour, camera_to_srgb

if TYPE_CHECKING:
    from rawpy import RawPy


def libraw_colour(raw: RawPy) -> CameraColour:
    daylight = _balance(raw.daylight_whitebalance, otherwise=np.ones(3))
    return CameraColour(_balance(raw.camera_whitebalance, otherwise=daylight), _matrix(raw), daylight_balance=daylight)


def _balance(multipliers: list[float], otherwise: np.ndarray) -> np.ndarray:
    gains = np.array(multipliers[:3])
    return gains / gains.min() if np.isfinite(gains).all() and gains.min() > 0 else otherwise


def _matrix(raw: RawPy) -> np.ndarray:
    """The file's own matrix, or else the one in LibRaw's table of cameras."""
    if raw.color_matrix[0, 0] > 0.125:
        return raw.color_matrix[:, :3].astype(float)
    if raw.rgb_xyz_matrix.any():
        return camera_to_srgb(raw.rgb_xyz_matrix[:3].astype(float))
    return _matrix_from_renderings(raw)


def _matrix_from_renderings(raw: RawPy) -> np.ndarray:
    """Recover the matrix from two renderings, with and without it. For a few cameras rawpy does not expose it."""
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
