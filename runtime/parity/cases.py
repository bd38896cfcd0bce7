"""The inputs that a bundle is verified and timed on: its golden vectors, or a user's own."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from burstport.bundle import Bundle, Case
from burstport.errors import BurstportError

from ..engine import Method
from ..host_steps import record_inputs
from ..loader import conform
from .reference import load_reference

TILES_PER_CAPTURE = 4


class ReferenceEngine:
    """A bundle's float graphs in PyTorch, behind the same interface as the bundle."""

    def __init__(self, bundle: Bundle) -> None:
        if changed := bundle.changed_files("reference/"):
            raise BurstportError(f"{bundle.path(changed[0])} is missing or has changed. Export the bundle again.")
        self.description = bundle.manifest.description
        self.methods = {
            name: load_reference(bundle.path(e.reference)) for name, e in bundle.manifest.entry_points.items()
        }

    def __getitem__(self, entry_point: str) -> Method:
        return self.methods[entry_point]


def find_cases(bundle: Bundle, inputs: Sequence[str | Path] = ()) -> dict[str, list[Case]]:
    """Cases for each entry point. `inputs` are one capture's camera files, or .npz files of named arrays."""
    if not inputs:
        return {name: [bundle.golden(name, c) for c in e.golden] for name, e in bundle.manifest.entry_points.items()}
    reference, paths = ReferenceEngine(bundle), [Path(path) for path in inputs]
    if all(path.suffix.lower() == ".npz" for path in paths):
        named = {"forward": {str(path): _read_arrays(path, bundle) for path in paths}}
    else:
        recorded = record_inputs(reference, paths, TILES_PER_CAPTURE)
        named = {name: {f"tile {at}": list(x) for at, x in enumerate(tiles, 1)} for name, tiles in recorded.items()}
    return {
        name: [Case(case, arrays, reference[name](*arrays)) for case, arrays in cases.items()]
        for name, cases in named.items()
    }


def _read_arrays(path: Path, bundle: Bundle) -> list[np.ndarray]:
    specs = bundle.entry("forward").inputs
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return conform(specs, [arrays[spec.name] for spec in specs])
    except (ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
        names = ", ".join(spec.name for spec in specs)
        raise BurstportError(f"{path} must be an .npz file of plain arrays named {names}.") from error
