"""Faults that a mean PSNR hides: a grid at the Bayer period along soft edges, and halos beside lamps at night.

Both are in 8-bit levels after white balance and a gamma of 2.2, and lower is better.
"""

import cv2
import numpy as np

from burstport.burst.simulate import SimulatedBurst, simulate_burst
from burstport.scenes import Scene

from ...runtime.engine import Engine
from ...runtime.raw_pipeline import raw_description
from .protocols import BORDER
from .raw import DAYLIGHT_SHOT, raw_methods
from .scoreboard import Options

SIDE = 192  # sensor pixels
NIGHT_STOPS, NIGHT_SHOT = 5.5, 2e-4
HALO_REACH = 5  # sensor pixels from a lamp


def score_grid(engine: Engine, options: Options) -> dict[str, float]:
    """By method, on a daylight burst of clean patches that are one sensor pixel out of focus."""
    scale = raw_description(engine).scale
    burst = _capture(engine, draw_patches(SIDE * scale), options, shot=DAYLIGHT_SHOT, defocus=1.0)
    return {name: grid_level(error, scale) for name, error in _errors(engine, burst).items()}


def score_lamp_halo(engine: Engine, options: Options) -> dict[str, float]:
    """By method: the RMS error around lamps that are five stops above a night scene."""
    scale = raw_description(engine).scale
    picture = Scene(options.seed).draw(SIDE * scale, SIDE * scale)
    burst = _capture(engine, picture, options, shot=NIGHT_SHOT, stops_under=NIGHT_STOPS, lamps=True, defocus=0.6)
    lit = burst.truth[1] > 2 * 2**-NIGHT_STOPS
    beside = cv2.dilate(lit.astype(np.uint8), np.ones((2 * HALO_REACH * scale + 1,) * 2, np.uint8)).astype(bool) & ~lit
    return {name: float(np.sqrt(np.mean(error[beside] ** 2))) for name, error in _errors(engine, burst).items()}


def grid_level(error: np.ndarray, scale: int) -> float:
    """The 99th percentile of what an (H, W, 3) error holds beyond its own mean over one Bayer cell."""
    fine = error - cv2.blur(error, (2 * scale, 2 * scale))
    return float(np.percentile(abs(fine[BORDER:-BORDER, BORDER:-BORDER]), 99))


def draw_patches(side: int) -> np.ndarray:
    """(side, side, 3) sRGB: sixteen light, slightly turned squares on a dark ground."""
    axis = (np.arange(side) + 0.5) / side - 0.5
    turned = 4 * (axis + 1j * axis[:, None]) * np.exp(0.06j)
    rows, columns = (np.floor(part).astype(int) % 4 for part in (turned.imag, turned.real))
    from_middle = np.maximum(abs(turned.real % 1 - 0.5), abs(turned.imag % 1 - 0.5))
    coverage = np.clip((0.38 - from_middle) * side / 4 + 0.5, 0, 1)[..., None]
    colours = np.random.default_rng(0).uniform(0.65, 0.97, (4, 4, 3))
    return (0.12 + coverage * (colours[rows, columns] - 0.12)).astype(np.float32)


def _capture(engine: Engine, picture: np.ndarray, options: Options, **conditions: float) -> SimulatedBurst:
    description = raw_description(engine)
    camera = {"frames": description.frames, "scale": description.scale, "seed": options.seed, "whole_area": True}
    return simulate_burst(picture, **camera, **conditions)  # type: ignore[arg-type]


def _errors(engine: Engine, burst: SimulatedBurst) -> dict[str, np.ndarray]:
    def levels(linear: np.ndarray) -> np.ndarray:
        return 255 * (linear.transpose(1, 2, 0) * burst.colour.white_balance).clip(0, 1) ** (1 / 2.2)

    return {name: levels(method(burst.frames)) - levels(burst.truth) for name, method in raw_methods(engine).items()}
