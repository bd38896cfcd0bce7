"""Resampling and simple image operations, with pixel centres aligned as in `cv2.resize` throughout."""

import cv2
import numpy as np

Size = tuple[int, int]  # height, width
OUTLINE_SIDE = 96
_BAYER_MATRIX = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.float32)


def size_of(image: np.ndarray) -> Size:
    return image.shape[0], image.shape[1]


def resize(image: np.ndarray, size: Size, enlarging: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Area-average when shrinking, interpolate otherwise."""
    shrinking = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinking else enlarging)


def fit_within(size: Size, side: int) -> Size:
    """`size`, reduced so that neither side exceeds `side`."""
    factor = min(1.0, side / max(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def reduced(size: Size, factor: int) -> Size:
    return max(1, size[0] // factor), max(1, size[1] // factor)


def grid(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(len(rows), len(columns), 2) float32 positions, x first."""
    positions = np.empty((len(rows), len(columns), 2), np.float32)
    positions[..., 0], positions[..., 1] = columns, rows[:, None]
    return positions


def pixel_grid(size: Size) -> np.ndarray:
    return grid(np.arange(size[0]), np.arange(size[1]))


def sample(image: np.ndarray, positions: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Read `image` at `positions`, repeating its edge."""
    return cv2.remap(image, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


def resize_flow(flow: np.ndarray, size: Size) -> np.ndarray:
    """The same motion on another pixel grid, in that grid's pixels."""
    return scale_xy(resize(flow, size), size[1] / flow.shape[1], size[0] / flow.shape[0])


def scale_xy(vectors: np.ndarray, x: float, y: float) -> np.ndarray:
    return cv2.transform(vectors, np.diag([x, y]))


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def ramp(value: np.ndarray | float, zero: float, one: float) -> np.ndarray:
    """A smooth step that is 0 at `zero` and 1 at `one`, whichever is larger."""
    share = np.clip((value - zero) / (one - zero), 0, 1)
    return share * share * (3 - 2 * share)


def luma(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def outline(picture: np.ndarray) -> np.ndarray:
    """A small square of an RGB picture's coarse structure, at unit contrast, for comparing pictures of any tone."""
    plane = luma(resize(picture, (OUTLINE_SIDE, OUTLINE_SIDE))).astype(np.float32)
    plane -= blur(plane, 4)
    return plane / (plane.std() + 1)


def to_bytes(image: np.ndarray) -> np.ndarray:
    """uint8 from either uint8 or floats in [0, 1]."""
    return image if image.dtype == np.uint8 else np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def ordered_dither(rows: range, columns: range) -> np.ndarray:
    """What to add to those pixels of a picture in [0, 1] before `to_bytes`, so that each 4×4 square keeps its mean."""
    offsets = (_BAYER_MATRIX - 7.5) / (16 * 255)
    return offsets[:, np.mod(columns, 4)][np.mod(rows, 4)]


def to_unit(image: np.ndarray) -> np.ndarray:
    """float32 in [0, 1] from uint8 or uint16."""
    return np.multiply(image, np.float32(1 / (65535 if image.dtype == np.uint16 else 255)), dtype=np.float32)


def from_unit(image: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Clip floats to [0, 1], and for an integer `dtype`, spread them over its range."""
    clipped = np.clip(image, 0, 1)
    return (clipped if dtype.kind == "f" else np.rint(clipped * np.iinfo(dtype).max)).astype(dtype)


def srgb_to_linear(image: np.ndarray) -> np.ndarray:
    return np.where(image > 0.04045, ((image + 0.055) / 1.055) ** 2.4, image / 12.92)


def linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    """The sRGB curve, continued past white and with slope 1 below black, so that no error is clipped away."""
    curve = 1.055 * np.maximum(linear, 0.0031308) ** np.float32(1 / 2.4) - 0.055
    return np.where(linear > 0.0031308, curve, np.maximum(12.92 * linear, linear))
