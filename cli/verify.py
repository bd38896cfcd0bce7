"""`burstport verify`."""

from dataclasses import asdict

import typer
from rich.table import Table

from .devices import describe_plan, describe_result, print_notes, working_on
from .options import BundlePath, ComputeUnits, Cores, DeviceName, Json, OwnInputs, Threads, Timeout, parse_cores
from .output import print_json, results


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
    json: Json = False,
) -> None:
    """Check that a bundle makes the same picture as PyTorch, here or on a device. Exits 1 if it does not."""
    from burstport.bundle import Bundle

    from .. import runtime
    from ..runtime.parity.gates import describe_figure

    opened, chosen_cores = Bundle.open(bundle), parse_cores(cores)
    with working_on(device_name) as (device, say):
        result = runtime.verify(
            opened,
            inputs or (),
            device=device,
            threads=threads,
            cores=chosen_cores,
            compute_units=compute_units,
            timeout=timeout,
            say=say,
        )
    if json:
        print_json(asdict(result))
    else:
        table = Table("Entry point", "Input", "Output", "Figures", "", box=None)
        for check in result.checks:
            figures = ", ".join(describe_figure(*item) for item in check.figures.items())
            table.add_row(check.entry_point, check.case, check.output, figures, "FAIL" if check.problems else "ok")
        plans = [f"{name}: {describe_plan(plan)}" for name, plan in result.compute_plans.items()]
        results.print(table, *plans, *result.problems, sep="\n")
        results.print(f"{'Passed' if result.passed else 'FAILED'}: {describe_result(result)}")
    print_notes(result, bundle)
    raise typer.Exit(0 if result.passed else 1)
