"""`burstport tune`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.table import Column, Table

from .devices import working_on
from .export_options import (
    Calibration,
    InputShapes,
    Model,
    Options,
    Output,
    Overwrite,
    Precision,
    TargetName,
    Weights,
    parse_options,
    parse_shapes,
)
from .options import DeviceName, Json
from .output import print_json, results


def register(app: typer.Typer) -> None:
    app.command("tune")(tune)


def tune(
    model: Model,
    output: Output,
    target: TargetName = "executorch",
    precision: Precision = None,
    device: DeviceName = "host",
    tile: Annotated[
        list[int] | None, typer.Option(help="A tile size to try beside the default. May be repeated.")
    ] = None,
    threads: Annotated[list[int] | None, typer.Option(help="A thread count to try likewise.")] = None,
    weights: Weights = None,
    input_shape: InputShapes = None,
    calibration: Calibration = None,
    option: Options = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Export with the lowerings, tile size and thread count that are fastest on a device."""
    from ..export import tune
    from ..export.programs import open_program

    settings: dict[str, Any] = {"calibration": calibration or None, "overwrite": overwrite, **parse_options(option)}
    program = open_program(model, weights, parse_shapes(input_shape))
    with working_on(device) as (chosen, say):
        settings |= {"device": chosen, "tiles": tile, "threads": threads, "say": say, "signature": program.signature}
        manifest = tune(program.module, program.example_inputs, output, target, precision, **settings).manifest
    assert manifest.tuning is not None
    built_in = None if manifest.trained is None else manifest.description
    kept = (manifest.options, built_in and built_in.tile, manifest.tuning.threads)
    if json:
        print_json({"options": kept[0], "tile": kept[1], **asdict(manifest.tuning)})
        return
    numbers = (Column(title, justify="right") for title in ("Tile", "Threads", "Median ms", "ms/MP"))
    table = Table("Options", *numbers, "", box=None)
    for trial in manifest.tuning.trials:
        table.add_row(
            " ".join(map("=".join, trial.options.items())),
            *(str(count or "") for count in (trial.tile, trial.threads)),
            *(f"{time:.2f}" if time else "" for time in (trial.median_ms, trial.ms_per_megapixel)),
            trial.problem or "kept" * ((trial.options, trial.tile, trial.threads) == kept),
        )
    results.print(table)
    results.print(f"Wrote {output}, tuned on {manifest.tuning.chip}. Evidence: {manifest.tuning.evidence}.")
