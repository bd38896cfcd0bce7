"""`burstport export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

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
    parse_sizes,
)
from .options import GateLimits, parse_gate
from .output import progress, results

if TYPE_CHECKING:
    from burstport.bundle import Entry, Manifest, Quantization
    from burstport.description import Description, Wiring

NOTABLE_OVERLAP = 2


def register(app: typer.Typer) -> None:
    app.command("export")(export)


def export(
    model: Model,
    output: Output,
    target: TargetName = "executorch",
    precision: Precision = None,
    weights: Weights = None,
    tile: Annotated[
        int | None, typer.Option(help="Side of the tile, in place of the network's or its example's.")
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="HEIGHTxWIDTH", help="A further input size for your network. Repeatable."),
    ] = None,
    input_shape: InputShapes = None,
    calibration: Calibration = None,
    max_drop: Annotated[
        float | None, typer.Option(metavar="DB", help="Keep the fewest layers in float that lose no more than this.")
    ] = None,
    gate: GateLimits = None,
    branches: Annotated[
        str, typer.Option(help="For a branch on data: refuse, or traced to keep the side that the example takes.")
    ] = "refuse",
    option: Options = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a network to a bundle for one runtime."""
    from ..export import export
    from ..export.programs import open_program
    from ..export.quantization.plan import BudgetError
    from ..export.request import check_request

    choices, limits, sizes = parse_options(option), parse_gate(gate), parse_sizes(size)
    options = check_request(
        output,
        target,
        precision,
        overwrite=overwrite,
        options=choices,
        calibrated=bool(calibration),
        max_drop=max_drop,
        gate=limits,
    ).options
    program = open_program(model, weights, parse_shapes(input_shape))
    try:
        with progress.status(f"Exporting for {target}"):
            bundle = export(
                program.module,
                program.example_inputs,
                output,
                target,
                precision,
                signature=program.signature,
                tile=tile,
                sizes=sizes,
                calibration=calibration or None,
                max_drop=max_drop,
                gate=limits,
                branches=branches,
                overwrite=overwrite,
                **options,
            )
    except BudgetError as error:
        results.print(_sensitivity_table(error.measured))
        raise
    _summarize(output, bundle.manifest)


def _summarize(output: Path, manifest: Manifest) -> None:
    calibrated = f", calibrated on {manifest.calibration}" if manifest.calibration else ""
    results.print(
        f"Wrote {output}: {manifest.name} for {manifest.target} in {manifest.precision}{calibrated}.", soft_wrap=True
    )
    if manifest.trained is False:
        results.print("Its weights are untrained: good for timing and parity, not for pictures. See --weights.")
    for name, entry in manifest.entry_points.items():
        calls = "" if entry.delegate_calls is None else f", delegate calls: {entry.delegate_calls}"
        results.print(f"  {name}: {entry.multiply_adds / 1e6:,.0f} M multiply-adds{calls}")
        if manifest.trained is None:
            _summarize_tensors(entry)
        for place in entry.traced_branches:
            results.print(f"    a branch on data is fixed as traced: {place}", soft_wrap=True)
        for op in entry.outside_delegate:
            results.print(f"    outside the delegate: {op.count} × {op.operator} in {op.module or 'the network'}")
        if entry.quantization:
            _summarize_precision(entry.quantization)
    for description in manifest.description.sizes if manifest.description else ():
        if description.wiring:
            _summarize_wiring(description, description.wiring, manifest.entry_points[description.wiring.entry_point])
    for note in manifest.notes:
        results.print(note, soft_wrap=True)


def _summarize_wiring(description: Description, wiring: Wiring, entry: Entry) -> None:
    from ..runtime.pipeline import pipeline_class
    from ..runtime.tiling import describe_tiling_error

    height, width = description.tile_size
    frames = f", {description.frames} frames at a time" * (description.frames > 1)
    title = pipeline_class(description.capture).title
    lines = [f"It runs on {title}{frames}, at ×{description.scale}, in tiles of {height}x{width}."]
    for spec, port in zip(entry.inputs, wiring.inputs, strict=True):
        lines.append(f"  {spec.name} is given {port.picture or 'its example value'}")
    lines.append(f"  {entry.outputs[wiring.output_index].name} is read as {wiring.output.picture}")
    if not wiring.local:
        lines.append(f"  It sees past such a tile, so tiles are blended. {describe_tiling_error(wiring)}")
    else:
        lines.append(f"  With a halo of {description.halo}, on a grid of {description.multiple}, tiles match one pass.")
        work = height * width / ((height - 2 * description.halo) * (width - 2 * description.halo))
        if work > NOTABLE_OVERLAP:
            lines.append(f"  They compute each pixel {work:.0f} times. Export with a larger --tile to run faster.")
    results.print("\n".join(lines), soft_wrap=True)


def _summarize_tensors(entry: Entry) -> None:
    from ..runtime.parity.verify import ONLY_TRACED

    specs = entry.inputs + entry.outputs
    for spec in specs:
        how = "assumed to be" if spec.assumed else "declared as"
        results.print(f"    {spec.name}: {spec.dtype} {tuple(spec.shape)}, {how} {spec.meaning()}", soft_wrap=True)
    for source, destination in entry.feedback.items():
        results.print(f"    {source} is fed back to {destination}")
    if any(spec.assumed for spec in specs):
        results.print("    If an assumption is wrong, return a burstport.export.Signature from the build function.")
    if entry.inputs and len(entry.golden) == 1:
        progress.print(f"Warning: this bundle will not pass `verify` as it is. {ONLY_TRACED}", soft_wrap=True)


def _summarize_precision(chosen: Quantization) -> None:
    work = sum(layer.multiply_adds for layer in chosen.layers) or 1
    groups: dict[str, list[int]] = {}
    for layer in chosen.layers:
        groups.setdefault(layer.precision + (layer.reason and f" ({layer.reason})"), []).append(layer.multiply_adds)
    for name, costs in sorted(groups.items(), key=lambda item: -sum(item[1])):
        results.print(f"    {name}: {len(costs)} of {len(chosen.layers)} layers, {sum(costs) / work:.1%} of their work")
    if any(layer.drop is not None or layer.gate_margin is not None for layer in chosen.layers):
        results.print(_sensitivity_table(chosen))
        assumed = f", taking fp32 to score {chosen.assumed_psnr:g} dB without a truth" if chosen.assumed_psnr else ""
        results.print(f"    Together they lose {chosen.drop:.3f} dB in simulation{assumed}.")


def _sensitivity_table(chosen: Quantization) -> Table:
    """What each layer costs when it alone is quantized, the worst first."""
    measured = [x for x in chosen.layers if x.drop is not None or x.gate_margin is not None]
    columns: dict[str, tuple[str, list[float | None]]] = {
        "Loses alone, dB": ("{:.4f}", [x.drop for x in measured]),
        "Gate margin alone, dB": ("{:+.1f}", [x.gate_margin for x in measured]),
        "M multiply-adds": ("{:,.1f}", [x.multiply_adds / 1e6 for x in measured]),
        "Weights": ("{:,.0f}", [float(x.weights) for x in measured]),
    }
    shown = {title: column for title, column in columns.items() if any(x is not None for x in column[1])}
    table = Table(Column("Layer", overflow="fold"), *(Column(x, justify="right") for x in shown), "Precision", box=None)
    for at, layer in sorted(enumerate(measured), key=lambda pair: (-(pair[1].drop or 0), pair[1].gate_margin or 0)):
        cells = ("" if values[at] is None else form.format(values[at]) for form, values in shown.values())
        table.add_row(layer.module or "the network", *cells, layer.precision)
    return table
