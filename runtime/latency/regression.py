"""Whether a bundle has become slower than an earlier result, beyond the noise of the two, or worse, or larger."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError

from ..results import Benchmark, read_result

TOLERANCE, STANDARD_ERRORS = 0.05, 3
BLOCKS = 5
EXACT_DB = 80  # fp32's gate. Above it, a change is only the order of the sums


@dataclass(frozen=True)
class Change:
    """How one entry point's latency changed. `slower_by`, `noise` and `tolerance` are fractions of `earlier_ms`."""

    earlier_ms: float
    median_ms: float
    slower_by: float
    noise: float
    tolerance: float
    regressed: bool  # slower by more than the tolerance and the noise together


@dataclass(frozen=True)
class Limit:
    """A figure before and now, and whether it moved further the wrong way than `allowed`."""

    earlier: float
    now: float
    allowed: float
    regressed: bool


def check_limits(earlier: Benchmark | None, max_drop: float | None, max_growth: float | None) -> None:
    """Refuse limits on quality and size that cannot be held against the earlier result."""
    for option, limit, figure in (
        ("--max-drop", max_drop, "quality_db"),
        ("--max-growth", max_growth, "artifact_bytes"),
    ):
        if limit is None:
            continue
        if not 0 <= limit < math.inf:
            raise BurstportError(f"{option} is a number from 0 up.")
        if earlier is None:
            raise BurstportError(f"{option} needs an earlier result. Give one with --compare.")
        if getattr(earlier, figure) is None:
            raise BurstportError(f"The earlier result has no {figure} for {option}. Time its bundle again.")


def compare_quality_and_size(
    earlier: Benchmark, now: Benchmark, max_drop: float | None, max_growth: float | None
) -> dict[str, Limit]:
    """Apply the limits that are given: decibels of parity lost, and the fraction by which the artifacts grow."""
    check_limits(earlier, max_drop, max_growth)
    limits = {}
    if max_drop is not None and earlier.quality_db is not None:
        quality = now.quality_db or 0  # an output of NaN has none
        lost = min(earlier.quality_db, EXACT_DB) - min(quality, EXACT_DB)
        limits["quality_db"] = Limit(earlier.quality_db, quality, max_drop, lost > max_drop)
    if max_growth is not None and earlier.artifact_bytes and now.artifact_bytes:
        grown = now.artifact_bytes / earlier.artifact_bytes - 1
        limits["artifact_bytes"] = Limit(earlier.artifact_bytes, now.artifact_bytes, max_growth, grown > max_growth)
    return limits


def read_baseline(path: str | Path) -> Benchmark:
    result = read_result(path)
    if not isinstance(result, Benchmark):
        raise BurstportError(f"{path} is a result of verify, which has no times. Give one of bench.")
    return result


def compare(earlier: Benchmark, now: Benchmark, tolerance: float = TOLERANCE) -> dict[str, Change]:
    """Compare each entry point. Target, precision and runtime may differ between the two; workload and chip may not."""
    check_tolerance(tolerance)
    for what, before in _setting(earlier).items():
        if before != (after := _setting(now)[what]):
            raise BurstportError(
                f"The earlier result cannot be compared: its {what} was {before}, and now is {after}. "
                "Time both in the same way, or keep this result as the new baseline."
            )
    changes = {}
    for name, latency in now.entry_points.items():
        old = earlier.entry_points[name]
        noise = STANDARD_ERRORS * math.hypot(_error_of_median(old.runs_ms), _error_of_median(latency.runs_ms))
        slower_by, noise = latency.median_ms / old.median_ms - 1, noise / old.median_ms
        changes[name] = Change(
            old.median_ms, latency.median_ms, slower_by, noise, tolerance, slower_by > tolerance + noise
        )
    return changes


def check_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance <= 10:
        raise BurstportError(f"The tolerance is from 0 to 1000 per cent, not {100 * tolerance:g}.")


def _setting(result: Benchmark) -> dict[str, object]:
    return {
        "device": result.machine.device,
        "chip": result.machine.chip,
        "number of threads": result.threads,
        "choice of cores": result.cores,
        "choice of compute units": result.compute_units,
        "length of sustained run": result.sustained_seconds,
        "input size": {name: latency.input_shapes for name, latency in result.entry_points.items()},
        "clock": {name: latency.clock for name, latency in result.entry_points.items()},
        "power mode": {latency.conditions[0].power_mode for latency in result.entry_points.values()},
    }


def _error_of_median(runs_ms: Sequence[float]) -> float:
    """Estimate the median's standard error from blocks of runs, since neighbouring runs are correlated."""
    if len(runs_ms) < BLOCKS:
        raise BurstportError(f"The noise of {len(runs_ms)} runs cannot be judged. Time at least {BLOCKS} to compare.")
    medians = [np.median(block) for block in np.array_split(np.asarray(runs_ms), BLOCKS)]
    return float(np.std(medians, ddof=1)) / math.sqrt(BLOCKS)
