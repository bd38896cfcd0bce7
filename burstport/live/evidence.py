"""How far the cover and the neighbours are shown to see what the frame sees. Two blank surfaces show nothing.

Pictures are float32 in [0, 1] at the video's size, registered onto the frame. Energies are in squared 8-bit levels.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from burstport.imaging import blur, luma, pixel_grid, ramp, reduced, resize, sample, size_of

CELL = 4  # video pixels along a side of the cells that statistics are gathered in
USUAL_CELLS = 360  # along the longer side
SHADING_SIGMAS = (1.5, 3.0, 6.0)  # in pairs of video pixels
SHADING_SHARE = 0.25  # of the frame's own structure in a band, which the cover may add to it

_NEXT_CELLS = np.ones((3, 3), np.uint8)


def same_surface(frame: np.ndarray, cover: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """For each cell, from 0 to 1: do the two luma planes have the same structure around it?"""
    cells = reduced(size_of(frame), CELL)
    own, other = (255 * (blur(plane, 0.8) - blur(plane, 3)) for plane in (frame, cover))
    own_energy, other_energy, shared = (
        blur(resize(product, cells), 1) for product in (own * own, other * other, own * other)
    )
    inside = resize(inside, cells)
    # Windows shrink with a picture that is smaller than a phone's video, where they would span whole objects.
    unit = min(1, max(cells) / USUAL_CELLS)
    correlation = shared / np.sqrt((own_energy + 0.05) * (other_energy + 0.05))
    correlation = blur(correlation * inside, max(2, 4 * unit))

    # Amid close agreement, a faint misfit is texture that the codec wiped out, and no sign of another surface.
    gain = np.clip(shared / (own_energy + 0.05), 0.7, 2)
    misfit = other_energy - 2 * gain * shared + gain * gain * own_energy
    allowed = 1.5 + 8 * ramp(correlation, 0.5, 0.8) + 0.6 * np.maximum(shared, 0)
    conflict = ramp(misfit / allowed, 0.6, 1.6) * inside
    agreement = ramp(correlation, 0.25, 0.55) * (1 - conflict) * inside
    barred = np.maximum(conflict, 1 - inside)
    trust = agreement * (1 - np.minimum(2 * blur(barred, max(0.6, 1.5 * unit)), 1))

    # Islands of agreement among conflicts are chance, or would make a patchwork of sharp and soft.
    for sigma, most in ((6 * unit, 0.65), (24 * unit, 0.5)):
        against = _wide_blur(conflict, sigma)
        trust *= ramp(against / (against + _wide_blur(agreement, sigma) + 1e-3), most, most - 0.3)
    trust *= ramp(_wide_blur(trust, 10 * unit), 0.08, 0.25)
    trust *= ramp(trust.sum() / (trust.sum() + conflict.sum() + 1e-3), 0.1, 0.25)
    return np.minimum(trust, blur(trust, 2.5 * unit))  # it fades inwards, so that no edge shows


def foreign_shading(frame: np.ndarray, cover: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """The part of RGB cover − frame that is coarser than detail and that the frame lacks, at half the video's size."""
    size = reduced(size_of(frame), 2)
    weight, plane = resize(trust, size) + 1e-3, luma(resize(frame, size))
    weighted = (resize(cover, size) - resize(frame, size)) * weight[..., None]
    offsets = [blur(weighted, sigma) / blur(weight, sigma)[..., None] for sigma in SHADING_SIGMAS]
    planes = [blur(plane, sigma) for sigma in SHADING_SIGMAS]
    shading = offsets[0]
    for index, sigma in enumerate(SHADING_SIGMAS[:-1]):
        band, own = offsets[index] - offsets[index + 1], planes[index] - planes[index + 1]
        energy = blur(cv2.transform(band * band, np.full((1, 3), 1 / 3)), sigma)
        share = np.minimum(SHADING_SHARE * np.sqrt(blur(own * own, sigma) / (energy + 1e-10)), 1)
        shading = shading - share[..., None] * band
    return shading


def round_trip(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """From 0 to 1: does the flow land in the other picture, and the flow back lead to where it started?"""
    height, width = size_of(forward)
    landing = pixel_grid((height, width)) + forward
    inside = cv2.inRange(landing, np.array([-0.5, -0.5]), np.array([width - 0.5, height - 0.5])) > 0
    return ramp(cv2.magnitude(*cv2.split(forward + sample(backward, landing))), 2, 0.7) * inside


def neighbour_gates(
    frame: np.ndarray, neighbours: Iterable[np.ndarray], round_trips: Iterable[np.ndarray]
) -> list[np.ndarray]:
    """For each registered luma plane, (rows, columns, 2) cells: its offset from the frame, and its weight.

    The offset takes out flicker and shading. The weights make up for the neighbours that are shut out, so that the
    mean over all slots stays a weighted mean.
    """
    cells = reduced(size_of(frame), CELL)
    energy = blur(resize(np.square(255 * (frame - blur(frame, 2))), cells), 1)
    # Faint structure may be noise, which a neighbour does not share. Strong structure it has to share.
    allowed = 1 + 4 * np.minimum(energy, 6) + 0.3 * energy
    offsets, weights = [], []
    for neighbour, consistent in zip(neighbours, round_trips, strict=True):
        difference = neighbour - frame
        offset, square = (blur(resize(each, cells), 1) for each in (difference, difference * difference))
        agreement = ramp(255**2 * (square - offset * offset) / allowed, 1.6, 0.5) * resize(consistent, cells)
        offsets.append(offset)
        weights.append(blur(cv2.erode(agreement, _NEXT_CELLS), 1))
    scale = 9 / (1 + np.maximum(np.sum(weights, axis=0), 2))
    return [cv2.merge([offset, weight * scale]) for offset, weight in zip(offsets, weights, strict=True)]


def _wide_blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    if sigma < 4:
        return blur(plane, sigma)
    return resize(blur(resize(plane, reduced(size_of(plane), 3)), sigma / 3), size_of(plane))
