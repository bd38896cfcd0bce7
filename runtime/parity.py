"""Whether an export's output is the same picture as PyTorch's."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from burstport.description import OutputKind

REGION = 16  # side in pixels of the squares, of which the worst is reported
IDENTICAL = 200.0  # decibels, in place of infinity


@dataclass(frozen=True)
class Gate:
    """The least that passes. Decibels are relative to the expected picture's own peak."""

    psnr: float
    tone_mapped_psnr: float
    worst_region_psnr: float
    relative_error: float  # the most, for outputs that are not pictures
    differing_indices: float  # the largest share; where scores tie, either match is right


GATES = {"fp32": Gate(psnr=80, tone_mapped_psnr=80, worst_region_psnr=70, relative_error=1e-4, differing_indices=0.02)}


def measure(actual: np.ndarray, expected: np.ndarray, kind: OutputKind) -> dict[str, float]:
    """Figures named like the fields of `Gate`. The arrays have one shape, and are finite."""
    if kind == "index":
        return {"differing_indices": float(np.mean(actual != expected))}
    if kind == "tensor":
        error, size = np.linalg.norm(np.subtract(actual, expected, dtype=float)), np.linalg.norm(expected.astype(float))
        return {"relative_error": float(error / max(size, 1e-30))}
    # A dark picture is brightened before anyone looks at it, and its errors with it.
    peak = max(float(np.abs(expected).max()), 1e-12)
    actual, expected = actual / np.float32(peak), expected / np.float32(peak)
    shown = np.square(tone_map(actual) - tone_map(expected) if kind == "linear" else actual - expected)
    planes = shown.reshape(-1, *shown.shape[-2:])
    return {
        "psnr": _decibels(np.square(actual - expected).mean(dtype=float)),
        "tone_mapped_psnr": _decibels(shown.mean(dtype=float)),
        "worst_region_psnr": _decibels(max(cv2.blur(plane, (REGION, REGION)).max() for plane in planes)),
    }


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
    return f"{words} {figure:.1f} dB" if higher_is_better(name) else f"{words} {figure:.2g}"


def tone_map(linear: np.ndarray) -> np.ndarray:
    """The sRGB curve, carried on past both ends so that no error is clipped away."""
    curve = 1.055 * np.maximum(linear, 0.0031308) ** np.float32(1 / 2.4) - 0.055
    return np.where(linear > 0.0031308, curve, 12.92 * linear)


def _decibels(mean_square: float) -> float:
    return -10 * math.log10(min(max(mean_square, 10 ** (-IDENTICAL / 10)), 1e30))
