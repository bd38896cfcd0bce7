"""`burstport bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from .devices import describe_plan, describe_result, print_notes, working_on
from .options import BundlePath, ComputeUnits, Cores, DeviceName, Json, OwnInputs, Threads, Timeout, parse_cores
from .output import print_json, results

if TYPE_CHECKING:
    from ..runtime.devices.protocol import Condition
    from ..runtime.latency.regression import Change
    from ..runtime.results import Benchmark, Latency

OPERATORS_SHOWN = 10
CLOCKS = {"gpu": ", by the GPU's clock and without transfers", "tool": ", each the mean of one launch of the tool"}


def register(app: typer.Typer) -> None:
    app.command("bench")(bench)


def bench(
    bundle: BundlePath,
    inputs: OwnInputs = None,
    device_name: DeviceName = "host",
    threads: Threads = None,
    cores: Cores = None,
    compute_units: ComputeUnits = "all",
    iterations: Annotated[int | None, typer.Option(help="Timed runs. Default: about two seconds' worth.")] = None,
    sustained: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Run for this long, and show how it slows down.")
    ] = None,
    cool_down: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The longest wait to cool. Default: 180, or 0 on the host.")
    ] = None,
    timeout: Timeout = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="RESULT.json", help="Exit 1 if slower than this earlier result.")
    ] = None,
    tolerance: Annotated[float, typer.Option(help="Per cent slower that --compare allows, besides the noise.")] = 5,
    max_drop: Annotated[
        float | None, typer.Option(metavar="DB", help="With --compare, also exit 1 if parity fell by more than this.")
    ] = None,
    max_growth: Annotated[
        float | None, typer.Option(metavar="PER_CENT", help="Likewise if the artifacts grew by more than this.")
    ] = None,
    json: Json = False,
) -> None:
    """Measure a bundle's latency and memory, here or on a device, and where its time goes."""
    from burstport.bundle import Bundle

    from .. import runtime
    from ..runtime.latency import regression

    opened, chosen_cores = Bundle.open(bundle), parse_cores(cores)
    baseline = regression.read_baseline(compare) if compare else None
    regression.check_tolerance(tolerance / 100)
    growth = None if max_growth is None else max_growth / 100
    regression.check_limits(baseline, max_drop, growth)
    with working_on(device_name) as (device, say):
        result = runtime.bench(
            opened,
            inputs or (),
            device=device,
            threads=threads,
            cores=chosen_cores,
            compute_units=compute_units,
            iterations=iterations,
            sustained=sustained,
            cool_down=cool_down,
            timeout=timeout,
            say=say,
        )
    if not json:
        _print_benchmark(result)
    print_notes(result, bundle)
    changes = regression.compare(baseline, result, tolerance / 100) if baseline else {}
    limits = regression.compare_quality_and_size(baseline, result, max_drop, growth) if baseline else {}
    if json:
        compared = {
            "comparison": {name: asdict(change) for name, change in changes.items()},
            "limits": {name: asdict(limit) for name, limit in limits.items()},
        }
        print_json(asdict(result) | {key: found for key, found in compared.items() if found})
    else:
        for name, change in changes.items():
            results.print(f"{name}: {_describe_change(change)}", soft_wrap=True)
        for name, limit in limits.items():
            verdict = "REGRESSED" if limit.regressed else "no regression"
            results.print(f"{name}: {verdict}: {round(limit.earlier, 2):,} before, {round(limit.now, 2):,} now")
    regressed = [x.regressed for x in changes.values()] + [x.regressed for x in limits.values()]
    raise typer.Exit(1 if any(regressed) else 0)


def _print_benchmark(result: Benchmark) -> None:
    results.print(describe_result(result))
    for name, latency in result.entry_points.items():
        _print_latency(name, latency)
    if capture := result.capture:
        hot = f", and {capture.derived_sustained_ms / 1000:.1f} s once warm" if capture.derived_sustained_ms else ""
        results.print(
            f"\nDerived, and the network only: {result.ms_per_megapixel:.0f} ms a megapixel; "
            f"{capture.derived_ms / 1000:.1f} s for the {capture.tiles} tiles of {capture.megapixels:g} MP{hot}."
        )


def _print_latency(name: str, latency: Latency) -> None:
    clock = CLOCKS.get(latency.clock, "")
    results.print(
        f"\n{name}: median {latency.median_ms:.2f} ms, p90 {latency.p90_ms:.2f} ms, spread {latency.spread:.1%} "
        f"over {len(latency.runs_ms)} runs{clock}\n"
        f"load {latency.load_ms:.1f} ms, first run {latency.first_run_ms:.1f} ms, "
        f"peak memory {latency.peak_memory_bytes / 1e6:.0f} MB, "
        f"{latency.multiply_adds_per_second / 1e9:.1f} G multiply-adds a second"
    )
    if energy := latency.energy:
        results.print(f"{energy.millijoules_per_run:.1f} mJ a run, at {energy.watts:.1f} W for the whole module")
    if latency.compute_plan:
        results.print(describe_plan(latency.compute_plan))
    for label, condition in (("before", latency.conditions[0]), ("after", latency.conditions[-1])):
        if text := _describe_condition(condition):
            results.print(f"{label}: {text}")
    if latency.timeline_ms:
        _print_timeline(latency)
    if total := sum(latency.operators_ms.values()):
        table = Table("Operator", Column("ms", justify="right"), Column("Share", justify="right"), box=None)
        for operator, milliseconds in list(latency.operators_ms.items())[:OPERATORS_SHOWN]:
            table.add_row(operator, f"{milliseconds:.2f}", f"{milliseconds / total:.0%}")
        results.print(table)


def _print_timeline(latency: Latency) -> None:
    table = Table(*(Column(title, justify="right") for title in ("Until", "ms", "Change")), "Device", box=None)
    for part, milliseconds in enumerate(latency.timeline_ms, 1):
        until = latency.conditions[-1].seconds * part / len(latency.timeline_ms)
        latest = [condition for condition in latency.conditions if condition.seconds <= until + 1e-6][-1]
        change = milliseconds / latency.timeline_ms[0] - 1
        table.add_row(f"{round(until, 1):g} s", f"{milliseconds:.2f}", f"{change:+.0%}", _describe_condition(latest))
    results.print(table)


def _describe_condition(condition: Condition) -> str:
    readings = (
        ("{:.0f} °C", condition.temperature_c),
        ("thermal state {}", condition.thermal_state),
        ("throttling", condition.throttling or None),
        ("CPU {:.0f} MHz", condition.clock_mhz),
        ("GPU {:.0f} MHz", condition.gpu_clock_mhz),
        ("battery {:.0f}%", condition.battery_percent),
        ("charging", condition.charging or None),
        ("power mode {}", condition.power_mode),
    )
    return ", ".join(form.format(value) for form, value in readings if value is not None)


def _describe_change(change: Change) -> str:
    verdict = "REGRESSED" if change.regressed else "no regression"
    if not change.regressed and change.slower_by > change.tolerance:
        verdict = "slower, but within the noise; time it for longer to tell"
    return (
        f"{verdict}: {change.earlier_ms:.2f} ms before, {change.median_ms:.2f} ms now ({change.slower_by:+.1%}), "
        f"with a tolerance of {change.tolerance:.1%} and noise of {change.noise:.1%}"
    )
