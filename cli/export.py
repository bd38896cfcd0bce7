"""`burstport export`."""

from pathlib import Path
from typing import Annotated

import typer

from burstport.errors import BurstportError

from .output import progress, results


def register(app: typer.Typer) -> None:
    app.command("export")(export)


def export(
    model: Annotated[
        str, typer.Argument(help="A model such as mca-ssm:paper, a checkpoint, FILE.pt2 or FILE.py:FUNCTION.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle's folder.")],
    target: Annotated[str, typer.Option(help="executorch or onnx.")] = "executorch",
    precision: Annotated[str, typer.Option(help="fp32.")] = "fp32",
    weights: Annotated[Path | None, typer.Option(help="Weights in place of the shipped ones.")] = None,
    tile: Annotated[int | None, typer.Option(help="Side of a built-in network's tile.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier bundle.")] = False,
) -> None:
    """Convert a network to a bundle for one runtime."""
    from burstport.models import Network

    from ..export import exporter
    from ..export.programs import open_program
    from ..export.subject import with_tile

    exporter.check_request(output, target, precision, overwrite=overwrite)
    module, inputs = open_program(model, weights)
    if tile is not None:
        if not isinstance(module, Network) or inputs is not None:
            raise BurstportError("--tile is for the built-in networks. Yours is exported at its example inputs' size.")
        with_tile(module, tile)
    with progress.status(f"Exporting for {target}"):
        manifest = exporter.export(module, inputs, output, target, precision, overwrite=overwrite).manifest

    results.print(f"Wrote {output}: {manifest.name} for {target} in {precision}.", soft_wrap=True)
    if manifest.trained is False:
        results.print("Its weights are untrained: good for timing and parity, not for pictures. See --weights.")
    for name, entry in manifest.entry_points.items():
        calls = "" if entry.delegate_calls is None else f", delegate calls: {entry.delegate_calls}"
        results.print(f"  {name}: {entry.multiply_adds / 1e6:,.0f} M multiply-adds{calls}")
        for stray in entry.outside_delegate:
            results.print(
                f"    outside the delegate: {stray.count} × {stray.operator} in {stray.module or 'the network'}"
            )
