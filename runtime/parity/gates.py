"""Whether an export's output is the same picture as PyTorch's."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict

import cv2
import numpy as np

from burstport.bundle import Bundle, TensorSpec
from burstport.description import OutputKind
from burstport.errors import BurstportError
from burstport.imaging import linear_to_srgb
from burstport.metrics import PSNR_CEILING, psnr
from burstport.vectors import Case

from ..results import Check, Gate

REGION = 16  # side in pixels of the squares, of which the worst is reported
LEVELS = 255  # colour cast and banding are in the levels of an 8-bit picture
SHADOWS = 0.25  # the darkest share of a picture
MIN_BAND, MAX_BAND = 5, 33  # pixels: finer error is grain, and wider error is a change of brightness
MAX_LIMIT = 255  # of a user's gate, in any figure
MAX_VALUE = 1e15  # times the expected peak; its square still fits a float32

_ROUNDED_WEIGHTS = Gate(44, 40, 29, shadow_cast=1, banding=3, relative_error=0.04, differing_indices=0.1)
GATES = {
    "fp32": Gate(80, 80, 70, shadow_cast=0.02, banding=0.05, relative_error=1e-4, differing_indices=0.02),
    "fp16": Gate(54, 50, 40, shadow_cast=0.5, banding=1, relative_error=0.01, differing_indices=0.1),
    "int8-weights": _ROUNDED_WEIGHTS,
    "palettized": _ROUNDED_WEIGHTS,
    "int8": Gate(42, 38, 27, shadow_cast=1.5, banding=4, relative_error=0.06, differing_indices=0.1),
}


def find_gate(precision: str, limits: Mapping[str, float]) -> Gate:
    """The precision's gate, with a user's own `limits` in place of its figures."""
    known = asdict(GATES[precision])
    for name, limit in limits.items():
        if name not in known:
            raise BurstportError(f"A gate has no figure {name!r}. It has: {', '.join(known)}.")
        if not isinstance(limit, int | float) or not 0 <= limit <= MAX_LIMIT:
            raise BurstportError(f"The gate's {name} is a number from 0 to {MAX_LIMIT}, not {limit!r}.")
    return Gate(**known | dict(limits))


def gate_of(bundle: Bundle, limits: Mapping[str, float] | None = None) -> Gate:
    """The gate that the bundle was exported for, with any further `limits`."""
    return find_gate(bundle.manifest.precision, {**bundle.manifest.gate, **(limits or {})})


def judge(entry_point: str, specs: list[TensorSpec], case: Case, outputs: list[np.ndarray], gate: Gate) -> list[Check]:
    """Compare each of an artifact's `outputs` with PyTorch's, which are in `case`."""
    if len(outputs) != len(specs):
        return [Check(entry_point, case.name, "outputs", {}, [f"there are {len(outputs)}, not {len(specs)}"])]
    checks = []
    for at, (spec, actual, expected) in enumerate(zip(specs, outputs, case.outputs, strict=True)):
        figures: dict[str, float] = {}
        if actual.shape != expected.shape:
            problems = [f"its shape is {actual.shape}, not {expected.shape}"]
        elif not np.isfinite(expected).all():
            problems = ["PyTorch's own output holds NaN or infinity, so this input proves nothing"]
        elif not np.isfinite(actual).all():
            problems = ["it holds NaN or infinity"]
        else:
            figures = _measure_output(spec, actual, expected, case.tolerances.get(at)) if expected.size else {}
            problems = shortfalls(figures, gate)
        checks.append(Check(entry_point, case.name, spec.name, figures, problems))
    return checks


def may_be_numbers(spec: TensorSpec) -> bool:
    """Whether an output was only assumed to be a picture, in a signed range. It must then pass as numbers too."""
    return spec.assumed and spec.picture is not None and spec.picture.black_and_white[0] < 0


def is_eight_bit(planes: np.ndarray) -> bool:
    """Whether a picture in 0…1 holds only the 256 levels of a byte."""
    levels = planes * np.float32(LEVELS)
    return bool(np.abs(levels - np.rint(levels)).max() < 1e-4)


def _measure_output(
    spec: TensorSpec, actual: np.ndarray, expected: np.ndarray, tolerance: np.ndarray | None
) -> dict[str, float]:
    picture = spec.as_picture()
    if picture is None:
        figures = measure(actual, expected, spec.kind)
        if tolerance is not None:
            figures["wrong_indices"] = float(np.mean(np.abs(np.subtract(actual, expected, dtype=float)) > tolerance))
        return figures
    black, white = picture.black_and_white
    ours, theirs = picture.to_planes(actual), picture.to_planes(expected)
    if expected.dtype.kind != "f":
        ours = _before_rounding(ours, theirs, 1 / (white - black))
    elif is_eight_bit(theirs) and is_eight_bit(ours):
        ours = _before_rounding(ours, theirs, 1 / LEVELS)
    return measure(ours, theirs, spec.kind) | (measure(actual, expected, "tensor") if may_be_numbers(spec) else {})


def _before_rounding(actual: np.ndarray, expected: np.ndarray, level: float) -> np.ndarray:
    """Estimate a picture as it was before the network rounded it to whole levels.

    An error of e levels, however small, moves a share e of the values by one whole level. So the first level of each
    difference counts as √e, which gives an RMS error of e, and a picture that is off by one everywhere counts in full.
    """
    direction = np.sign(np.rint((actual - expected) / level))
    return actual - direction * np.float32(level * (1 - np.sqrt(np.count_nonzero(direction) / direction.size)))


def measure(actual: np.ndarray, expected: np.ndarray, kind: OutputKind) -> dict[str, float]:
    """Return figures named like the fields of `Gate`. The arrays are finite; pictures are NCHW, with black at 0."""
    if kind == "index":
        return {"differing_indices": float(np.mean(actual != expected))}
    if kind == "tensor":
        size = max(float(np.linalg.norm(expected.astype(float))), 1e-30)
        return {"relative_error": float(np.linalg.norm(np.subtract(actual, expected, dtype=float))) / size}
    actual, expected = _exposed(actual, expected)
    shown = _as_shown(expected, kind)
    error = (ours := _as_shown(actual, kind)) - shown
    planes = [array.reshape(-1, *array.shape[-2:]) for array in (error, shown)]
    worst_region = max(float(_blur(np.square(plane), REGION).max()) for plane in planes[0])
    figures = {
        "psnr": psnr(actual, expected),
        "tone_mapped_psnr": psnr(ours, shown),
        "worst_region_psnr": psnr(np.sqrt([max(worst_region, 0)]), np.zeros(1)),
        "banding": max(map(_banding, *planes, strict=True)),
    }
    return figures | ({"shadow_cast": _shadow_cast(error, shown)} if error.shape[-3:-2] in ((3,), (4,)) else {})


def picture_psnrs(actual: np.ndarray, expected: np.ndarray, kind: OutputKind) -> tuple[float, float]:
    """Return the gate's PSNR, relative to the expected picture's peak, before and after tone mapping."""
    actual, expected = _exposed(actual, expected)
    return psnr(actual, expected), psnr(_as_shown(actual, kind), _as_shown(expected, kind))


def _exposed(actual: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale both so that `expected` peaks at 1. A dark picture is brightened before anyone looks, errors and all."""
    peak = np.float32(max(float(np.abs(expected).max()), 1e-12))
    with np.errstate(over="ignore"):
        return np.clip(actual / peak, -MAX_VALUE, MAX_VALUE), expected / peak


def _as_shown(picture: np.ndarray, kind: OutputKind) -> np.ndarray:
    return linear_to_srgb(picture) if kind == "linear" else picture


def _shadow_cast(error: np.ndarray, shown: np.ndarray) -> float:
    """The spread between the channels' mean errors in the shadows, leaving out what is below black."""
    brightness = shown.mean(-3)
    visible = brightness >= min(0, brightness.max())
    shadows = visible & (brightness <= np.quantile(brightness[visible], SHADOWS))
    return LEVELS * float(np.ptp(np.moveaxis(error, -3, -1)[shadows].mean(0, dtype=float)))


def _banding(error: np.ndarray, shown: np.ndarray) -> float:
    """The height of false steps in the smooth parts of one plane, since edges and texture hide them elsewhere.

    Steps of height h make the error swing by ±h/2.
    """

    def swing(plane: np.ndarray) -> np.ndarray:
        return LEVELS * np.abs(_blur(plane, MIN_BAND) - _blur(plane, MAX_BAND))

    smooth = cv2.dilate(swing(shown), np.ones((REGION, REGION), np.uint8)) < 3
    return 2 * float(np.quantile(swing(error)[smooth], 0.99)) if smooth.sum() >= REGION**2 else 0.0


def _blur(plane: np.ndarray, side: int) -> np.ndarray:
    return cv2.blur(plane, (side, side))


def shortfalls(figures: dict[str, float], gate: Gate) -> list[str]:
    """Return a phrase for each figure that misses the gate."""
    missed = []
    for name, figure in figures.items():
        if name == "differing_indices" and "wrong_indices" in figures:
            continue  # the ties are known, and any number of them may differ
        limit = getattr(gate, name)
        if not (figure >= limit if higher_is_better(name) else figure <= limit):
            missed.append(f"{describe_figure(name, figure)} misses the gate of {limit:g}")
    return missed


def margin(figures: Mapping[str, float], gate: Gate) -> float:
    """The decibels by which the errors could grow before one of the figures misses the gate. Negative if one does."""
    margins = [PSNR_CEILING]
    for name, figure in figures.items():
        limit = getattr(gate, name)
        if not name.endswith("indices"):
            margins.append(figure - limit if higher_is_better(name) else decibels(figure) - decibels(limit))
    return min(margins)


def decibels(error: float) -> float:
    """An error as a signal-to-noise ratio."""
    return psnr(np.array([error]), np.zeros(1))


def quality(checks: Iterable[Check]) -> float | None:
    """The lowest PSNR among the checks, counting a relative error in decibels too. None if they have neither."""
    figures = [check.figures for check in checks]
    scores = [x["psnr"] for x in figures if "psnr" in x]
    return min(scores or [decibels(x["relative_error"]) for x in figures if "relative_error" in x], default=None)


def higher_is_better(name: str) -> bool:
    return name.endswith("psnr")


def describe_figure(name: str, figure: float) -> str:
    words = name.replace("_", " ").replace("psnr", "PSNR")
    if higher_is_better(name):
        return f"{words} {figure:.1f} dB"
    return f"{words} {figure:.2g}" + (" levels" if name in ("shadow_cast", "banding") else "")
