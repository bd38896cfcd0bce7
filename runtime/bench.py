"""How fast a bundle runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from burstport.bundle import Bundle, Entry
from burstport.description import Description
from burstport.errors import BurstportError

from .cases import find_cases
from .loader import load
from .machine import Machine, this_machine
from .runners import Evidence, find_runner
from .stopwatch import Timing, time_artifact

RESULT_VERSION = 1
MOST_ITERATIONS = 1_000_000


@dataclass(frozen=True)
class Latency:
    """Of one entry point."""

    load_ms: float
    first_run_ms: float
    median_ms: float
    p90_ms: float
    spread: float  # interquartile range over the median
    peak_memory_bytes: int
    multiply_adds_per_second: float
    operators_ms: dict[str, float]  # slowest first, from a separate run with the profiler on
    runs_ms: list[float]


@dataclass(frozen=True)
class Benchmark:
    name: str
    target: str
    precision: str
    evidence: Evidence
    runtime: str
    machine: Machine
    threads: int
    entry_points: dict[str, Latency]
    ms_per_megapixel: float | None  # derived from the tile's median, halo included; the network only
    format_version: int = RESULT_VERSION


def bench(
    folder: str | Path | Bundle,
    inputs: Sequence[str | Path] = (),
    *,
    threads: int | None = None,
    iterations: int | None = None,
) -> Benchmark:
    """Time each entry point on a golden input, or on `inputs`. By default it runs for about two seconds."""
    if iterations is not None and not 1 <= iterations <= MOST_ITERATIONS:
        raise BurstportError(f"The number of iterations is from 1 to {MOST_ITERATIONS}, not {iterations}.")
    loaded = load(folder, threads)
    bundle, manifest = loaded.bundle, loaded.bundle.manifest
    latencies = {}
    for name, cases in find_cases(bundle, inputs).items():
        timing = time_artifact(manifest.target, bundle.artifacts[name], cases[0].inputs, loaded.threads, iterations)
        latencies[name] = summarize(timing, bundle.entry(name))
    runner, description = find_runner(manifest.target), manifest.description
    per_megapixel = latencies["forward"].median_ms / tile_megapixels(description) if description else None
    identity = (manifest.name, manifest.target, manifest.precision, runner.evidence, runner.runtime, this_machine())
    return Benchmark(*identity, loaded.threads, latencies, per_megapixel)


def summarize(timing: Timing, entry: Entry) -> Latency:
    low, median, high, p90 = np.percentile(timing.runs_ms, [25, 50, 75, 90]).tolist()
    return Latency(
        load_ms=timing.load_ms,
        first_run_ms=timing.first_run_ms,
        median_ms=median,
        p90_ms=p90,
        spread=(high - low) / median,
        peak_memory_bytes=timing.peak_memory_bytes,
        multiply_adds_per_second=1000 * entry.multiply_adds / median,
        operators_ms=dict(sorted(timing.operators_ms.items(), key=lambda item: -item[1])),
        runs_ms=timing.runs_ms,
    )


def tile_megapixels(description: Description) -> float:
    """What one tile adds to the photo: sensor pixels for a RAW burst, output pixels for a Live Photo."""
    side = (description.tile - 2 * description.halo) * (2 if description.capture == "raw-burst" else 1)
    return side**2 / 1e6
