"""Proving that a bundle makes the same picture as PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from burstport.bundle import TRACED, Bundle
from burstport.errors import BurstportError
from burstport.vectors import Case

from ..devices import Artifact, Device, Host, Outcome, Plan, RunnerFailed, run_artifact
from ..results import Check, Gate, LayerError, Verification, identify, save_result, without_paths
from .cases import can_run_reference, completed, find_cases
from .drift import run_steps
from .gates import GATES, gate_of, higher_is_better, judge, quality
from .layers import first_diverging_layer

# Runs an artifact on the device being verified, and returns its outputs for one set of inputs.
RunOnDevice = Callable[[Artifact, list[np.ndarray]], list[np.ndarray]]
# `burstport.export.compare_layers`. It converts graphs, which this package cannot, so the caller passes it in.
CompareLayers = Callable[[Bundle, str, Case, RunOnDevice, Callable[[str], object]], list[LayerError]]

ONLY_TRACED = (
    "No input other than the traced one could be made for this network, and that one alone proves too little. "
    "Verify it on .npz files of real inputs, or export it again from a more typical example."
)


def verify(
    folder: str | Path | Bundle,
    inputs: Sequence[str | Path] = (),
    *,
    device: Device | None = None,
    threads: int | None = None,
    cores: Sequence[int] = (),
    compute_units: str = "all",
    timeout: float | None = None,
    layers: CompareLayers | None = None,
    gate: Mapping[str, float] | None = None,
    save: bool = True,
    say: Callable[[str], object] = lambda _: None,
) -> Verification:
    """Run a bundle on its golden inputs, or on `inputs`, and compare every output with PyTorch's.

    With `layers=burstport.export.compare_layers`, also read each module's result out of the runtime. `gate` replaces
    figures of the bundle's gate, as in `{"psnr": 38}`.
    """
    plan = Plan(timed=False, threads=threads, cores=cores, compute_units=compute_units, timeout=timeout)
    bundle = Bundle.open(folder)
    limits, changed = gate_of(bundle, gate), bundle.changed_files()
    # A damaged artifact may crash its runtime, and so may a graph with a faulty kernel.
    device = device or Host(in_process=not changed and timeout is None and layers is None and compute_units == "all")
    checks, problems = list[Check](), [f"{name} is missing or has changed since the export." for name in changed]
    outcomes: dict[str, Outcome] = {}
    judged: dict[str, list[Case]] = {}
    failed: dict[str, Case | None] = {}  # each entry point's first failing case, or None if it did not run
    drift: dict[str, list[float]] = {}

    def run(artifact: Artifact, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return run_artifact(device, artifact, [arrays], plan).outputs[0]

    def untraced(name: str) -> Case:
        return next((case for case in judged[name] if case.name != TRACED), judged[name][0])

    def compare_layers(name: str) -> list[LayerError]:
        return layers(bundle, name, failed.get(name) or untraced(name), run, say) if layers else []

    try:  # even if it has changed, to show what the change does to the picture
        for name, cases in find_cases(bundle, inputs).items():
            judged[name] = [completed(bundle, name, case) for case in cases]
            outcomes[name] = run_artifact(device, Artifact.of(bundle, name), [c.inputs for c in cases], plan, say)
            for case, outputs in zip(judged[name], outcomes[name].outputs, strict=True):
                checks += (found := judge(name, bundle.entry(name).outputs, case, outputs, limits))
                if any(check.problems for check in found):
                    failed.setdefault(name, case)
            problems += [ONLY_TRACED] if _is_only_traced(bundle, name, cases) else []
            if bundle.entry(name).feedback and can_run_reference(bundle):
                steps = list(run_steps(bundle, name, untraced(name), partial(run, Artifact.of(bundle, name)), limits))
                drift[name] = [score for step in steps if (score := quality(step)) is not None]
                checks += next((step for step in steps if any(check.problems for check in step)), steps[-1])
    except (BurstportError, OSError) as error:
        if not changed:
            if layers and isinstance(error, RunnerFailed):
                device.describe_runner(bundle.manifest.target)  # a missing prerequisite is no module's fault
            culprit = _first_departure(compare_layers(name)) if isinstance(error, RunnerFailed) else None
            if culprit is None:
                raise
            raise RunnerFailed(f"{error} The first module that goes wrong is {culprit.describe()}.") from error
        problems.append(without_paths(str(error), bundle.folder, *inputs).replace(device.name, device.machine.device))
        failed |= {name: None for name in bundle.manifest.entry_points if name not in outcomes}

    problems += [f"{c.entry_point}, {c.case} input, {c.output}: {'; '.join(c.problems)}." for c in checks if c.problems]
    layer_errors = [layer for name in outcomes for layer in compare_layers(name)]
    if departure := _first_departure([layer for layer in layer_errors if layer.entry_point in failed]):
        layer: str | None = departure.module or bundle.manifest.name
        problems.append(f"In the runtime, the first module that departs from PyTorch is {departure.describe()}.")
    elif layer := first_diverging_layer(bundle, *next(iter(failed.items())), limits) if failed else None:
        problems.append(f"The first layer that diverges is {layer}.")
    ran = outcomes.get("forward") or next(iter(outcomes.values()), None)  # a survey may run in another precision
    result = Verification(
        **identify(bundle),
        evidence=ran.evidence if ran else "unverified",
        runtime=ran.reply.runtime if ran else "no runtime",
        machine=device.machine,
        threads=ran.reply.threads if ran else None,
        cores=sorted(set(cores)),
        compute_units=compute_units,
        passed=bool(checks) and not problems,
        gate=limits,
        worst=_worst(checks),
        checks=checks,
        problems=problems,
        diverging_layer=layer,
        unchecked=ran.reply.unchecked if ran else None,
        compute_plans={name: run.reply.compute_plan for name, run in outcomes.items() if run.reply.compute_plan},
        notes=[*_notes(bundle, judged), *_drift_notes(bundle, drift), *_gate_notes(bundle, limits)],
        drift=drift,
        layers=layer_errors,
    )
    return save_result(bundle, result) if save else result


def _is_only_traced(bundle: Bundle, entry_point: str, cases: list[Case]) -> bool:
    entry = bundle.entry(entry_point)
    if not entry.inputs or len(entry.golden) > 1:
        return False
    traced = bundle.golden(entry_point, next(iter(entry.golden))).inputs
    return all(all(map(np.array_equal, case.inputs, traced, strict=True)) for case in cases)


def _first_departure(layers: list[LayerError]) -> LayerError | None:
    return next((layer for layer in layers if layer.departs), None)


def _notes(bundle: Bundle, judged: dict[str, list[Case]]) -> Iterator[str]:
    for name, cases in judged.items():
        outputs = bundle.entry(name).outputs
        yield from (f"{spec.name} was assumed to be {spec.meaning()}." for spec in outputs if spec.assumed)
        for at, spec in enumerate(outputs):
            if any(at in case.rounding_errors for case in cases):
                yield (
                    f"{spec.name} was judged against its rounded golden output, without PyTorch. "
                    "That rounding counts as error, so the true figures are better."
                )
            if spec.kind == "index" and not all(at in case.tolerances for case in cases):
                yield f"{spec.name} was judged by the share that differs, since this bundle does not record ties."


def _drift_notes(bundle: Bundle, drift: dict[str, list[float]]) -> Iterator[str]:
    for name, entry in bundle.manifest.entry_points.items():
        if scores := drift.get(name):
            yield (
                f"Fed its own state, {name} drifts from {scores[0]:.1f} dB against PyTorch to {scores[-1]:.1f} dB "
                f"after {len(scores)} steps; the lowest is {min(scores):.1f} dB."
            )
        elif entry.feedback and not can_run_reference(bundle):
            yield f"The drift of {name} was not measured. That needs PyTorch and the bundle's reference."


def _gate_notes(bundle: Bundle, gate: Gate) -> Iterator[str]:
    usual = vars(GATES[bundle.manifest.precision])
    if own := [f"{name} {limit:g} (not {usual[name]:g})" for name, limit in vars(gate).items() if limit != usual[name]]:
        yield f"The gate is the user's own: {', '.join(own)}."


def _worst(checks: list[Check]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for name, figure in (item for check in checks for item in check.figures.items()):
        worst[name] = (min if higher_is_better(name) else max)(figure, worst.get(name, figure))
    return worst
