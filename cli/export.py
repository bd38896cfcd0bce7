"""`burstport export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from burstport.errors import BurstportError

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
from .output import progress, results

if TYPE_CHECKING:
    from burstport.bundle import Entry, Manifest, Quantization


def register(app: typer.Typer) -> None:
    app.command("export")(export)


def export(
    model: Model,
    output: Output,
    target: TargetName = "executorch",
    precision: Precision = None,
    weights: Weights = None,
    tile: Annotated[int | None, typer.Option(help="Side of a built-in network's tile.")] = None,
    input_shape: InputShapes = None,
    calibration: Calibration = None,
    max_drop: Annotated[
        float | None, typer.Option(metavar="DB", help="Keep the fewest layers in float that lose no more than this.")
    ] = None,
    branches: Annotated[
        str, typer.Option(help="For a branch on data: refuse, or traced to keep the side that the example takes.")
    ] = "refuse",
    option: Options = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a network to a bundle for one runtime."""
    from burstport.models import Network

    from ..export import export
    from ..export.programs import open_program
    from ..export.quantization.plan import BudgetError
    from ..export.request import check_request
    from ..export.tile_size import with_tile

    choices = parse_options(option)
    options = check_request(
        output, target, precision, overwrite=overwrite, options=choices, calibrated=bool(calibration), max_drop=max_drop
    ).options
    program = open_program(model, weights, parse_shapes(input_shape))
    module, inputs = program.module, program.example_inputs
    if tile is not None:
        if not isinstance(module, Network) or inputs is not None:
            raise BurstportError("--tile is for the built-in networks. Yours is exported at its example inputs' size.")
        with_tile(module, tile)
    try:
        with progress.status(f"Exporting for {target}"):
            bundle = export(
                module,
                inputs,
                output,
                target,
                precision,
                signature=program.signature,
                calibration=calibration or None,
                max_drop=max_drop,
                branches=branches,
                overwrite=overwrite,
                **options,
            )
    except BudgetError as error:
        results.print(_sensitivity_table(error.measured))
        raise
    _summarize(output, bundle.manifest)


def _summarize(output: Path, manifest: "Manifest") -> None:
    calibrated = f", calibrated on {manifest.calibration}" if manifest.calibration else ""
    results.print(
        f"Wrote {output}: {manifest.name} for {manifest.target} in {manifest.precision}{calibrated}.", soft_wrap=True
    )
    if manifest.trained is False:
        results.print("Its weights are untrained: good for timing and parity, not for pictures. See --weights.")
    for name, entry in manifest.entry_points.items():
        calls = "" if entry.delegate_calls is None else f", delegate calls: {entry.delegate_calls}"
        results.print(f"  {name}: {entry.multiply_adds / 1e6:,.0f} M multiply-adds{calls}")
        if manifest.description is None:
            _summarize_tensors(entry)
        for place in entry.traced_branches:
            results.print(f"    a branch on data is fixed as traced: {place}", soft_wrap=True)
        for op in entry.outside_delegate:
            results.print(f"    outside the delegate: {op.count} × {op.operator} in {op.module or 'the network'}")
        if entry.quantization:
            _summarize_precision(entry.quantization)


def _summarize_tensors(entry: "Entry") -> None:
    from ..runtime.parity.verify import ONLY_TRACED

    specs = entry.inputs + entry.outputs
    for spec in specs:
        how = "assumed to be" if spec.assumed else "declared as"
        results.print(f"    {spec.name}: {spec.dtype} {tuple(spec.shape)}, {how} {spec.meaning()}", soft_wrap=True)
    if any(spec.assumed for spec in specs):
        results.print("    If an assumption is wrong, return a burstport.export.Signature from the build function.")
    if entry.inputs and len(entry.golden) == 1:
        progress.print(f"Warning: this bundle will not pass `verify` as it is. {ONLY_TRACED}", soft_wrap=True)


def _summarize_precision(chosen: "Quantization") -> None:
    work = sum(layer.multiply_adds for layer in chosen.layers) or 1
    groups: dict[str, list[int]] = {}
    for layer in chosen.layers:
        groups.setdefault(layer.precision + (layer.reason and f" ({layer.reason})"), []).append(layer.multiply_adds)
    for name, costs in sorted(groups.items(), key=lambda item: -sum(item[1])):
        results.print(f"    {name}: {len(costs)} of {len(chosen.layers)} layers, {sum(costs) / work:.1%} of their work")
    if any(layer.drop is not None for layer in chosen.layers):
        results.print(_sensitivity_table(chosen))
        assumed = f", taking fp32 to score {chosen.assumed_psnr:g} dB without a truth" if chosen.assumed_psnr else ""
        results.print(f"    Together they lose {chosen.drop:.3f} dB in simulation{assumed}.")


def _sensitivity_table(chosen: "Quantization") -> Table:
    numbers = (Column(name, justify="right") for name in ("Loses alone, dB", "M multiply-adds", "Weights"))
    table = Table(Column("Layer", overflow="fold"), *numbers, "Precision", box=None)
    for layer in sorted((x for x in chosen.layers if x.drop is not None), key=lambda x: -(x.drop or 0)):
        cost = f"{layer.multiply_adds / 1e6:,.1f}", f"{layer.weights:,}"
        table.add_row(layer.module or "the network", f"{layer.drop:.4f}", *cost, layer.precision)
    return table
