"""`burstport verify`."""

from dataclasses import asdict

import typer
from rich.table import Table

from .options import BundlePath, Json, OwnInputs, Threads
from .output import print_json, results


def register(app: typer.Typer) -> None:
    app.command("verify")(verify)


def verify(bundle: BundlePath, inputs: OwnInputs = None, threads: Threads = None, json: Json = False) -> None:
    """Check that a bundle makes the same picture as PyTorch. Exits 1 if it does not."""
    from .. import runtime
    from ..runtime.parity import describe_figure

    result = runtime.verify(bundle, inputs or (), threads=threads)
    if json:
        print_json(asdict(result))
    else:
        table = Table("Entry point", "Input", "Output", "Figures", "", box=None)
        for check in result.checks:
            figures = ", ".join(describe_figure(*item) for item in check.figures.items())
            table.add_row(check.entry_point, check.case, check.output, figures, "FAIL" if check.problems else "ok")
        results.print(table, *result.problems, sep="\n")
        results.print(
            f"{'Passed' if result.passed else 'FAILED'}: {result.name} in {result.precision}, with {result.runtime} "
            f"on {result.machine.chip}. Evidence: {result.evidence}."
        )
    raise typer.Exit(0 if result.passed else 1)
