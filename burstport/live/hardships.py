"""What real Live Photos have and a steady simulated clip lacks."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.imaging import Size, blur, pixel_grid, ramp, resize, size_of


@dataclass(frozen=True)
class Hardships:
    """The default is none of them."""

    lens: float = 0.0  # σ in the cover's pixels of a blur that the truth has too: a phone's photo is soft at 100%
    bokeh: float = 0.0  # the most that a layer is out of focus besides, which is no fault to mend either
    defocus: float = 0.0  # of the video alone, as a σ in its own pixels
    smear: float = 0.0  # the typical length of a frame's motion blur, in video pixels
    steadiness: float = 1.0  # multiplies the target's, since users choose a sharp frame
    pace: float = 1.0  # multiplies all motion between frames, as a low frame rate or a quick hand does
    flicker: float = 0.0  # of the exposure, from frame to frame
    clumping: float = 0.0  # σ in video pixels of the noise, which demosaicking spreads and colours
    persistence: float = 0.0  # the share of the noise's variance that temporal denoising carries from frame to frame
    starving: int = 0  # added to the codec's rate factor
    parallax: float = 1.0  # multiplies the background's
    pan: float = 0.0  # from the frame to the cover, as a share of the picture
    shadows: float = 0.0  # the depth of those that fall on the cover alone
    flash: float = 0.0  # its strength on the cover, against the ambient light
    cover_smear: float = 0.0  # in the cover's pixels
    wall: float = 0.0  # roughly the share of the background that is smooth
    skin: float = 0.0  # the chance that a moving thing is smooth


def draw_hardships(rng: np.random.Generator) -> Hardships:
    def sometimes(chance: float, low: float, high: float) -> float:
        return rng.uniform(low, high) * (rng.random() < chance)

    return Hardships(
        lens=sometimes(0.88, 0.5, 1.7),
        bokeh=sometimes(0.6, 1, 5),
        defocus=sometimes(0.6, 0.2, 0.7),
        smear=sometimes(0.5, 0.5, 4) + sometimes(0.05, 3, 12),
        steadiness=rng.choice([0.2, 0.5, 1]),
        pace=1 + sometimes(0.5, 0, 3),
        flicker=sometimes(0.4, 0, 0.03),
        clumping=sometimes(0.8, 0.3, 1),
        persistence=sometimes(0.6, 0.3, 0.95),
        starving=int(sometimes(0.3, 1, 6)),
        parallax=1 + sometimes(0.3, 1, 8),
        pan=sometimes(0.08, 0.3, 0.9),
        shadows=sometimes(0.3, 0.02, 0.3),
        flash=sometimes(0.05, 0.3, 2),
        cover_smear=sometimes(0.1, 2, 12),
        wall=sometimes(0.45, 0.2, 0.8),
        skin=0.35,
    )


def smooth_noise(size: Size, cell: float, channels: int, rng: np.random.Generator) -> np.ndarray:
    """Smooth unit noise, (height, width, channels)."""
    coarse = rng.standard_normal((int(size[0] / cell) + 2, int(size[1] / cell) + 2, channels), np.float32)
    return resize(coarse, size, cv2.INTER_CUBIC).reshape(*size, channels)


def smooth_surface(size: Size, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paint or skin: soft shading, faint pores, and a few marks that would be blemishes anywhere else."""
    shading = sum(smooth_noise(size, cell, 1, rng) * rng.uniform(0, cell / 2500) for cell in (40, 120, 400))
    pores = smooth_noise(size, rng.uniform(1.5, 5), 1, rng) * rng.uniform(0, 0.015)
    marks = np.zeros(size, np.float32)
    for _ in range(rng.poisson(size[0] * size[1] / 40_000)):
        start = rng.uniform(0, 1, 2) * size[::-1]
        ends = (point.astype(int).tolist() for point in (start, start + rng.normal(0, rng.choice([1, 25]), 2)))
        cv2.line(marks, next(ends), next(ends), [rng.uniform(0.03, 0.4)], int(rng.integers(1, 7)))
    gain = np.exp(shading + pores - blur(marks, rng.uniform(0.8, 2.5))[..., None])
    return np.clip(colour * gain, 0, 1).astype(np.float32)


def with_wall(photo: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """The photo, with a smooth surface over about `share` of it."""
    size = size_of(photo)
    field = smooth_noise(size, max(size) / 1.5, 1, rng)
    depth = (np.quantile(field[::8, ::8], share) - field) * max(size) / 2  # about the pixels from its outline
    colour = rng.uniform(0.08, 0.9) * np.exp(rng.normal(0, 0.1, 3))
    return photo + ramp(depth, 0, rng.uniform(2, 6)).astype(np.float32) * (smooth_surface(size, colour, rng) - photo)


def skin_tone(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.25, 0.9) * np.array([1, 0.78, 0.66]) ** rng.uniform(0.6, 1.6)


def smeared(picture: np.ndarray, length: float, angle: float) -> np.ndarray:
    """Motion blur along a line that is centred on each pixel."""
    radius = int(length / 2) + 1
    x, y = cv2.split(pixel_grid((2 * radius + 1,) * 2) - radius)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    kernel = np.clip(max(length, 1) / 2 + 0.5 - np.abs(along), 0, 1) * np.clip(1 - np.abs(across), 0, 1)
    return picture if length < 1 else cv2.filter2D(picture, -1, kernel / kernel.sum())


def relit(cover: np.ndarray, hardships: Hardships, rng: np.random.Generator) -> np.ndarray:
    """The cover under shadows that have moved, and under a flash."""
    size = size_of(cover)
    if hardships.shadows:
        shade = ramp(smooth_noise(size, rng.uniform(40, 300), 1, rng), 0, rng.uniform(0.2, 2))
        cover = cover * (1 - hardships.shadows * shade)
    if hardships.flash:
        distance = cv2.magnitude(*cv2.split(pixel_grid(size) - np.float32(rng.uniform(0.2, 0.8, 2) * size[::-1])))
        beam = np.exp(-np.square(distance / (max(size) * rng.uniform(0.15, 0.6))))[..., None]
        cover = cover * (1 + hardships.flash * beam * np.array([0.8, 1, 1.25])) ** (1 / 2.2)
    return cover.astype(np.float32)
