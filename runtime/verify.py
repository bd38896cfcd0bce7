"""Proving that a bundle makes the same picture as PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from burstport.bundle import Bundle, Case, TensorSpec
from burstport.errors import BurstportError

from .cases import find_cases
from .loader import LoadedBundle
from .machine import Machine, this_machine
from .parity import GATES, Gate, higher_is_better, measure, shortfalls
from .runners import Evidence, find_runner

RESULT_VERSION = 1


@dataclass(frozen=True)
class Check:
    """One output, on one input."""

    entry_point: str
    case: str
    output: str
    figures: dict[str, float]
    problems: list[str]


@dataclass(frozen=True)
class Verification:
    passed: bool
    name: str
    target: str
    precision: str
    evidence: Evidence
    runtime: str
    machine: Machine
    gate: Gate
    worst: dict[str, float]  # each figure at its worst, over all checks
    checks: list[Check]
    problems: list[str]  # every reason for failing, as a sentence
    format_version: int = RESULT_VERSION


def verify(
    folder: str | Path | Bundle, inputs: Sequence[str | Path] = (), *, threads: int | None = None
) -> Verification:
    """Run a bundle on its golden inputs, or on `inputs`, and compare every output with PyTorch's."""
    bundle = Bundle.open(folder)
    manifest, runner = bundle.manifest, find_runner(bundle.manifest.target)
    gate, changed = GATES[manifest.precision], bundle.changed_files()
    loaded = LoadedBundle(bundle, threads)  # even if it has changed, to show what the change does to the picture
    checks, problems = [], [f"{name} is missing or has changed since the export." for name in changed]
    try:
        for name, cases in find_cases(bundle, inputs).items():
            for case in cases:
                checks += judge(name, bundle.entry(name).outputs, case, loaded[name](*case.inputs), gate)
    except Exception as error:  # a damaged artifact fails in whatever way its runtime does
        if not changed:
            raise
        problems.append(str(error) if isinstance(error, BurstportError) else f"It does not run: {error}")
    problems += [f"{c.entry_point}, {c.case} input, {c.output}: {'; '.join(c.problems)}." for c in checks if c.problems]
    identity = (manifest.name, manifest.target, manifest.precision, runner.evidence, runner.runtime, this_machine())
    return Verification(bool(checks) and not problems, *identity, gate, _worst(checks), checks, problems)


def judge(entry_point: str, specs: list[TensorSpec], case: Case, outputs: list[np.ndarray], gate: Gate) -> list[Check]:
    checks = []
    for spec, actual, expected in zip(specs, outputs, case.outputs, strict=True):
        if actual.shape != expected.shape:
            figures, problems = {}, [f"its shape is {actual.shape}, not {expected.shape}"]
        elif not (np.isfinite(actual).all() and np.isfinite(expected).all()):
            figures, problems = {}, ["it holds NaN or infinity"]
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
