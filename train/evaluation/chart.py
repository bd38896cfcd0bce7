"""The resolution-chart test: MTF50 of slanted edges, in cycles per output pixel."""

from statistics import fmean

import numpy as np

from burstport.burst.simulate import simulate_burst
from burstport.metrics import mtf50

from ...runtime.engine import Engine
from ...runtime.raw_pipeline import raw_description
from .raw import raw_methods
from .scoreboard import Options

SIDE, SLANT = 384, np.radians(5)
DARK, LIGHT = 0.42, 0.72  # sRGB; about 4 to 1 in linear light, as ISO 12233 asks
_MIDDLE, _NEAR, _FAR = np.s_[144:240], np.s_[64:128], np.s_[256:320]
EDGES = ((_MIDDLE, _NEAR), (_MIDDLE, _FAR), (_NEAR, _MIDDLE), (_FAR, _MIDDLE))


def draw_chart() -> np.ndarray:
    """(SIDE, SIDE, 3) sRGB: a dark, tilted square, with small tiles in the corners for registration to hold."""
    axis = np.arange(SIDE) - (SIDE - 1) / 2
    turned = (axis + 1j * axis[:, None]) * np.exp(1j * SLANT)
    outside = np.clip(np.maximum(abs(turned.real), abs(turned.imag)) - SIDE / 4 + 0.5, 0, 1)
    tiles = np.random.default_rng(0).random((SIDE // 16, SIDE // 16)).repeat(16, 0).repeat(16, 1)
    corners = np.minimum(abs(axis), abs(axis[:, None])) > 112
    grey = DARK + (LIGHT - DARK) * np.where(corners, tiles, outside)
    return np.repeat(grey[..., None], 3, axis=2).astype(np.float32)


def chart_mtf50(plane: np.ndarray) -> float:
    """The mean over the square's four edges, in one (SIDE, SIDE) plane."""
    return fmean(mtf50(plane[edge]) for edge in EDGES)


def score_chart(engine: Engine, options: Options) -> dict[str, float]:
    """Of green, in a simulated hand-held burst of the chart, at the benchmark's noise."""
    description = raw_description(engine)
    burst = simulate_burst(draw_chart(), frames=description.frames, scale=description.scale, seed=options.seed)
    results = {name: method(burst.frames) for name, method in raw_methods(engine).items()} | {"truth": burst.truth}
    return {name: chart_mtf50(result[1]) for name, result in results.items()}
