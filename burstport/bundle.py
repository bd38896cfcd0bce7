"""The bundle: a folder with a manifest, one artifact per entry point, golden vectors and a reference."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np

from burstport.description import Description, OutputKind, Wiring
from burstport.errors import BurstportError, describe_error
from burstport.signature import Picture
from burstport.vectors import Case, read_case

FORMAT_VERSION = 2  # 1 had no packed golden vectors, ties or picture encodings, and opens as it is
MANIFEST = "manifest.json"
RESULTS = "results"  # a folder for what is measured later, which the manifest does not cover
TRACED = "traced"  # the golden case that the network was traced with
PRECISIONS = ("fp32", "fp16", "int8", "int8-weights", "palettized")
_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: list[int]
    dtype: str
    kind: OutputKind = "tensor"
    layout: str = "row-major"  # the order in memory of `shape` as written
    picture: Picture | None = None  # of a user's network; the built-in ones use NCHW in 0…1
    assumed: bool = False  # `kind` and `picture` were inferred from values, not declared

    def as_picture(self) -> Picture | None:
        if self.kind not in ("linear", "display"):
            return None
        return self.picture or Picture(linear=self.kind == "linear")

    def meaning(self) -> str:
        return str(self.as_picture() or ("integers" if self.kind == "index" else "plain numbers"))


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
    gate_margin: float | None = None  # decibels to spare at the gate with only this layer reduced, likewise


@dataclass(frozen=True)
class Quantization:
    layers: list[Layer]
    drop: float | None  # decibels lost on the calibration inputs, simulated in PyTorch
    max_drop: float | None
    assumed_psnr: float | None  # of the float network, if some of those inputs had no truth


@dataclass(frozen=True)
class Fingerprint:
    """A checksum of one layer's weights, which the artifact holds byte for byte."""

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
    traced_branches: list[str] = field(default_factory=list)  # branches on data, kept as the example took them
    feedback: dict[str, str] = field(default_factory=dict)  # output -> the input that it becomes in the next call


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
    gate: dict[str, float] = field(default_factory=dict)  # the user's own limits, in place of the precision's
    notes: list[str] = field(default_factory=list)  # what export decided that the user should know
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 of every other file


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: str | Path | Bundle) -> Bundle:
        if isinstance(folder, Bundle):
            return folder
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise BurstportError(f"{folder} is not a bundle: it has no {MANIFEST}. Make one with `burstport export`.")
        return cls(Path(folder), read_manifest(path))

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def artifacts(self) -> dict[str, Path]:
        return {name: self.path(entry.artifact) for name, entry in self.manifest.entry_points.items()}

    @property
    def sizes(self) -> dict[str, list[TensorSpec]]:
        """The inputs of "forward", and of its copies at other sizes, by entry point."""
        return {name: entry.inputs for name, entry in self.manifest.entry_points.items() if is_forward(name)}

    def path(self, relative: str) -> Path:
        """Return the path of one of the bundle's files or folders, and refuse one that leads outside the bundle.

        Download caches keep each file as a link into a store. Such a link is followed if the file that it leads to
        has the hash in the manifest, so a bundle cannot reach a file whose content its author did not already know.
        """
        if not _is_relative(relative):
            raise DamagedManifest(self.folder / MANIFEST, f"{relative} lies outside the bundle")
        path = self.folder / relative
        for part in (path, *path.rglob("*")):
            name = part.relative_to(self.folder).as_posix()
            if not Path(os.path.realpath(part)).is_relative_to(self.folder.resolve()) and not self._is_intact(name):
                raise BurstportError(
                    f"{name} leads outside the bundle {self.folder}, and not to the file that was exported. "
                    "Export or copy the bundle again."
                )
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
        if case not in entry.golden:
            raise BurstportError(f"{self.folder} has no golden case {case!r}. It has: {', '.join(entry.golden)}.")
        path = self.path(entry.golden[case])
        try:
            found = read_case(case, path, len(entry.inputs), len(entry.outputs))
        except (OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile, zlib.error) as error:
            raise BurstportError(f"{path} is missing, damaged or not as the manifest says. Export it again.") from error
        for spec, array in zip(entry.inputs + entry.outputs, found.inputs + found.outputs, strict=True):
            if (list(array.shape), array.dtype.name) != (spec.shape, spec.dtype):
                raise BurstportError(
                    f"{self.folder / MANIFEST} says that {spec.name} is {spec.dtype} {tuple(spec.shape)}, but it was "
                    f"exported as {array.dtype} {array.shape}. Export the bundle again, and do not edit its manifest."
                )
        return found

    def changed_files(self, under: str = "") -> list[str]:
        """List the files that are not as they were exported, among those whose path starts with `under`."""
        return [name for name in self.manifest.files if name.startswith(under) and not self._is_intact(name)]

    def require_intact(self, under: str = "") -> None:
        """Raise unless every file whose path starts with `under` is as it was exported."""
        if changed := self.changed_files(under):
            raise BurstportError(
                f"{self.folder / changed[0]} is missing or has changed. Export or copy the bundle again."
            )

    def _is_intact(self, name: str) -> bool:
        path = self.folder / name
        return name in self.manifest.files and path.is_file() and _digest(path) == self.manifest.files[name]


def is_forward(entry_point: str) -> bool:
    """Whether it is "forward", or the same graph at another size, such as "forward_256x256"."""
    return entry_point.partition("_")[0] == "forward"


def describe_tensors(names: Iterable[str], arrays: Iterable[np.ndarray]) -> list[TensorSpec]:
    return [TensorSpec(name, list(x.shape), x.dtype.name) for name, x in zip(names, arrays, strict=True)]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Finish a bundle: hash its files into `manifest`, and write that."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / MANIFEST)
    manifest.files.update({path.relative_to(folder).as_posix(): _digest(path) for path in files})
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(manifest)}, indent=1)
    (folder / MANIFEST).write_text(text, encoding="utf-8")


class DamagedManifest(BurstportError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause}). Export the bundle again, with --overwrite.")


def read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DamagedManifest(path, f"it is not JSON: {describe_error(error)}") from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise DamagedManifest(path, "it has no format_version")
    if version > FORMAT_VERSION:
        raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
    try:
        manifest = msgspec.convert(fields, Manifest)
    except (msgspec.ValidationError, BurstportError) as error:
        raise DamagedManifest(path, describe_error(error)) from error
    if cause := next(_contradictions(manifest), None):
        raise DamagedManifest(path, cause)
    return manifest


def _contradictions(manifest: Manifest) -> Iterator[str]:
    """Yield what is wrong with a manifest whose fields all have the right types, as after editing by hand."""
    if manifest.precision not in PRECISIONS:
        yield f"there is no precision {manifest.precision!r}"
    if "forward" not in manifest.entry_points:
        yield "it has no entry point called forward"
    yield from (f"{name} lies outside the bundle" for name in manifest.files if not _is_relative(name))
    for name, entry in manifest.entry_points.items():
        if not entry.golden or not entry.outputs:
            yield f"{name} has no golden cases or no outputs"
        for file in (entry.artifact, entry.reference, entry.simulation or entry.reference, *entry.golden.values()):
            if not _is_relative(file):
                yield f"{file} lies outside the bundle"
            if not any(listed == file or listed.startswith(f"{file}/") for listed in manifest.files):
                yield f"it has no hash of {file}"
        for spec in entry.inputs + entry.outputs:
            picture = spec.as_picture()
            if (
                spec.dtype not in _DTYPES
                or min(spec.shape, default=0) < 0
                or (picture and not picture.fits(spec.shape))
            ):
                yield f"{spec.name} cannot be {spec.dtype} {tuple(spec.shape)}, holding {spec.meaning()}"
        shapes = {spec.name: spec.shape for spec in entry.inputs + entry.outputs}
        if any(x not in shapes or shapes[x] != shapes.get(y) for x, y in entry.feedback.items()):
            yield f"the feedback of {name} does not join tensors of one shape"
        if any(len(x.start) % 2 or x.start.strip("0123456789abcdef") for x in entry.fingerprints):
            yield f"a fingerprint of {name} is not hexadecimal"
    for described in manifest.description.sizes if manifest.description else ():
        if min(described.frames, described.scale, described.multiple, described.tile, described.halo + 1) < 1:
            yield "its description holds a size that is not positive"
        if wiring := described.wiring:
            yield from _miswirings(wiring, manifest.entry_points.get(wiring.entry_point))
        elif not any(spec.shape[-2:] == [described.tile] * 2 for spec in manifest.entry_points["forward"].inputs):
            yield f"no input has the size of its tile, {described.tile}"


def _miswirings(wiring: Wiring, entry: Entry | None) -> Iterator[str]:
    if entry is None or len(wiring.inputs) != len(entry.inputs) or not 0 <= wiring.output_index < len(entry.outputs):
        yield "its description does not fit its entry points"
        return
    if wiring.output.picture is None or not any(port.picture for port in wiring.inputs):
        yield "its description lacks a picture"
    for port, spec in zip(
        [*wiring.inputs, wiring.output], [*entry.inputs, entry.outputs[wiring.output_index]], strict=True
    ):
        if (list(port.shape), port.dtype) != (spec.shape, spec.dtype):
            yield f"by its description, {spec.name} was exported as {port.dtype} {port.shape}"
        if not (port.picture.fits(port.shape) if port.picture else port.values):
            yield f"its description does not say what {spec.name} holds"


def _is_relative(name: str) -> bool:
    """Whether a path stays inside the folder that it starts from, on any system."""
    path = PureWindowsPath(name)  # which splits at both kinds of slash
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
