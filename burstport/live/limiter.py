"""A limiter on local contrast: where the video is smooth, the photo stays smooth, whatever the weights.

Contrast is the RMS of a band, in levels, in a window around each cell. Lengths are in output pixels.
"""

from typing import NamedTuple

import cv2
import numpy as np

from burstport.imaging import Size, blur, luma, ramp, reduced, resize, size_of

CELL = 8
WINDOW = 5  # cells
SMOOTH, TEXTURED = 3.0, 4.0  # levels
FAINTEST = 0.3  # levels
FRAME_GAIN, PHOTO_GAIN = 1.06, 1.13  # over the video's contrast
UNLIMITED = 100.0  # levels
MAX_CUT = 4.0  # levels, so that a cut never softens a real edge beside a smooth surface
BAND_RESPONSE = 0.7  # about the share of a band that subtracting it once takes out
SHADING_SIGMA = 12
FRAME_PASSES = 3  # a cut that is narrower than its band takes out less than BAND_RESPONSE


class Band(NamedTuple):
    """A difference of Gaussians, taken on a picture that is reduced by `pitch`."""

    pitch: int
    fine: float
    coarse: float

    def of(self, picture: np.ndarray, size: Size) -> np.ndarray:
        """(rows, columns, channels) in levels, from RGB that shows `size` output pixels. The finest is of luma."""
        planes = luma(picture) if self is BANDS[0] else picture
        planes = 255 * resize(planes, reduced(size, self.pitch), cv2.INTER_CUBIC)
        fine, coarse = (blur(planes, np.sqrt((sigma / self.pitch) ** 2 - 1 / 16)) for sigma in self[1:])
        return np.atleast_3d(fine - coarse)


BANDS = (Band(2, 1, 4), Band(4, 4, 15), Band(16, 15, 60))


def contrast_limits(plain: np.ndarray, cover: np.ndarray, size: Size) -> np.ndarray:
    """(rows, columns, bands): the contrast that the video has, or that the registered cover is seen to share."""
    limits, vouching, cover_contrast, roughest = [], [], [], np.float32(0)
    for band in BANDS:
        own, other = band.of(plain, size), band.of(cover, size)
        powers = [_windowed(first * second, size) for first, second in ((own, own), (other, other), (own, other))]
        own_power, other_power, shared = (_box(power, 2 * WINDOW + 3) for power in powers)
        vouching.append(cv2.erode(ramp(shared / np.sqrt(own_power * other_power + 1e-4), 0.52, 0.6), _square(WINDOW)))
        cover_contrast.append(np.sqrt(powers[1]))
        roughest = np.maximum(roughest, contrast := np.sqrt(powers[0]))
        limits.append(np.maximum(contrast, FAINTEST) + UNLIMITED * ramp(roughest, SMOOTH, TEXTURED) ** 4)
    vouching[0] = np.maximum(*vouching[:2])  # the video may have lost all of a surface's finest band
    return np.maximum(np.dstack(limits), np.dstack(vouching) * np.dstack(cover_contrast))


def limit_frame(frame: np.ndarray, limits: np.ndarray, size: Size) -> np.ndarray:
    """The colour-matched frame, less what a steep colour map has added to each band."""
    for _ in range(FRAME_PASSES):
        frame = np.clip(frame - _excess(frame, limits, size), 0, 1)
    return frame


def _excess(frame: np.ndarray, limits: np.ndarray, size: Size) -> np.ndarray:
    cut = np.zeros_like(frame)
    for index, band in enumerate(BANDS):
        structure = band.of(frame, size)
        contrast = np.sqrt(_windowed(structure * structure, size))
        kept = _in_every_window(FRAME_GAIN * limits[..., index] / (contrast + 1e-3))
        share = resize((1 - kept) / (255 * BAND_RESPONSE), size_of(structure))[..., None]
        cut += np.atleast_3d(resize(structure.clip(-MAX_CUT, MAX_CUT) * share, size_of(frame)))
    return cut


def limit_change(frame: np.ndarray, change: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """As much of the network's `change` as a tile's `frame` can take within its `limits`. Both are (3, H, W)."""
    size = size_of(frame[0])
    own, added = (cv2.merge([resize(plane, reduced(size, 2)) for plane in planes]) for planes in (frame, change))
    # The coarsest band reaches past a tile's halo, so on a smooth surface none of it is let through.
    is_smooth = blur(ramp(limits[..., -1], 2 * TEXTURED, TEXTURED), 2)
    shading = blur(resize(added, size_of(limits)), SHADING_SIGMA / CELL) * is_smooth[..., None]
    added -= resize(shading, size_of(added))
    shares = [
        _largest_share(band.of(own, size), band.of(added, size), PHOTO_GAIN * limits[..., index], size)
        for index, band in enumerate(BANDS[:-1])
    ]
    share = resize(_in_every_window(np.minimum(*shares)), size)
    return np.stack([(x - resize(y, size)) * share for x, y in zip(change, cv2.split(shading), strict=True)])


def _largest_share(own: np.ndarray, added: np.ndarray, limit: np.ndarray, size: Size) -> np.ndarray:
    """For each window, the s at which the contrast of own + s·added reaches `limit`."""
    power, shared, added_power = (_windowed(product, size) for product in (own * own, own * added, added * added))
    room = np.maximum(limit * limit - power, 1e-3)
    return room / np.maximum(shared + np.sqrt(shared * shared + added_power * room), 1e-6)


def _windowed(product: np.ndarray, size: Size) -> np.ndarray:
    plane = product[..., 0] if product.shape[-1] == 1 else cv2.transform(product, np.full((1, 3), 1 / 3))
    return _box(resize(plane, reduced(size, CELL)), WINDOW)


def _box(plane: np.ndarray, side: int) -> np.ndarray:
    """Not `cv2.blur`, whose running sum can leave a power below zero."""
    taps = np.full(side, 1 / side, np.float32)
    return cv2.sepFilter2D(plane, -1, taps, taps)


def _in_every_window(share: np.ndarray) -> np.ndarray:
    """A smooth share, at most 1, that is about the least of those for the windows that hold or touch each cell."""
    return blur(cv2.erode(np.minimum(share, 1), _square(WINDOW + 2)), 0.7)


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
