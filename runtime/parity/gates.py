"""Whether an export's output is the same picture as PyTorch's."""

import math

import cv2
import numpy as np

from burstport.description import OutputKind

from ..results import Gate

REGION = 16  # side in pixels of the squares, of which the worst is reported
IDENTICAL = 200.0  # decibels, in place of infinity
LEVELS = 255  # colour cast and banding are in the levels of an 8-bit picture
SHADOWS = 0.25  # the darkest share of a picture
NARROWEST_BAND, WIDEST_BAND = 5, 33  # pixels: finer error is grain, and wider error is a change of brightness


_ROUNDED_WEIGHTS = Gate(44, 40, 29, shadow_cast=1, banding=3, relative_error=0.04, differing_indices=0.1)
GATES = {
    "fp32": Gate(80, 80, 70, shadow_cast=0.02, banding=0.05, relative_error=1e-4, differing_indices=0.02),
    "fp16": Gate(54, 50, 40, shadow_cast=0.5, banding=1, relative_error=0.01, differing_indices=0.1),
    "int8-weights": _ROUNDED_WEIGHTS,
    "palettized": _ROUNDED_WEIGHTS,
    "int8": Gate(42, 38, 27, shadow_cast=1.5, banding=4, relative_error=0.06, differing_indices=0.1),
}


def measure(actual: np.ndarray, expected: np.ndarray, kind: OutputKind) -> dict[str, float]:
    """Figures named like the fields of `Gate`. The arrays have one shape, and are finite."""
    if kind == "index":
        return {"differing_indices": float(np.mean(actual != expected))}
    if kind == "tensor":
        size = max(float(np.linalg.norm(expected.astype(float))), 1e-30)
        return {"relative_error": float(np.linalg.norm(np.subtract(actual, expected, dtype=float))) / size}
    linear_error, error, shown = _errors(actual, expected, kind)
    planes = [array.reshape(-1, *array.shape[-2:]) for array in (error, shown)]
    figures = {
        "psnr": _psnr(linear_error),
        "tone_mapped_psnr": _psnr(error),
        "worst_region_psnr": _decibels(max(_blur(np.square(plane), REGION).max() for plane in planes[0])),
        "banding": max(map(_banding, *planes)),
    }
    return figures | ({"shadow_cast": _shadow_cast(error, shown)} if error.shape[-3:-2] in ((3,), (4,)) else {})


def picture_psnrs(actual: np.ndarray, expected: np.ndarray, kind: OutputKind) -> tuple[float, float]:
    """As the values are, and as people see them."""
    linear_error, error, _ = _errors(actual, expected, kind)
    return _psnr(linear_error), _psnr(error)


def _errors(actual: np.ndarray, expected: np.ndarray, kind: OutputKind) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The error before and after tone mapping, and the expected picture after it."""
    # A dark picture is brightened before anyone looks at it, and its errors with it.
    peak = np.float32(max(float(np.abs(expected).max()), 1e-12))
    actual, expected = actual / peak, expected / peak
    if kind != "linear":
        return actual - expected, actual - expected, expected
    shown = tone_map(expected)
    return actual - expected, tone_map(actual) - shown, shown


def _shadow_cast(error: np.ndarray, shown: np.ndarray) -> float:
    """What is below black shows as black, and has no colour."""
    brightness = shown.mean(-3)
    visible = brightness >= min(0, brightness.max())
    shadows = visible & (brightness <= np.quantile(brightness[visible], SHADOWS))
    return LEVELS * float(np.ptp(np.moveaxis(error, -3, -1)[shadows].mean(0, dtype=float)))


def _banding(error: np.ndarray, shown: np.ndarray) -> float:
    """Steps of height h make the error swing by ±h/2. Edges and texture hide that, so only smooth parts count."""

    def swing(plane: np.ndarray) -> np.ndarray:
        return LEVELS * np.abs(_blur(plane, NARROWEST_BAND) - _blur(plane, WIDEST_BAND))

    smooth = cv2.dilate(swing(shown), np.ones((REGION, REGION), np.uint8)) < 3
    return 2 * float(np.quantile(swing(error)[smooth], 0.99)) if smooth.sum() >= REGION**2 else 0.0


def _blur(plane: np.ndarray, side: int) -> np.ndarray:
    return cv2.blur(plane, (side, side))


def _psnr(error: np.ndarray) -> float:
    return _decibels(np.square(error).mean(dtype=float))


def shortfalls(figures: dict[str, float], gate: Gate) -> list[str]:
    """A phrase for each figure that misses the gate."""
    missed = []
    for name, figure in figures.items():
        limit = getattr(gate, name)
        if not (figure >= limit if higher_is_better(name) else figure <= limit):
            missed.append(f"{describe_figure(name, figure)} misses the gate of {limit:g}")
    return missed


def higher_is_better(name: str) -> bool:
    return name.endswith("psnr")


def describe_figure(name: str, figure: float) -> str:
    words = name.replace("_", " ").replace("psnr", "PSNR")
    if higher_is_better(name):
        return f"{words} {figure:.1f} dB"
    return f"{words} {figure:.2g}" + (" levels" if name in ("shadow_cast", "banding") else "")


def tone_map(linear: np.ndarray) -> np.ndarray:
    """The sRGB curve. No error is clipped away past its ends, but below black, unseen, none is amplified."""
    curve = 1.055 * np.maximum(linear, 0.0031308) ** np.float32(1 / 2.4) - 0.055
    return np.where(linear > 0.0031308, curve, np.maximum(12.92 * linear, linear))


def _decibels(mean_square: float) -> float:
    return -10 * math.log10(min(max(mean_square, 10 ** (-IDENTICAL / 10)), 1e30))
