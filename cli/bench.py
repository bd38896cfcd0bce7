"""`burstport bench`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.table import Column, Table

from .options import BundlePath, Json, OwnInputs, Threads
from .output import print_json, progress, results

OPERATORS_SHOWN = 10


def register(app: typer.Typer) -> None:
    app.command("bench")(bench)


def bench(
    bundle: BundlePath,
    inputs: OwnInputs = None,
    threads: Threads = None,
    iterations: Annotated[int | None, typer.Option(help="Timed runs. Default: about two seconds' worth.")] = None,
    json: Json = False,
) -> None:
    """Measure a bundle's latency and memory, and where its time goes."""
    from .. import runtime

    with progress.status("Timing"):
        result = runtime.bench(bundle, inputs or (), threads=threads, iterations=iterations)
    if json:
        print_json(asdict(result))
        return
    results.print(
        f"{result.name} in {result.precision}, with {result.runtime} on {result.machine.chip}, "
        f"threads: {result.threads}. Evidence: {result.evidence}."
    )
    for name, latency in result.entry_points.items():
        results.print(
            f"\n{name}: median {latency.median_ms:.2f} ms, p90 {latency.p90_ms:.2f} ms, spread {latency.spread:.1%} "
            f"over {len(latency.runs_ms)} runs\n"
            f"load {latency.load_ms:.1f} ms, first run {latency.first_run_ms:.1f} ms, "
            f"peak memory {latency.peak_memory_bytes / 1e6:.0f} MB, "
            f"{latency.multiply_adds_per_second / 1e9:.1f} G multiply-adds a second"
        )
        table = Table("Operator", Column("ms", justify="right"), Column("Share", justify="right"), box=None)
        total = sum(latency.operators_ms.values()) or 1
        for operator, milliseconds in list(latency.operators_ms.items())[:OPERATORS_SHOWN]:
            table.add_row(operator, f"{milliseconds:.2f}", f"{milliseconds / total:.0%}")
        results.print(table)
    if result.ms_per_megapixel:
        results.print(f"\n{result.ms_per_megapixel:.0f} ms a megapixel, derived from one tile; the network only.")
