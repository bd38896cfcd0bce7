"""The bundle: a folder with a manifest, one artifact per entry point, golden vectors and a reference."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from burstport.description import Description, OutputKind
from burstport.errors import BurstportError
from burstport.files import whole_folder

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
RESULTS = "results"  # a folder for what is measured later, which the manifest does not cover


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: list[int]
    dtype: str
    kind: OutputKind = "tensor"
    layout: str = "row-major"  # of `shape` as written; never channels-last


@dataclass(frozen=True)
class UndelegatedOp:
    """Operators of one kind that a module leaves outside the delegate."""

    operator: str
    module: str
    count: int


@dataclass(frozen=True)
class Layer:
    """The precision of one learned layer."""

    module: str
    precision: str
    reason: str  # why it is not the bundle's own
    multiply_adds: int
    weights: int
    drop: float | None  # decibels lost with only this layer reduced, if that was measured


@dataclass(frozen=True)
class Quantization:
    layers: list[Layer]
    drop: float | None  # decibels lost on the calibration inputs, simulated in PyTorch
    max_drop: float | None
    assumed_psnr: float | None  # of the float network, if some of those inputs had no truth


@dataclass(frozen=True)
class Fingerprint:
    """Of weights that the artifact holds byte for byte."""

    module: str
    start: str  # the first bytes, in hexadecimal
    length: int
    crc32: int


@dataclass(frozen=True)
class Entry:
    """One graph of the bundle. Paths are relative to its folder."""

    artifact: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    golden: dict[str, str]  # case name -> .npz of inputs and PyTorch's outputs
    reference: str  # the float graph, which can judge new inputs
    multiply_adds: int
    lowerings: dict[str, int]
    delegate_calls: int | None
    outside_delegate: list[UndelegatedOp]
    arena_bytes: int | None
    nodes: dict[str, str]  # the PyTorch module behind each node
    fingerprints: list[Fingerprint] = field(default_factory=list)  # in the order that the layers run
    quantization: Quantization | None = None
    simulation: str | None = None  # like `reference`, but rounding where the artifact does


@dataclass(frozen=True)
class Trial:
    """One setting that `tune` tried. `problem` says why it has no time, or why its time does not count."""

    options: dict[str, str]
    tile: int | None
    threads: int | None
    median_ms: float | None
    ms_per_megapixel: float | None
    problem: str | None


@dataclass(frozen=True)
class Tuning:
    chip: str
    evidence: str
    threads: int | None  # the default, on that chip
    trials: list[Trial]


@dataclass(frozen=True)
class Manifest:
    name: str
    target: str
    precision: str
    trained: bool | None  # None for a user's own network
    description: Description | None
    tools: dict[str, str]
    host_steps: dict[str, Any] | None
    entry_points: dict[str, Entry]
    options: dict[str, str] = field(default_factory=dict)  # the target's own
    calibration: str | None = None  # what the int8 ranges were measured on
    tuning: Tuning | None = None
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 of every other file


@dataclass(frozen=True)
class Case:
    """Inputs for one entry point, and what PyTorch makes of them."""

    name: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"input_{at}": array for at, array in enumerate(self.inputs)}
        arrays |= {f"output_{at}": array for at, array in enumerate(self.outputs)}
        np.savez(path, allow_pickle=False, **arrays)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: "str | Path | Bundle") -> "Bundle":
        if isinstance(folder, Bundle):
            return folder
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise BurstportError(f"{folder} is not a bundle: it has no {MANIFEST}. Make one with `burstport export`.")
        try:
            return cls(Path(folder), _parse(json.loads(path.read_text(encoding="utf-8")), path))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BurstportError(f"{path} is damaged ({_first_lines(error)}). Export the bundle again.") from error

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def artifacts(self) -> dict[str, Path]:
        return {name: self.path(entry.artifact) for name, entry in self.manifest.entry_points.items()}

    def path(self, relative: str) -> Path:
        path = self.folder / relative
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise BurstportError(f"{self.folder / MANIFEST} points outside its bundle, at {relative}. Export it again.")
        return path

    def tuned_threads(self, chip: str) -> int | None:
        tuning = self.manifest.tuning
        return tuning.threads if tuning and tuning.chip == chip else None

    def entry(self, name: str) -> Entry:
        if name not in self.manifest.entry_points:
            known = ", ".join(self.manifest.entry_points)
            raise BurstportError(f"{self.folder} has no entry point {name!r}. It has: {known}.")
        return self.manifest.entry_points[name]

    def golden(self, entry_point: str, case: str) -> Case:
        entry = self.entry(entry_point)
        path = self.path(entry.golden[case])
        try:
            with np.load(path, allow_pickle=False) as arrays:
                inputs = [arrays[f"input_{at}"] for at in range(len(entry.inputs))]
                return Case(case, inputs, [arrays[f"output_{at}"] for at in range(len(entry.outputs))])
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise BurstportError(f"{path} is missing or damaged. Export the bundle again.") from error

    def changed_files(self, under: str = "") -> list[str]:
        """The files, of those whose path starts with `under`, that are not as they were exported."""
        expected = {name: digest for name, digest in self.manifest.files.items() if name.startswith(under)}
        return [
            name for name in expected if not self.path(name).is_file() or _digest(self.path(name)) != expected[name]
        ]


def describe_tensors(names: Iterable[str], arrays: Iterable[np.ndarray]) -> list[TensorSpec]:
    return [TensorSpec(name, list(x.shape), x.dtype.name) for name, x in zip(names, arrays, strict=True)]


@contextmanager
def whole_bundle(out: Path) -> Iterator[Path]:
    """Like `whole_folder`, but the results of a bundle that it replaces are kept."""
    with whole_folder(out) as folder:
        yield folder
        if (out / RESULTS).is_dir():
            shutil.copytree(out / RESULTS, folder / RESULTS, dirs_exist_ok=True)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Seal a finished bundle: hash its files into the manifest, and write that."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST)
    manifest.files.update({path.relative_to(folder).as_posix(): _digest(path) for path in files})
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(manifest)}, indent=1)
    (folder / MANIFEST).write_text(text, encoding="utf-8")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _parse(fields: dict[str, Any], path: Path) -> Manifest:
    if fields.pop("format_version") > FORMAT_VERSION:
        raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
    return TypeAdapter(Manifest).validate_python(fields)


def _first_lines(error: Exception) -> str:
    return " ".join(str(error).split("[")[0].split())
