"""How each frame lies on the base frame, and whether it is the same picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.motion_fit import fit_motion
from burstport.burst.noise import Noise
from burstport.burst.pyramid import Comparison, Level, grey_pyramid

SMALLEST_SIDE = 8  # cells; less leaves too few blocks to fit motion to
_PEAK_EVIDENCE = 4.5  # standard deviations of chance correlation
_SAME_BRIGHTNESS = 0.01


@dataclass(frozen=True)
class Registration:
    flow: Flow  # in cells
    brightness: float  # the factor that brings the frame to the base frame's exposure
    sharpness: float  # energy of its fine detail over the base frame's
    likeness: float  # near 1 for the same scene or one without features, near 0 for another


class Registrar:
    """Registers frames to one base frame: a search for the shift, then Lucas-Kanade steps from coarse to fine."""

    def __init__(self, base: Frame, noise: Noise) -> None:
        self.levels = [Level(grey, pitch, noise) for pitch, grey in reversed(grey_pyramid(base).items())]

    def register(self, frame: Frame) -> Registration:
        greys, coarsest = grey_pyramid(frame), self.levels[0]
        brightness = _ratio(coarsest.whole.mean(), greys[coarsest.pitch].mean())
        flow = _search_shift(coarsest, greys[coarsest.pitch] * np.float32(brightness))
        for level in self.levels:
            for step in range(_steps(level, first=level is coarsest)):
                seen = level.compare(greys[level.pitch], flow, brightness)
                brightness = _brightness(level, seen, brightness)
                flow = fit_motion(level, seen, local=level is not coarsest and (step > 0 or level.grey.size > 20_000))
        return Registration(
            flow.rescaled(0.5, -0.25),
            brightness if abs(brightness - 1) > _SAME_BRIGHTNESS else 1.0,
            _sharpness(level, seen, brightness),
            _likeness(coarsest, coarsest.compare(greys[coarsest.pitch], flow, brightness), brightness),
        )


def _steps(level: Level, *, first: bool) -> int:
    return 6 if first else 3 if level.grey.size < 100_000 else 2 if level.grey.size < 700_000 else 1


def _ratio(base: float, other: float) -> float:
    return float(base / other) if min(base, other) > 1e-5 else 1.0


def _contrast(level: Level, grey: np.ndarray) -> np.ndarray:
    """Detail over its local strength, so that one bright thing cannot outvote the rest of the picture."""
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 2.5)
    floor = 4 * float(level.noise.mean()) + (0.01 * float(level.light.mean())) ** 2
    return detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 3) + floor)


def _search_shift(level: Level, grey: np.ndarray) -> Flow:
    """The best whole shift of up to half the picture, or none if no shift stands out."""
    inner = np.s_[2:-2, 2:-2]  # a gradient, mirrored at the border, looks like detail there
    base, other = _contrast(level, level.whole)[inner], _contrast(level, grey)[inner]
    down, across = base.shape[0] // 2, base.shape[1] // 2
    scores = cv2.matchTemplate(np.pad(other, ((down, down), (across, across))), base, cv2.TM_CCORR)
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    chance = 2 * np.sqrt(np.mean(base**2) * np.mean(other**2) * base.size)  # neighbours are alike, hence the 2
    if scores[y, x] <= _PEAK_EVIDENCE * chance:
        return Flow.constant()
    return Flow.constant(float(x - across) * level.pitch, float(y - down) * level.pitch)


def _brightness(level: Level, seen: Comparison, previous: float) -> float:
    """The median ratio of the brighter blocks that neither frame clips."""
    usable = seen.inside & (np.maximum(level.light, seen.light) < 0.6) & (np.minimum(level.light, seen.light) > 1e-5)
    if usable.sum() < 4:
        return previous
    base, other = level.light[usable], seen.light[usable]
    both = base + previous * other
    return float(np.median((base / other)[both >= np.median(both)]))


def _sharpness(level: Level, seen: Comparison, brightness: float) -> float:
    """The median ratio of gradient energy, over the blocks with most of it in either frame."""
    base, other = (
        level.means(cv2.magnitude(*(cv2.Sobel(grey, -1, x, 1 - x, ksize=1) for x in (0, 1))))[seen.inside] + 1e-9
        for grey in (level.grey, seen.warped)
    )
    if not len(base):
        return 0.0
    both = base + brightness * other
    return float(np.median((brightness * other / base)[both >= np.quantile(both, 0.75)])) ** 2


def _likeness(level: Level, seen: Comparison, brightness: float) -> float:
    """Correlation of the two frames' coarse detail, drawn towards 1 where neither has any."""
    if not seen.inside.any():
        return 0.0
    base, other = _contrast(level, level.grey), _contrast(level, seen.warped * np.float32(brightness))
    shared, energy = (level.means(part)[seen.inside].mean() for part in (base * other, (base**2 + other**2) / 2))
    return float(1 - (energy - shared) / max(energy, 0.35))
