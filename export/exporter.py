"""The export pipeline: capture, decide the precision, lower, convert, and write the bundle."""

import importlib.metadata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.fx import GraphModule

from burstport.bundle import Bundle, Entry, Manifest, is_forward, write_manifest
from burstport.errors import BurstportError
from burstport.signature import Signature

from ..runtime.parity.layers import take_fingerprints
from ..runtime.parity.reference import save_reference
from ..runtime.pipeline import pipeline_for
from .capture import capture
from .conversion import Conversion, converter_settings
from .converter_errors import explained
from .cost import total_multiply_adds
from .cuda_packages import substituted
from .destination import whole_bundle
from .eager import eval_mode
from .examples import ExampleInputs
from .golden import write_golden
from .graph import calls, module_name
from .lowerings.winograd import as_stored
from .missing_operators import listing_missing_operators
from .quantization.calibration import Calibration, Sample, gather_samples
from .quantization.layers import is_learned
from .request import ExportRequest, check_request
from .self_check import check_trace, run_once
from .subject import Subject, describe


def export(
    module: nn.Module,
    example_inputs: ExampleInputs | None,
    out: str | Path,
    target: str = "executorch",
    precision: str | None = None,
    *,
    signature: Signature | None = None,
    tile: int | None = None,
    sizes: Sequence[tuple[int, int]] = (),
    calibration: Calibration | None = None,
    max_drop: float | None = None,
    gate: Mapping[str, float] | None = None,
    branches: str = "refuse",
    overwrite: bool = False,
    **options: object,
) -> Bundle:
    """Write `module`, at the sizes of `example_inputs`, as a bundle in the folder `out`.

    `example_inputs` are positional, or a dict of keywords; whatever is not a tensor is fixed at its value. A built-in
    network may take None. `precision` defaults to fp32, where the target has it.
    `signature` says which of a user's tensors are pictures, where export should not infer it.
    `tile` is the side to export the pictures at, and each (height, width) of `sizes` adds an entry point.
    `calibration` lists real inputs: captures, photos, .npz files, or tuples of arguments. `max_drop` is the most
    decibels that int8 may lose. `gate` replaces figures of the gate that int8 aims at and `verify` applies.
    `branches="traced"` keeps the side of each branch on data that the example inputs take.
    `overwrite` replaces an earlier bundle, and nothing else. `options` are the target's own.
    """
    out, calibrated = Path(out), calibration is not None
    request = check_request(
        out,
        target,
        precision,
        overwrite=overwrite,
        options=options,
        calibrated=calibrated,
        max_drop=max_drop,
        gate=gate,
    )
    if not isinstance(module, nn.Module):
        raise BurstportError(f"Only a torch.nn.Module can be exported, not {type(module).__name__}.")
    with whole_bundle(out, overwrite=overwrite) as folder, eval_mode(module), substituted(module), converter_settings():
        # Ranges wide enough for noise would waste int8's levels. A traced branch follows the example itself.
        replace_noise = request.precision == "int8" and branches != "traced"
        subject = describe(module, example_inputs, signature, tile=tile, sizes=sizes, replace_noise=replace_noise)
        samples, calibrated_on = gather_samples(subject, calibration, request.precision, max_drop)
        entries = {
            name: _write_entry(subject, name, request, samples[name], folder, branches) for name in subject.entry_points
        }
        tools = {name: importlib.metadata.version(name) for name in ("burstport", "torch", *request.target.packages)}
        tools |= request.target.tools()
        steps = pipeline_for(subject.description).write_host_steps(folder) if subject.description else None
        identity = (subject.name, target, request.precision, subject.trained, subject.description)
        manifest = Manifest(*identity, tools, steps, entries, request.options, calibrated_on)
        manifest = replace(manifest, gate=request.limits, notes=subject.notes)
        write_manifest(folder, manifest)
    return Bundle(out, manifest)


def _write_entry(
    subject: Subject, name: str, request: ExportRequest, samples: list[Sample], folder: Path, branches: str
) -> Entry:
    target, interface = request.target, subject.interface(name)
    inputs, outputs, cases = interface.inputs, interface.outputs, interface.cases
    examples = [torch.tensor(array) for array in cases[0].inputs]
    module = subject.entry_points[name].module
    with listing_missing_operators(module, examples, request):
        program = capture(module, examples, branches=branches)
    traced_branches = program.meta["traced_branches"]
    untraced = cases[min(1, len(cases) - 1)]
    check_trace(program, outputs, untraced)
    reference, artifact = f"reference/{name}.safetensors", name + target.suffix
    (folder / "reference").mkdir(exist_ok=True)
    save_reference(program, folder / reference)
    golden = write_golden(folder, name, cases, outputs, folder / reference, request.gate)

    multiply_adds = total_multiply_adds(program)
    # Without calibration data, these only show a layer that overflows, or whose weights cannot bear rounding.
    samples = samples or [Sample(tuple(map(torch.from_numpy, case.inputs))) for case in cases]
    conversion = Conversion(program, name, request, samples, outputs, cases)
    plan, simulation = conversion.plan, None
    if plan:
        if is_forward(name):
            plan.refuse_if_nothing_is_reduced()
        simulation = f"reference/{name}-{request.precision}.safetensors"
        save_reference(plan.simulation, folder / simulation)

    job = conversion.job(program, inputs, outputs, folder / artifact)
    weights = _stored_weights(job.program)
    with listing_missing_operators(module, examples, request), explained(job.program, target.name):
        converted = vars(target.convert(job))
        run_once(target.name, job, untraced, plan.simulation if plan else None)
    undelegated_layers = converted.pop("undelegated_layers")
    return Entry(
        *(artifact, inputs, outputs, golden, reference, multiply_adds, dict(conversion.lowerings_used)),
        **converted,
        fingerprints=take_fingerprints(job.path, weights),
        quantization=plan.summarize(job.program, undelegated_layers) if plan else None,
        simulation=simulation,
        traced_branches=traced_branches,
        feedback=interface.feedback,
    )


def _stored_weights(program: GraphModule) -> list[tuple[str, np.ndarray]]:
    return [(module_name(n), as_stored(x, n)) for n in calls(program) for x in n.all_input_nodes if is_learned(x)]
