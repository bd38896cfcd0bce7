"""Matching a video frame's colours to the cover's, and judging where the two show the same thing."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.imaging import blur, fit_within, luma, ramp, resize, size_of

FIT_SIDE = 160
FIELD_SIDE = 96
SLOPE_STIFFNESS = 0.03**2  # the variance of colours below which a local fit is a plain offset
SMOOTH_CELL, SMOOTH_STIFFNESS = 8, 0.015**2
# The cover is shut out where it differs from the frame by more than TOLERANCE + CONTRAST_SHARE × local contrast.
TOLERANCE = 0.07
CONTRAST_SHARE, UNGATED_CONTRAST_SHARE = 1.4, 0.6  # evidence finds misregistered edges better than this can
MASK_DILATION = 11
MAX_BLIND_CHANGE = 0.07  # of a colour map that no shared structure vouches for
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


def same_light(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray, colour_map: ColourMap) -> float:
    """From 0 to 1: how far a map from `calibrate` is a difference of two pipelines, and not of two lights.

    No map of colours explains a flash's fall-off, and on a blank surface nothing tells a flash from white balance.
    """
    size = fit_within(size_of(frame), FIT_SIDE)
    frame, cover, inside = resize(frame, size), resize(cover, size), resize(inside, size) > 0.99
    if not inside.any():
        return 0.0
    before, mapped, wanted = frame[inside], colour_map(frame)[inside], cover[inside]
    contrast = np.abs(wanted - np.median(wanted, axis=0)).mean()
    alike, errors = _correlation(frame, cover)[inside] > 0.7, np.abs(mapped - wanted).mean(axis=1)
    vouched = float(ramp(alike.mean(), 0.03, 0.1))
    explained = ramp(np.median(errors[alike] if vouched else errors) / (contrast + 0.02), 0.5, 0.25)
    slight = float(ramp(np.abs(mapped - before).max(), 2 * MAX_BLIND_CHANGE, MAX_BLIND_CHANGE))
    return float(explained * max(vouched, slight))


def likeness(frame: np.ndarray, cover: np.ndarray) -> float:
    """The correlation of two registered pictures' high-passed luma: near 1 for one scene, and for two blank ones."""
    first, second = _structure(frame), _structure(cover)
    return float((np.mean(first * second) + 1e-5) / (first.std() * second.std() + 1e-5))


def match_locally(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """What to add after the global map, for exposure drift and the cover's local tone mapping.

    It is a slowly varying affine function of the frame's own colours, so its edges are the frame's. Each scale reaches
    only as far as the two pictures are seen to share structure. `evidence` is from `same_surface`.
    """
    offset, prior = _cell_offsets(frame, cover, inside)
    size = size_of(offset)
    colours = resize(frame, size)
    # The outlines still agree in a blurred frame, and that is enough for the broad scales.
    outlines = resize(_correlation(frame, cover), size) * resize(inside, size)
    prior = prior * (0.1 + ramp(outlines, 0.3, 0.8))
    scales = (
        (None, 0.1, ramp(np.full(size, outlines.mean()), 0.05, 0.25)),
        (16, 0.05, ramp(blur(outlines, 16), 0.2, 0.5)),
        (6, 0.03, ramp(blur(outlines, 10), 0.3, 0.6)),
        (2.5, 0.03, ramp(blur(resize(evidence, size), 2.5), 0.2, 0.8)),
    )
    affine = np.zeros((*size, 4, 3), np.float32)
    for sigma, tolerance, reach in scales:
        error = offset - _apply_affine(affine, colours)
        weight = prior / (1 + np.square(error).sum(axis=-1) / tolerance**2) ** 2
        affine += reach[..., None, None] * _fit_affine(colours, error, weight, sigma, SLOPE_STIFFNESS)
    return _apply_affine(affine, frame)


def keep_smooth(frame: np.ndarray, plain: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """The colour-matched frame, with no more contrast than the `plain` one on smooth surfaces that lack the cover.

    A steep map brings out the codec's blotches and bands. A guided filter of the change takes them out again.
    """
    size = size_of(frame)
    cells = max(1, size[0] // SMOOTH_CELL), max(1, size[1] // SMOOTH_CELL)
    change = frame - plain
    affine = _fit_affine(resize(plain, cells), resize(change, cells), np.ones(cells), 2, SMOOTH_STIFFNESS)
    change -= _apply_affine(blur(affine.reshape(*cells, 12), 1.5).reshape(affine.shape), plain)
    plane = luma(plain)
    texture, misfit = (255 * np.sqrt(resize(x * x, cells)) for x in (plane - blur(plane, 2), change))
    share = ramp(texture, 4, 2) * ramp(misfit.max(axis=-1), 6, 3) * (1 - resize(trust, cells))
    return np.clip(frame - change * resize(blur(share, 0.8), size)[..., None], 0, 1)


def local_correction(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """`match_locally` for release 0.1.0's networks: a smooth offset that asks for no evidence."""
    offset, prior = _cell_offsets(frame, cover, inside)
    field = np.zeros_like(offset)
    for sigma, tolerance in ((24, 0.08), (8, 0.05), (3, 0.03)):
        error = offset - field
        weight = (prior / (1 + np.square(error).sum(axis=-1) / tolerance**2) ** 2).astype(np.float32)[..., None]
        field += blur(error * weight, sigma) / (blur(weight, sigma)[..., None] + 0.03)
    return resize(field, size_of(frame), cv2.INTER_CUBIC)


def trust_in_cover(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray, *, gated: bool = True) -> np.ndarray:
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
    share = CONTRAST_SHARE if gated else UNGATED_CONTRAST_SHARE
    allowed = TOLERANCE + share / 2 * cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, window)
    trust = np.clip(3 - 3 * mismatch / allowed, 0, 1) * inside
    # A mismatch on a blank background is no fault of registration, so its mask is dilated further.
    wide = np.ones((MASK_DILATION, MASK_DILATION), np.uint8)
    # The inside of a letter that both show is blank too, but its outline is near.
    blank = cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, wide) < 0.1 if gated else allowed < 1.25 * TOLERANCE
    dilated = cv2.dilate((((trust == 0) | whiter) & (inside > 0) & blank).astype(np.uint8), wide)
    return cv2.blur(cv2.erode(trust, window) * (1 - dilated), (3, 3))


def _cell_offsets(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of cover − frame in each cell, within FIELD_SIDE, and how much it says about colour."""
    size = fit_within(size_of(frame), FIELD_SIDE)
    difference = cover - frame
    offset = resize(difference, size)
    # A cell whose difference varies inside it holds motion or a watermark, and says nothing about colour.
    spread = np.maximum(resize(np.square(luma(difference)), size) - np.square(luma(offset)), 0)
    return offset, (resize(inside, size) > 0.99) / (1 + spread / 0.025**2) ** 2


def _fit_affine(
    colours: np.ndarray, wanted: np.ndarray, weight: np.ndarray, sigma: float | None, stiffness: float
) -> np.ndarray:
    """Ridge regression from colours to `wanted` in Gaussian windows, or else over all: (rows, columns, 4, 3)."""
    terms = np.dstack([colours - 0.5, np.ones(size_of(colours))])
    moments = terms[..., None] * np.dstack([terms, wanted])[..., None, :] * weight[..., None, None]
    moments = moments.reshape(*size_of(colours), 28)
    moments = blur(moments, sigma) if sigma else moments.mean(axis=(0, 1), keepdims=True)
    normal, right = np.split(moments.reshape(*size_of(moments), 4, 7), [4], axis=-1)
    # Where there is little weight, the offset is held near 0 as well.
    ridge = np.diag([stiffness] * 3 + [0]) * (normal[..., 3:, 3:] + 0.1) + np.diag([0, 0, 0, 0.003])
    return np.linalg.solve(normal + ridge, right).astype(np.float32)


def _apply_affine(affine: np.ndarray, picture: np.ndarray) -> np.ndarray:
    result = resize(affine[..., 3, :], size_of(picture))
    for channel, plane in enumerate(cv2.split(picture - 0.5)):
        cv2.accumulateProduct(resize(affine[..., channel, :], size_of(picture)), cv2.merge([plane] * 3), result)
    return result


def _correlation(frame: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """The local correlation of coarse structure, within FIT_SIDE. It is 0 where either picture is blank."""
    first, second = _structure(frame), _structure(cover)
    return blur(first * second, 3) / np.sqrt((blur(first * first, 3) + 2e-6) * (blur(second * second, 3) + 2e-6))


def _structure(picture: np.ndarray) -> np.ndarray:
    plane = luma(resize(picture, fit_within(size_of(picture), FIT_SIDE)))
    return plane - blur(plane, 2)


def _terms(colours: np.ndarray) -> np.ndarray:
    planes = np.ascontiguousarray(colours.T) - 0.5
    squares = planes * planes
    return np.concatenate([np.ones_like(planes[:1]), planes, squares, planes * planes[[1, 2, 0]], squares * planes]).T
