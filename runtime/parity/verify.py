"""Proving that a bundle makes the same picture as PyTorch."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from burstport.bundle import Bundle, Case, TensorSpec
from burstport.errors import BurstportError

from ..devices import Artifact, Device, Host, Outcome, Plan, run_artifact
from ..results import Check, Gate, Verification, identify, save_result
from .cases import find_cases
from .gates import GATES, higher_is_better, measure, shortfalls
from .layers import first_diverging_layer


def verify(
    folder: str | Path | Bundle,
    inputs: Sequence[str | Path] = (),
    *,
    device: Device | None = None,
    threads: int | None = None,
    cores: Sequence[int] = (),
    compute_units: str = "all",
    timeout: float | None = None,
    save: bool = True,
    say: Callable[[str], object] = lambda _: None,
) -> Verification:
    """Run a bundle on its golden inputs, or on `inputs`, and compare every output with PyTorch's."""
    plan = Plan(timed=False, threads=threads, cores=cores, compute_units=compute_units, timeout=timeout)
    bundle = Bundle.open(folder)
    gate, changed = GATES[bundle.manifest.precision], bundle.changed_files()
    device = device or Host(in_process=not changed and timeout is None)  # a damaged artifact may crash its runtime
    checks, problems = [], [f"{name} is missing or has changed since the export." for name in changed]
    outcomes: dict[str, Outcome] = {}
    failed: list[tuple[str, Case | None]] = []
    try:  # even if it has changed, to show what the change does to the picture
        for name, cases in find_cases(bundle, inputs).items():
            outcomes[name] = run_artifact(device, Artifact.of(bundle, name), [c.inputs for c in cases], plan, say)
            for case, outputs in zip(cases, outcomes[name].outputs, strict=True):
                checks += (judged := judge(name, bundle.entry(name).outputs, case, outputs, gate))
                failed += [(name, case)] if any(check.problems for check in judged) else []
    except (BurstportError, OSError) as error:
        if not changed:
            raise
        problems.append(str(error))
        failed += [(name, None) for name in bundle.manifest.entry_points if name not in outcomes]
    problems += [f"{c.entry_point}, {c.case} input, {c.output}: {'; '.join(c.problems)}." for c in checks if c.problems]
    layer = first_diverging_layer(bundle, *failed[0]) if failed else None
    problems += [f"The first layer that diverges is {layer}."] if layer else []
    ran = next(iter(outcomes.values()), None)
    result = Verification(
        **identify(bundle),
        evidence=ran.evidence if ran else "unverified",
        runtime=ran.reply.runtime if ran else "no runtime",
        machine=device.machine,
        threads=ran.reply.threads if ran else None,
        cores=sorted(set(cores)),
        compute_units=compute_units,
        passed=bool(checks) and not problems,
        gate=gate,
        worst=_worst(checks),
        checks=checks,
        problems=problems,
        diverging_layer=layer,
        unchecked=ran.reply.unchecked if ran else None,
        compute_plans={name: run.reply.compute_plan for name, run in outcomes.items() if run.reply.compute_plan},
    )
    return save_result(bundle, result) if save else result


def judge(entry_point: str, specs: list[TensorSpec], case: Case, outputs: list[np.ndarray], gate: Gate) -> list[Check]:
    if len(outputs) != len(specs):
        return [Check(entry_point, case.name, "outputs", {}, [f"there are {len(outputs)}, not {len(specs)}"])]
    checks = []
    for spec, actual, expected in zip(specs, outputs, case.outputs, strict=True):
        figures: dict[str, float] = {}
        if actual.shape != expected.shape:
            problems = [f"its shape is {actual.shape}, not {expected.shape}"]
        elif not (np.isfinite(actual).all() and np.isfinite(expected).all()):
            problems = ["it holds NaN or infinity"]
        else:
            figures = measure(actual, expected, spec.kind)
            problems = shortfalls(figures, gate)
        checks.append(Check(entry_point, case.name, spec.name, figures, problems))
    return checks


def _worst(checks: list[Check]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for name, figure in (item for check in checks for item in check.figures.items()):
        worst[name] = (min if higher_is_better(name) else max)(figure, worst.get(name, figure))
    return worst
