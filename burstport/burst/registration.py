"""Registration: each frame's optical flow from the base frame, and how well the two match."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.exposure import ExposureMatcher
from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.motion_fit import fit_motion
from burstport.burst.noise import Noise, estimate_noise
from burstport.burst.pyramid import Comparison, Level, grey_pyramid

MIN_SIDE = 8  # cells; less leaves too few blocks to fit motion to
_PEAK_EVIDENCE = 4.5  # standard deviations of chance correlation
_OTHER_EXPOSURE = 1.1


@dataclass(frozen=True)
class Registration:
    flow: Flow  # in cells
    brightness: float  # the factor that brings the frame to the base frame's exposure
    noise: Noise  # at that exposure
    sharpness: float  # energy of its fine detail over the base frame's
    likeness: float  # near 1 for the same scene or one without features, near 0 for another


class Registrar:
    """Registers frames to one base frame: a search for the shift, then Lucas-Kanade steps from coarse to fine."""

    def __init__(self, base: Frame, noise: Noise) -> None:
        self.base, self.noise, self.exposure = base, noise, ExposureMatcher(base)
        self.levels = self._levels(1.0)

    def register(self, frame: Frame) -> Registration:
        brightness = self.exposure.guess(frame)
        # The darker of the two is clipped where the brighter one is, so that they show the same things.
        levels = self._levels(brightness) if brightness < 1 / _OTHER_EXPOSURE else self.levels
        greys, coarsest = grey_pyramid(frame, 1 / brightness if brightness > _OTHER_EXPOSURE else 1), levels[0]
        flow = _search_shift(coarsest, greys[coarsest.pitch] * brightness)
        for level in levels:
            for step in range(_steps(level, first=level is coarsest)):
                seen = level.compare(greys[level.pitch], flow, brightness)
                flow = fit_motion(level, seen, local=level is not coarsest and (step > 0 or level.grey.size > 20_000))
                if level is coarsest and step % 3 == 0:
                    brightness = self.exposure.measure(frame, _in_cells(flow), brightness)
        brightness = self.exposure.measure(frame, _in_cells(flow), brightness)
        noise = self.noise if brightness == 1 else estimate_noise(frame).amplified(brightness)
        noisier = noise.variance(level.light) / self.noise.variance(level.light)
        return Registration(
            _in_cells(flow),
            brightness,
            noise,
            _sharpness(level, greys[level.pitch] * brightness, flow, noisier, seen.inside),
            _likeness(coarsest, coarsest.compare(greys[coarsest.pitch], flow, brightness), brightness),
        )

    def _levels(self, ceiling: float) -> list[Level]:
        return [Level(grey, pitch, self.noise) for pitch, grey in reversed(grey_pyramid(self.base, ceiling).items())]


def _in_cells(flow: Flow) -> Flow:
    return flow.rescaled(0.5, -0.25)


def _steps(level: Level, *, first: bool) -> int:
    return 6 if first else 3 if level.grey.size < 100_000 else 2 if level.grey.size < 700_000 else 1


def _contrast(level: Level, grey: np.ndarray) -> np.ndarray:
    """High-pass the picture and normalize its local contrast, so that one bright thing cannot dominate."""
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 2.5)
    floor = 4 * float(level.noise.mean()) + (0.01 * float(level.light.mean())) ** 2
    return detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 3) + floor)


def _search_shift(level: Level, grey: np.ndarray) -> Flow:
    """Find the best integer shift, of up to half the picture, by cross-correlation. Zero if no peak stands out."""
    inner = np.s_[2:-2, 2:-2]  # a gradient, mirrored at the border, looks like detail there
    base, other = _contrast(level, level.whole)[inner], _contrast(level, grey)[inner]
    down, across = base.shape[0] // 2, base.shape[1] // 2
    scores = cv2.matchTemplate(np.pad(other, ((down, down), (across, across))), base, cv2.TM_CCORR)
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    chance = 2 * np.sqrt(np.mean(base**2) * np.mean(other**2) * base.size)  # neighbours are alike, hence the 2
    if scores[y, x] <= _PEAK_EVIDENCE * chance:
        return Flow.constant()
    return Flow.constant(float(x - across) * level.pitch, float(y - down) * level.pitch)


def _sharpness(level: Level, grey: np.ndarray, flow: Flow, noisier: np.ndarray, inside: np.ndarray) -> float:
    """The frame's gradient energy over the base frame's: the median over the most detailed quarter of the blocks.

    It is near 1 where noise hides blur.
    """
    if not inside.any():
        return 0.0
    across, down = level.slopes_of(grey)
    # Interpolating would blur the frame by an amount that depends on its shift.
    other = level.means(level.warp(across * across + down * down, flow, cv2.INTER_NEAREST))
    base = level.structure[0] + level.structure[2] + (level.mean_slopes**2).sum(axis=0)
    other = np.maximum(other + (2 - noisier) * level.slope_noise, level.slope_noise)[inside]
    base = (base + level.slope_noise)[inside]
    return float(np.median((other / base)[base + other >= np.quantile(base + other, 0.75)]))


def _likeness(level: Level, seen: Comparison, brightness: float) -> float:
    """Correlation of the two frames' coarse detail, drawn towards 1 where neither has any."""
    if not seen.inside.any():
        return 0.0
    base, other = _contrast(level, level.grey), _contrast(level, seen.warped * np.float32(brightness))
    shared, energy = (level.means(part)[seen.inside].mean() for part in (base * other, (base**2 + other**2) / 2))
    return float(1 - (energy - shared) / max(energy, 0.35))
