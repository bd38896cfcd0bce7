"""A bundle's golden vectors as plain files, which an app's tests can read with no library."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from burstport.bundle import Bundle, Entry
from burstport.errors import BurstportError
from burstport.files import visible_entries, whole_folder
from burstport.vectors import Case

from .cases import completed
from .gates import gate_of

INDEX = "vectors.json"
INDEX_VERSION = 1


def unpack_vectors(folder: str | Path | Bundle, output: str | Path, cases: Sequence[str] = ()) -> Path:
    """Write each tensor of each golden case, or of `cases`, as raw little-endian bytes, and the inputs as an .npz."""
    bundle, output = Bundle.open(folder), Path(output)
    bundle.require_intact("golden/")

    def replaces_nothing() -> list[str]:
        if output.is_dir() and visible_entries(output):
            raise BurstportError(f"{output} is not empty. Choose a new or empty folder.")
        return []

    with whole_folder(output, replaces_nothing, last=INDEX) as scratch:
        listed = [
            _write_case(scratch, name, entry, completed(bundle, name, bundle.golden(name, case)))
            for name, entry in bundle.manifest.entry_points.items()
            for case in dict.fromkeys(cases) or entry.golden
        ]
        index = {"format_version": INDEX_VERSION, "gate": asdict(gate_of(bundle)), "cases": listed}
        (scratch / INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")
    return output


def _write_case(folder: Path, entry_point: str, entry: Entry, case: Case) -> dict[str, Any]:
    stem = "".join(x if x.isalnum() else "-" for x in f"{entry_point}-{case.name}")  # names come from the manifest
    (folder / stem).mkdir()

    def write(name: str, array: np.ndarray) -> dict[str, Any]:
        (folder / stem / f"{name}.bin").write_bytes(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return {"file": f"{stem}/{name}.bin", "dtype": array.dtype.name, "shape": list(array.shape)}

    named: dict[str, Any] = {spec.name: array for spec, array in zip(entry.inputs, case.inputs, strict=True)}
    np.savez(folder / f"{stem}.npz", allow_pickle=False, **named)
    inputs = [{"name": name, **write(f"input_{at}", array)} for at, (name, array) in enumerate(named.items())]
    outputs = [
        {"name": spec.name, **write(f"output_{at}", array), "max_rounding_error": case.rounding_errors.get(at, 0)}
        | ({"tolerance": write(f"tolerance_{at}", case.tolerances[at])} if at in case.tolerances else {})
        for at, (spec, array) in enumerate(zip(entry.outputs, case.outputs, strict=True))
    ]
    return {"entry_point": entry_point, "case": case.name, "inputs": inputs, "outputs": outputs}
