"""The geometry of the report's charts. The template draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_POINTS = 300
BINS = 24
MIN_ERROR = 1e-9  # where an exact result is drawn


@dataclass(frozen=True)
class Axis:
    """Positions run from 0 to 1."""

    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def place(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Chart:
    kind: str  # "dots", "line" or "bars"
    x: Axis
    y: Axis
    points: list[tuple[float, float]]


def make_axis(title: str, values: Sequence[float], *, from_zero: bool = False) -> Axis:
    """Make an axis of about four round steps that holds all the values."""
    low, high = 0.0 if from_zero else min(values), max(values)
    span = (high - low) or abs(high) / 10 or 1
    power = 10 ** math.floor(math.log10(span / 4))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= span / 4)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    ticks = [((at - first) / (last - first), f"{at * step:.6g}") for at in range(first, last + 1)]
    return Axis(title, first * step, last * step, ticks)


def plot(kind: str, x: tuple[str, Sequence[float]], y: tuple[str, Sequence[float]]) -> Chart:
    across, up = make_axis(*x, from_zero=kind != "bars"), make_axis(*y, from_zero=kind == "bars")
    return Chart(kind, across, up, [(across.place(a), up.place(b)) for a, b in zip(x[1], y[1], strict=True)])


def distribution(runs_ms: Sequence[float]) -> Chart:
    counts, edges = np.histogram(runs_ms, BINS)
    return plot("bars", ("ms", ((edges[1:] + edges[:-1]) / 2).tolist()), ("runs", counts.tolist()))


def over_time(runs_ms: Sequence[float]) -> Chart:
    parts = np.array_split(np.asarray(runs_ms), min(len(runs_ms), MAX_POINTS))
    seconds = np.cumsum([part.sum() / 1000 for part in parts]).tolist()
    return plot("line", ("seconds of running", seconds), ("ms", [float(np.median(part)) for part in parts]))


def error_by_layer(errors: Sequence[float | None]) -> Chart | None:
    """Relative errors on a logarithmic scale. None stands for a layer that could not be read."""
    points = {at: math.log10(max(error, MIN_ERROR)) for at, error in enumerate(errors, 1) if error is not None}
    return plot("line", ("layer", list(points)), ("log₁₀ relative error", list(points.values()))) if points else None
