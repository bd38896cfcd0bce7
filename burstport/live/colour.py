"""Matching a video frame's colours to the cover's, and judging where the two show the same thing."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.imaging import blur, fit_within, luma, resize, size_of

FIT_SIDE = 160
FIELD_SIDE = 96
# The cover is shut out where it differs from the frame by more than TOLERANCE + CONTRAST_SHARE × local contrast.
TOLERANCE = 0.07
CONTRAST_SHARE = 0.6
MASK_DILATION = 11
WHITE, WHITER = 0.98, 0.02

_TERMS = 13
_CHUNK = 1 << 14


@dataclass(frozen=True)
class ColourMap:
    """rgb + terms(rgb) @ weights, where the terms are 1, r, g, b, their squares, their products and their cubes."""

    weights: np.ndarray  # (13, 3)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Map float32 RGB in [0, 1], of any shape that ends in 3."""
        colours = image.reshape(-1, 3)
        mapped = np.empty_like(colours)
        for start in range(0, len(colours), _CHUNK):
            part = colours[start : start + _CHUNK]
            mapped[start : start + _CHUNK] = part + _terms(part) @ self.weights
        return np.clip(mapped, 0, 1, out=mapped).reshape(image.shape)

    def tone_curve(self) -> np.ndarray:
        """What the map does to the luma of each of the 256 greys."""
        return luma(self(np.repeat(np.linspace(0, 1, 256, dtype=np.float32), 3).reshape(1, 256, 3)))[0]


def fit_colour_map(colours: np.ndarray, wanted: np.ndarray, weight: np.ndarray, stiffness: float) -> ColourMap:
    """Weighted least squares over (N, 3) colours. `stiffness` holds the map near the identity where N says little."""
    terms = _terms(colours).astype(np.float64)
    weighted = terms.T * (weight / max(weight.sum(), 1e-9))
    # The prior is spread over the whole cube, so colours that the pair never shows stay as they are.
    cube = _terms(np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 3), axis=-1).reshape(-1, 3))
    normal = weighted @ terms + stiffness * cube.T @ cube / len(cube)
    return ColourMap(np.linalg.solve(normal, weighted @ (wanted - colours)).astype(np.float32))


def calibrate(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray) -> ColourMap:
    """Fit a map from a frame to the cover registered onto it, ignoring whatever moved. `inside` masks the overlap."""
    size = fit_within(size_of(frame), FIT_SIDE)
    frame, cover = resize(frame, size), resize(cover, size)
    # Pixels count if their surroundings have the same structure, which holds whatever the tone curves are.
    first, second = _structure(frame), _structure(cover)
    alike = (2 * blur(first * second, 3) + 2e-5) / (blur(first * first + second * second, 3) + 2e-5)
    prior = (np.clip(alike, 0, 1) ** 2 * (resize(inside, size) > 0.99)).ravel()
    colours, wanted = frame.reshape(-1, 3), cover.reshape(-1, 3)
    colour_map = ColourMap(np.zeros((_TERMS, 3), np.float32))
    if prior.mean() < 0.02:
        return colour_map
    for stiffness in (1e-1, 1e-2, 1e-3, 3e-4, 3e-4):
        error = np.linalg.norm(colour_map(colours) - wanted, axis=1)
        typical = np.median(error[prior > 0.5 * prior.max()]) + 2e-3
        colour_map = fit_colour_map(colours, wanted, prior / (1 + (error / (2 * typical)) ** 2) ** 2, stiffness)
    return colour_map


def likeness(frame: np.ndarray, cover: np.ndarray) -> float:
    """The correlation of two registered pictures' high-passed luma: near 1 for one scene, and for two blank ones."""
    first, second = _structure(frame), _structure(cover)
    return float((np.mean(first * second) + 1e-5) / (first.std() * second.std() + 1e-5))


def local_correction(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The smooth offset that is left after the global map: exposure drift and the cover's local tone mapping."""
    size = fit_within(size_of(frame), FIELD_SIDE)
    difference = cover - frame
    offset = resize(difference, size)
    # A cell whose difference varies inside it holds motion or a watermark, and says nothing about colour.
    spread = np.maximum(resize(np.square(luma(difference)), size) - np.square(luma(offset)), 0)
    prior = (resize(inside, size) > 0.99) / (1 + spread / 0.025**2) ** 2
    field = np.zeros_like(offset)
    for sigma, tolerance in ((24, 0.08), (8, 0.05), (3, 0.03)):
        error = offset - field
        weight = (prior / (1 + np.square(error).sum(axis=-1) / tolerance**2) ** 2).astype(np.float32)[..., None]
        field += blur(error * weight, sigma) / (blur(weight, sigma)[..., None] + 0.03)
    return resize(field, size_of(frame), cv2.INTER_CUBIC)


def trust_in_cover(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """1 where the registered cover may lend detail, 0 where it plainly shows something else."""
    difference = cover - frame
    # The unblurred term catches hairlines, such as a watermark's outline.
    mismatch = 0.6 * np.abs(luma(difference))
    # White writing on a bright sky is faint, but it is white where the frame is not.
    whiter = (luma(cover) > WHITE) & (luma(difference) > WHITER)
    for channel in range(3):
        np.maximum(mismatch, np.abs(blur(difference[..., channel], 1.0)), out=mismatch)
    del difference
    plane, window = blur(luma(frame), 1.0), np.ones((5, 5), np.uint8)
    allowed = TOLERANCE + CONTRAST_SHARE / 2 * cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, window)
    trust = np.clip(3 - 3 * mismatch / allowed, 0, 1) * inside
    # A mismatch on a blank background is no fault of registration, so its mask is dilated further.
    foreign = ((trust == 0) | whiter) & (inside > 0) & (allowed < 1.25 * TOLERANCE)
    dilated = cv2.dilate(foreign.astype(np.uint8), np.ones((MASK_DILATION, MASK_DILATION), np.uint8))
    return cv2.blur(cv2.erode(trust, window) * (1 - dilated), (3, 3))


def _structure(picture: np.ndarray) -> np.ndarray:
    plane = luma(resize(picture, fit_within(size_of(picture), FIT_SIDE)))
    return plane - blur(plane, 2)


def _terms(colours: np.ndarray) -> np.ndarray:
    planes = np.ascontiguousarray(colours.T) - 0.5
    squares = planes * planes
    return np.concatenate([np.ones_like(planes[:1]), planes, squares, planes * planes[[1, 2, 0]], squares * planes]).T
