"""`burstport vectors`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import BundlePath
from .output import results


def register(app: typer.Typer) -> None:
    app.command("vectors")(vectors)


def vectors(
    bundle: BundlePath,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    cases: Annotated[
        list[str] | None, typer.Option("--case", help="Only this case, such as dark. Repeat for more.")
    ] = None,
) -> None:
    """Unpack a bundle's golden inputs and outputs as plain files, for an app's tests."""
    from ..runtime.parity.unpacking import INDEX, unpack_vectors

    unpack_vectors(bundle, output, cases or ())
    results.print(f"Wrote {output}. {INDEX} lists its files.", soft_wrap=True)
