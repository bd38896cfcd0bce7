"""`burstport report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from .output import progress, results


def register(app: typer.Typer) -> None:
    app.command("report")(report)


def report(
    sources: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="Bundles, and results as .json files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    measure: Annotated[bool, typer.Option(help="Verify and time here each bundle that has no results yet.")] = True,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing page.")] = False,
) -> None:
    """Write one self-contained web page of pictures, parity and latency."""
    from ..runtime.report import write_report

    with progress.status("Reading") as status:
        write_report(sources, output, measure=measure, overwrite=overwrite, say=lambda text: status.update(Text(text)))
    results.print(f"Wrote {output}.", soft_wrap=True)
