"""`burstport verify`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from .devices import describe_plan, describe_result, print_notes, working_on
from .options import (
    BundlePath,
    ComputeUnits,
    Cores,
    DeviceName,
    GateLimits,
    Json,
    OwnInputs,
    Threads,
    Timeout,
    parse_cores,
    parse_gate,
)
from .output import print_json, results

if TYPE_CHECKING:
    from ..runtime.results import LayerError, Verification


def register(app: typer.Typer) -> None:
    app.command("verify")(verify)


def verify(
    bundle: BundlePath,
    inputs: OwnInputs = None,
    device_name: DeviceName = "host",
    threads: Threads = None,
    cores: Cores = None,
    compute_units: ComputeUnits = "all",
    timeout: Timeout = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Also read each module's result out of the runtime. Needs the exporter.")
    ] = False,
    gate: GateLimits = None,
    json: Json = False,
) -> None:
    """Check that a bundle makes the same picture as PyTorch, here or on a device. Exits 1 if it does not."""
    from burstport.bundle import Bundle

    from .. import runtime

    opened, chosen_cores = Bundle.open(bundle), parse_cores(cores)
    compare_layers = None
    if layers:
        from ..export import layer_check

        compare_layers = layer_check.compare_layers
    with working_on(device_name) as (device, say):
        result = runtime.verify(
            opened,
            inputs or (),
            device=device,
            threads=threads,
            cores=chosen_cores,
            compute_units=compute_units,
            timeout=timeout,
            layers=compare_layers,
            gate=parse_gate(gate),
            say=say,
        )
    if json:
        print_json(asdict(result))
    else:
        _print_result(result)
    print_notes(result, bundle)
    raise typer.Exit(0 if result.passed else 1)


def _print_result(result: Verification) -> None:
    from ..runtime.parity.gates import describe_figure

    table = Table("Entry point", "Input", "Output", "Figures", "", box=None)
    for check in result.checks:
        figures = ", ".join(describe_figure(*item) for item in check.figures.items())
        table.add_row(check.entry_point, check.case, check.output, figures, "FAIL" if check.problems else "ok")
    results.print(table)
    if result.layers:
        results.print(_layer_table(result.layers))
    plans = [f"{name}: {describe_plan(plan)}" for name, plan in result.compute_plans.items()]
    verdict = f"{'Passed' if result.passed else 'FAILED'}: {describe_result(result)}"
    for line in filter(None, (*plans, *result.notes, *result.problems, verdict, result.unchecked)):
        results.print(line, soft_wrap=True)


def _layer_table(layers: list[LayerError]) -> Table:
    table = Table("Entry point", "Input", Column("Module", overflow="fold"), "Relative error", "", box=None)
    for layer in layers:
        error = layer.problem or f"{layer.relative_error:.1e}"
        table.add_row(layer.entry_point, layer.case, layer.origin(), error, "DEPARTS" * layer.departs)
    return table
