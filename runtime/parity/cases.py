"""The inputs that a bundle is verified and timed on: its golden vectors, or a user's own."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from burstport.bundle import Bundle
from burstport.errors import BurstportError
from burstport.vectors import Case

from ..array_files import read_call, split_array_files
from ..engine import Method
from ..pipeline import record_captures
from .gates import gate_of
from .reference import load_reference
from .ties import index_tolerances

TILES_PER_CAPTURE = 4


class ReferenceEngine:
    """A bundle's float graphs in PyTorch, behind the same interface as the bundle."""

    fixed_size = True

    def __init__(self, bundle: Bundle) -> None:
        bundle.require_intact("reference/")
        self.description = bundle.manifest.description
        self.methods = {
            name: load_reference(bundle.path(e.reference)) for name, e in bundle.manifest.entry_points.items()
        }

    def __getitem__(self, entry_point: str) -> Method:
        return self.methods[entry_point]


def find_cases(bundle: Bundle, inputs: Sequence[str | Path] = ()) -> dict[str, list[Case]]:
    """Return the cases of each entry point. `inputs` are a capture, photos, .npz files, or folders of those."""
    if not inputs:
        return {name: [bundle.golden(name, c) for c in e.golden] for name, e in bundle.manifest.entry_points.items()}
    reference, named = ReferenceEngine(bundle), dict[str, dict[str, list[np.ndarray]]]()
    array_files, captures = split_array_files([Path(path) for path in inputs])
    for case, path in _short_names(array_files).items():
        call = read_call(path, bundle.sizes)
        named.setdefault(call.entry_point, {})[case] = call.inputs
    for file, calls in record_captures(reference, captures, TILES_PER_CAPTURE) if captures else ():
        for name, tiles in calls.items():
            cases = named.setdefault(name, {})
            cases |= {f"tile {at} ({file.name})": list(x) for at, x in enumerate(tiles, len(cases) + 1)}
    return {
        name: [_with_ties(bundle, name, Case(case, x, reference[name](*x))) for case, x in cases.items()]
        for name, cases in named.items()
    }


def can_run_reference(bundle: Bundle) -> bool:
    return all(map(importlib.util.find_spec, ("torch", "torchvision"))) and not bundle.changed_files("reference/")


def completed(bundle: Bundle, entry_point: str, case: Case) -> Case:
    """Use the reference to add what a golden case does not store, if PyTorch is installed.

    That is the exact values of a packed picture, and for a version 1 bundle, where scores tie. The reference only
    fills in the rounding, so that the stored outputs, which came from the module itself, keep the last word.
    """
    entry = bundle.entry(entry_point)
    lacks_ties = any(spec.kind == "index" for spec in entry.outputs) and not case.tolerances
    if not (case.rounding_errors or lacks_ties) or not can_run_reference(bundle):
        return case
    try:
        case = _with_ties(bundle, entry_point, case) if lacks_ties else case
        exact = load_reference(bundle.path(entry.reference))(*case.inputs) if case.rounding_errors else []
    except BurstportError:  # the reference needs an operator that bundles may not call
        return case
    outputs = list(case.outputs)
    for at, error in case.rounding_errors.items():
        outputs[at] = np.clip(exact[at], outputs[at] - error, outputs[at] + error)
    return replace(case, outputs=outputs, rounding_errors={})


def _with_ties(bundle: Bundle, entry_point: str, case: Case) -> Case:
    entry, error = bundle.entry(entry_point), gate_of(bundle).relative_error
    return replace(case, tolerances=index_tolerances(bundle.path(entry.reference), case.inputs, entry.outputs, error))


def _short_names(paths: list[Path]) -> dict[str, Path]:
    """Results get shared, so a case is named after its file and never after the folders above it."""
    names = [path.name for path in paths]
    return {p.name if names.count(p.name) == 1 else f"{p.name} ({at})": p for at, p in enumerate(paths, 1)}
