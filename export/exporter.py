"""The export pipeline: capture, decide the precision, lower, convert, and write the bundle."""

import gc
import importlib.metadata
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from burstport.bundle import Bundle, Entry, Manifest, describe_tensors, whole_bundle, write_manifest
from burstport.errors import BurstportError
from burstport.models import EntryPoint

from ..runtime.host_steps import write_host_steps
from ..runtime.parity.layers import take_fingerprints
from ..runtime.parity.reference import save_reference
from .bounds import mark_reach
from .capture import capture
from .cost import total_multiply_adds
from .cuda_packages import substituted
from .eager import eval_mode
from .golden import golden_cases
from .graph import calls, module_name, value
from .lowerings import assignment, lower, windows
from .quantization.calibration import Calibration, Sample, gather_samples
from .quantization.choice import PLAIN_LAYERS
from .quantization.layers import is_learned
from .quantization.plan import PrecisionPlan
from .request import ExportRequest, check_request
from .self_check import check_trace, explained, run_once
from .subject import describe
from .targets.target import ConversionJob

# For every target, before precision is decided.
COMMON_LOWERINGS = (
    assignment.copy,
    assignment.assign_index,
    assignment.assign_slice,
    windows.even_max_pool,
    *PLAIN_LAYERS,
)


def export(
    module: nn.Module,
    example_inputs: Sequence[Tensor] | Tensor | None,
    out: str | Path,
    target: str = "executorch",
    precision: str | None = None,
    *,
    calibration: Calibration | None = None,
    max_drop: float | None = None,
    overwrite: bool = False,
    **options: object,
) -> Bundle:
    """Write `module`, at the sizes of `example_inputs`, as a bundle in the folder `out`.

    A built-in network may take None for its inputs. `precision` defaults to fp32, where the target has it.
    `calibration` lists real inputs: captures, .npz files, or tuples of arguments. `max_drop` is the most decibels
    that int8 may lose. `overwrite` replaces an earlier bundle, and nothing else. `options` are the target's own.
    """
    out, calibrated = Path(out), calibration is not None
    request = check_request(
        out, target, precision, overwrite=overwrite, options=options, calibrated=calibrated, max_drop=max_drop
    )
    if not isinstance(module, nn.Module):
        raise BurstportError(f"Only a torch.nn.Module can be exported, not {type(module).__name__}.")
    with (
        eval_mode(module),
        substituted(module),
        _quiet_converters(),
        _seldom_collecting(),
        whole_bundle(out) as folder,
    ):
        subject = describe(module, example_inputs)
        samples, calibrated_on = gather_samples(module, subject, request, calibration)
        entries = {
            name: _write_entry(name, entry, request, samples[name], folder)
            for name, entry in subject.entry_points.items()
        }
        tools = {name: importlib.metadata.version(name) for name in ("burstport", "torch", *request.target.packages)}
        steps = write_host_steps(subject.description, folder) if subject.description else None
        identity = (subject.name, target, request.precision, subject.trained, subject.description)
        manifest = Manifest(*identity, tools, steps, entries, request.options, calibrated_on)
        write_manifest(folder, manifest)
    return Bundle(out, manifest)


def _write_entry(name: str, entry: EntryPoint, request: ExportRequest, samples: list[Sample], folder: Path) -> Entry:
    target, cases = request.target, golden_cases(entry)
    program = capture(entry.module, [torch.tensor(array) for array in cases[0].inputs])
    inputs = describe_tensors(entry.inputs, cases[0].inputs)
    outputs = [replace(x, kind=entry.outputs[x.name]) for x in describe_tensors(entry.outputs, cases[0].outputs)]
    golden = {case.name: f"golden/{name}-{case.name}.npz" for case in cases}
    reference, artifact = f"reference/{name}.safetensors", name + target.suffix
    for part in ("golden", "reference"):
        (folder / part).mkdir(exist_ok=True)
    for case in cases:
        case.save(folder / golden[case.name])
    save_reference(program, folder / reference)
    untraced = cases[min(1, len(cases) - 1)]
    check_trace(program, outputs, untraced)

    multiply_adds = total_multiply_adds(program)
    used = lower(program, COMMON_LOWERINGS)
    mark_reach(program)
    decision = simulation = None
    if request.precision != "fp32":
        # These set no range: they only show a layer that overflows, or whose weights cannot bear rounding.
        samples = samples or [Sample(tuple(map(torch.from_numpy, case.inputs))) for case in cases]
        kinds = list(entry.outputs.values())
        # Another entry point runs once a picture: int8 saves it no time, and few pictures cannot span its ranges.
        precision = "int8-weights" if request.precision == "int8" and name != "forward" else request.precision
        decision = PrecisionPlan(program, precision, target.arithmetic, samples, kinds, request.max_drop)
        if name == "forward":
            decision.refuse_if_nothing_is_reduced()
        simulation = f"reference/{name}-{request.precision}.safetensors"
        save_reference(decision.simulation, folder / simulation)
    used += lower(program, target.lowerings_for(request.options))
    program = decision.write(program) if decision else program

    weights, examples = _stored_weights(program), [case.inputs for case in cases]
    job = ConversionJob(program, inputs, outputs, request.precision, request.options, folder / artifact, examples)
    with explained(program, target.name):
        converted = vars(target.convert(job))
        run_once(target.name, job, untraced)
    return Entry(
        *(artifact, inputs, outputs, golden, reference, multiply_adds, dict(used)),
        **converted,
        fingerprints=take_fingerprints(job.path, weights),
        quantization=decision.summary if decision else None,
        simulation=simulation,
    )


def _stored_weights(program: GraphModule) -> list[tuple[str, np.ndarray]]:
    return [(module_name(n), value(x).numpy()) for n in calls(program) for x in n.all_input_nodes if is_learned(x)]


@contextmanager
def _quiet_converters() -> Iterator[None]:
    """They warn about their own internals, which users can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Tracing makes millions of objects, and each full collection walks all of PyTorch's."""
    before = gc.get_threshold()
    gc.set_threshold(200_000, 20, 20)
    try:
        yield
    finally:
        gc.set_threshold(*before)
