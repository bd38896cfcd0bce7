"""How fast a bundle runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from burstport.bundle import Bundle, Entry, is_forward
from burstport.description import Description

from ..devices import Artifact, Device, Host, Outcome, Plan, run_artifact
from ..devices.sensors import was_throttled
from ..parity.cases import find_cases
from ..parity.gates import gate_of, judge, quality
from ..pipeline import pipeline_for
from ..results import Benchmark, CaptureTime, Latency, identify, save_result

CAPTURE_HEIGHT, CAPTURE_WIDTH = 3000, 4000
NOISY_SPREAD, NOTABLE_SLOWDOWN, TIMELINE_PARTS = 0.10, 0.10, 10


def bench(
    folder: str | Path | Bundle,
    inputs: Sequence[str | Path] = (),
    *,
    device: Device | None = None,
    threads: int | None = None,
    iterations: int | None = None,
    sustained: float | None = None,
    cores: Sequence[int] = (),
    compute_units: str = "all",
    cool_down: float | None = None,
    timeout: float | None = None,
    profile: bool = True,
    save: bool = True,
    say: Callable[[str], object] = lambda _: None,
) -> Benchmark:
    """Time each entry point on a golden input, or on `inputs`: for about two seconds, or `sustained` seconds."""
    plan = Plan(True, iterations, sustained, profile, threads, cores, compute_units, cool_down, timeout)
    bundle, device = Bundle.open(folder), device or Host()
    plan = replace(plan, threads=threads or bundle.tuned_threads(device.machine.chip))
    bundle.require_intact()
    latencies, warnings, judged = {}, [], []
    for name, (case, *_) in find_cases(bundle, inputs).items():
        outcome = run_artifact(device, Artifact.of(bundle, name), [case.inputs], plan, say)
        latencies[name] = summarize(outcome, bundle.entry(name), sustained=bool(sustained))
        if outcome.reply.clock == "tool":
            checks = []
            warnings += [f"{name}: {outcome.reply.unchecked}"]
        else:
            checks = judge(name, bundle.entry(name).outputs, case, outcome.outputs[0], gate_of(bundle))
        judged += checks
        wrong = [
            f"Its output {c.output} is wrong here: {c.problems[0]}. See `burstport verify`."
            for c in checks
            if c.problems
        ]
        warnings += [f"{name}: {text}" for text in (*wrong, *_warnings(latencies[name], outcome, sustained))]
    description = bundle.manifest.description
    has_room = description and description.tile >= 2 * description.halo + description.multiple
    tiled = description if has_room and "forward" in latencies else None
    result = Benchmark(
        **identify(bundle),
        evidence=outcome.evidence,
        runtime=outcome.reply.runtime,
        machine=device.machine,
        threads=outcome.reply.threads,
        cores=sorted(set(cores)),
        compute_units=compute_units,
        warnings=warnings,
        sustained_seconds=sustained,
        ms_per_megapixel=latencies["forward"].median_ms / pipeline_for(tiled).tile_megapixels() if tiled else None,
        capture=capture_time(tiled, latencies) if tiled else None,
        entry_points=latencies,
        quality_db=quality(judged),
        artifact_bytes=_artifact_bytes(bundle),
    )
    return save_result(bundle, result) if save else result


def _artifact_bytes(bundle: Bundle) -> int:
    files = (file for artifact in bundle.artifacts.values() for file in (artifact, *artifact.rglob("*")))
    return sum(file.stat().st_size for file in files if file.is_file())


def summarize(outcome: Outcome, entry: Entry, *, sustained: bool) -> Latency:
    reply = outcome.reply
    low, median, high, p90 = np.percentile(reply.runs_ms, [25, 50, 75, 90]).tolist()
    medians = timeline(reply.runs_ms) if sustained else []
    return Latency(
        input_shapes=[spec.shape for spec in entry.inputs],
        load_ms=reply.load_ms,
        first_run_ms=reply.first_run_ms,
        median_ms=median,
        p90_ms=p90,
        spread=(high - low) / median,
        clock=reply.clock,
        noisy=(high - low) / median > NOISY_SPREAD,
        throttled=was_throttled(outcome.conditions),
        slowdown=medians[-1] / medians[0] - 1 if medians else None,
        timeline_ms=medians,
        peak_memory_bytes=reply.peak_memory_bytes,
        multiply_adds_per_second=1000 * entry.multiply_adds / median,
        energy=outcome.energy,
        conditions=outcome.conditions,
        compute_plan=reply.compute_plan,
        operators_ms=dict(sorted(reply.operators_ms.items(), key=lambda item: -item[1])),
        runs_ms=reply.runs_ms,
    )


def timeline(runs_ms: Sequence[float]) -> list[float]:
    """Split the whole time into tenths, and return the median of the runs in each."""
    ends = np.cumsum(runs_ms)
    edges = np.searchsorted(ends, np.linspace(0, ends[-1], TIMELINE_PARTS + 1))
    return [float(np.median(runs_ms[edges[part] : edges[part + 1] + 1])) for part in range(TIMELINE_PARTS)]


def capture_time(description: Description, latencies: dict[str, Latency]) -> CaptureTime:
    """Derive the network time of a 12 MP capture: "forward" for each tile, and each other entry point once."""
    tiles = pipeline_for(description).tile_count(CAPTURE_HEIGHT, CAPTURE_WIDTH)
    calls = [(tiles, latencies["forward"]), *((1, x) for name, x in latencies.items() if not is_forward(name))]
    at_the_end = sum(count * latency.timeline_ms[-1] for count, latency in calls if latency.timeline_ms)
    derived_ms = sum(count * latency.median_ms for count, latency in calls)
    return CaptureTime(CAPTURE_HEIGHT * CAPTURE_WIDTH / 1e6, tiles, derived_ms, at_the_end or None)


def _warnings(latency: Latency, outcome: Outcome, sustained: float | None) -> Iterator[str]:
    if outcome.conditions[0].throttling:
        yield "The device was throttling before the runs began. Let it cool for longer with --cool-down."
    elif latency.throttled:
        yield "The device throttled during the runs."
    if latency.slowdown is not None and latency.slowdown > NOTABLE_SLOWDOWN:
        yield f"It ended {latency.slowdown:.0%} slower than it began."
    if latency.noisy and not latency.throttled:
        yield f"The timing is noisy: its spread is {latency.spread:.0%}. Close other programs, or choose --cores."
    if sustained and (lasted := outcome.reply.timing_ended - outcome.reply.timing_began) < 0.99 * sustained:
        yield f"It reached the limit of {len(latency.runs_ms):,} runs after {lasted:.0f} s."
