"""How much brighter or darker a frame is than the base frame, from the pictures: EXIF misses flicker, and rounds."""

import cv2
import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.frame import Frame

_SAMPLES = 10_000  # cells
_REGIONS = (5, 5)
_QUANTILES = np.linspace(0.02, 0.98, 25)
_UNCLIPPED = 0.9
_MIN_CHANGE = 0.01


class ExposureMatcher:
    """Finds the factor that brings a frame to the base frame's exposure."""

    def __init__(self, base: Frame) -> None:
        self.rows, self.columns = base.grid(_SAMPLES)
        self.cells = base.sample(_SAMPLES)
        self.shading = base.shading
        self.quantiles = np.quantile(self.cells, _QUANTILES)

    def guess(self, frame: Frame) -> float:
        """Estimate the factor from the two histograms, before registration."""
        pairs = np.stack([self.quantiles, np.quantile(frame.sample(_SAMPLES), _QUANTILES)])
        base, other = pairs[:, (pairs.min(axis=0) > 0) & (pairs.max(axis=0) < _UNCLIPPED)].sum(axis=1)
        return float(base / other) if other else 1.0

    def measure(self, frame: Frame, flow: Flow, guess: float) -> float:
        """Measure the factor on registered samples. It is exactly 1 unless the exposures clearly differ.

        It is a median over regions, so that something that moves does not count.
        """
        x, y = np.rint(flow.at(self.rows, self.columns))
        x, y = x + self.columns, y + self.rows[:, None]
        cells, inside = frame.fetch(x, y)
        # Choosing by the two frames' mean favours neither one's noise.
        usable = inside[..., None] & (self.cells + guess * cells < 2 * _UNCLIPPED * min(guess, 1))
        if self.shading:
            cells *= frame.shading_gains(x, y, self.shading) / self.shading.at(*np.meshgrid(self.columns, self.rows))
        sums = np.stack(
            [
                cv2.resize(part * usable, _REGIONS, interpolation=cv2.INTER_AREA).sum(axis=2)
                for part in (self.cells, cells)
            ]
        )
        base, other = sums[:, sums.min(axis=0) > 0]
        if not len(base):
            return guess
        changes = np.log(base / other)
        change = np.median(changes)
        doubt = 2 * np.median(np.abs(changes - change)) / np.sqrt(len(changes))  # the median's standard error
        return float(np.exp(change)) if abs(change) > max(_MIN_CHANGE, 4 * doubt) else 1.0
