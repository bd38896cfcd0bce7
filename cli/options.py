"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `burstport export` wrote.")]
OwnInputs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[INPUT]...", help="A capture's camera files, or .npz files, to use in place of the golden inputs."
    ),
]
Threads = Annotated[int | None, typer.Option(help="CPU threads. Default: one for each physical core.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
