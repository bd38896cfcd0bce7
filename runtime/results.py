"""The one format of results from every device, and their place inside a bundle."""

import hashlib
import json
import os
import re
import secrets
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from burstport.bundle import RESULTS, Bundle
from burstport.errors import BurstportError
from burstport.files import whole_file
from burstport.machine import Machine

from .devices.jetson import Energy
from .devices.protocol import Condition
from .runners import Evidence

FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Result:
    format_version: int = FORMAT_VERSION
    kind: str
    name: str
    target: str
    precision: str
    export: str  # a digest of the bundle's files, which tells this export from an earlier one in the same folder
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    evidence: Evidence
    runtime: str
    machine: Machine
    threads: int | None
    cores: list[int]
    compute_units: str
    warnings: list[str] = field(default_factory=list)
    saved_as: str | None = None  # within the bundle


@dataclass(frozen=True)
class Gate:
    """The limits that an output must meet. Decibels are relative to the expected picture's own peak."""

    psnr: float
    tone_mapped_psnr: float
    worst_region_psnr: float
    shadow_cast: float  # the most that one channel's mean may shift against another's
    banding: float  # the highest step where the picture should be smooth
    relative_error: float  # the most, for outputs that are not pictures
    differing_indices: float  # the largest share, for a version 1 bundle, which does not record where scores tie
    wrong_indices: float = 0  # the largest share that may differ where the scores do not tie


@dataclass(frozen=True)
class Check:
    """One output, on one input."""

    entry_point: str
    case: str
    output: str
    figures: dict[str, float]
    problems: list[str]


@dataclass(frozen=True)
class LayerError:
    """How far one module's result, read out of the runtime, is from PyTorch's."""

    entry_point: str
    case: str
    module: str
    source: str  # the file and line of its last operator
    relative_error: float | None  # None if there is a `problem`
    departs: bool  # it is the first in its entry point to go wrong
    problem: str | None = None

    def origin(self) -> str:
        return (self.module or "the network") + (f" ({self.source})" if self.source else "")

    def describe(self) -> str:
        return f"{self.origin()}: {self.problem or f'relative error {self.relative_error:.2g}'}"


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    kind: Literal["verify"] = "verify"
    passed: bool
    gate: Gate
    worst: dict[str, float]  # each figure at its worst, over all checks
    checks: list[Check]
    problems: list[str]  # every reason for failing, as a sentence
    diverging_layer: str | None = None
    compute_plans: dict[str, dict[str, int]] = field(default_factory=dict)  # by entry point
    unchecked: str | None = None  # of a replay: one sentence on what its pass says nothing about
    notes: list[str] = field(default_factory=list)  # what was assumed in judging
    layers: list[LayerError] = field(default_factory=list)  # from `verify --layers`, in the order that they run
    # Of a recurrent network, by entry point: decibels against PyTorch at each step, each being fed its own state.
    drift: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Latency:
    """Of one entry point."""

    input_shapes: list[list[int]]
    load_ms: float
    first_run_ms: float
    median_ms: float
    p90_ms: float
    spread: float  # interquartile range over the median
    clock: str  # "wall"; "gpu", between its own events and without transfers; or "tool", a mean for each launch
    noisy: bool
    throttled: bool
    slowdown: float | None  # of a sustained run: its last tenth against its first
    timeline_ms: list[float]  # of a sustained run: the median of each tenth of its length
    peak_memory_bytes: int
    multiply_adds_per_second: float
    energy: Energy | None
    conditions: list[Condition]  # before, during and after the runs
    compute_plan: dict[str, int]  # how many operators the runtime gives to each unit
    operators_ms: dict[str, float]  # slowest first, from a separate run with the profiler on
    runs_ms: list[float]


@dataclass(frozen=True)
class CaptureTime:
    """Derived from the tiles' medians, not measured, and the network only: no decoding, registration or colour."""

    megapixels: float
    tiles: int
    derived_ms: float
    derived_sustained_ms: float | None  # at the speed that a sustained run ended with


@dataclass(frozen=True, kw_only=True)
class Benchmark(Result):
    kind: Literal["bench"] = "bench"
    sustained_seconds: float | None
    ms_per_megapixel: float | None  # derived from the tile's median, halo included; the network only
    capture: CaptureTime | None
    entry_points: dict[str, Latency]
    quality_db: float | None = None  # against PyTorch, on the input that was timed
    artifact_bytes: int | None = None


@dataclass(frozen=True)
class Evaluation:
    """What the report shows of a result of `evaluate`."""

    protocol: str
    pictures: int
    evidence: Evidence
    cases: dict[str, dict[str, dict[str, float]]]  # mean scores, by case and method


_KINDS: dict[str, type[Verification | Benchmark]] = {"verify": Verification, "bench": Benchmark}
# The folders of a path that starts at a root. A folder's name may hold spaces, but not the end of a clause.
_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:|~|\.\.)?[/\\](?:(?:(?![.,] | /)[^/\\:\n]){1,64}[/\\])+""")
_V1_REPLAY = re.compile("^a replay of | in place of TensorRT")  # version 1 called these runtimes emulated


def identify(bundle: Bundle) -> dict[str, Any]:
    """The fields that tie a result to its bundle."""
    manifest = bundle.manifest
    digest = hashlib.sha256(json.dumps(manifest.files, sort_keys=True).encode()).hexdigest()[:16]
    return {"name": manifest.name, "target": manifest.target, "precision": manifest.precision, "export": digest}


def without_paths(text: str, *known: str | Path) -> str:
    """Cut each path in a message down to its last part. Results get shared, and folders name people and projects."""
    spellings = {str(spelling) for path in map(Path, known) for spelling in (path.parent, path.resolve().parent)}
    for folder in sorted(spellings - {".", os.sep}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\s'\"(]){re.escape(folder + os.sep)}", "", text)
    return _FOLDERS.sub("", text)


def save_result[AnyResult: Result](bundle: Bundle, result: AnyResult) -> AnyResult:
    """Save a result in the bundle under a new name, and return it. If it cannot be saved, it gains a warning."""
    stamp = datetime.fromisoformat(result.created).strftime("%Y%m%dT%H%M%SZ")
    saved = replace(result, saved_as=f"{RESULTS}/{stamp}-{result.kind}-{secrets.token_hex(6)}.json")
    warning = _write(bundle, str(saved.saved_as), asdict(saved))
    return replace(result, warnings=[*result.warnings, warning]) if warning else saved


def save_evaluation(bundle: Bundle, report: dict[str, Any]) -> str | None:
    """Keep a report of `evaluate` in the bundle. Returns a warning if it cannot be saved."""
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S%fZ")
    return _write(bundle, f"{RESULTS}/evaluation-{identify(bundle)['export']}-{stamp}.json", report)


def read_evaluations(bundle: Bundle) -> list[Evaluation]:
    """The reports that `evaluate` saved for this export, oldest first."""
    evaluations = []
    for path in sorted((bundle.folder / RESULTS).glob(f"evaluation-{identify(bundle)['export']}-*.json")):
        try:
            evaluations.append(msgspec.convert(json.loads(path.read_bytes()), Evaluation))
        except ValueError as error:
            raise BurstportError(f"{path} is damaged, or is no result of evaluate. Move it away.") from error
    return evaluations


def _write(bundle: Bundle, name: str, fields: dict[str, Any]) -> str | None:
    try:
        with whole_file(bundle.path(name)) as scratch:
            scratch.write_text(json.dumps(fields, allow_nan=False), encoding="utf-8")
    except (OSError, BurstportError) as error:
        system = error.__cause__ or error
        cause = system.strerror if isinstance(system, OSError) else f"{RESULTS} is not a writable folder inside it"
        return f"This result was not saved in the bundle ({cause}). Keep it with --json."
    return None


def read_results(folder: str | Path | Bundle, *, earlier_exports: bool = False) -> list[Verification | Benchmark]:
    """A bundle's saved results, oldest first. Those of an export that it has replaced are left out unless asked for."""
    bundle = Bundle.open(folder)
    results = [read_result(path) for path in (bundle.folder / RESULTS).glob("[0-9]*Z-*.json")]
    export = identify(bundle)["export"]
    return sorted((r for r in results if earlier_exports or r.export == export), key=lambda result: result.created)


def read_result(path: str | Path) -> Verification | Benchmark:
    """A saved result, or what `--json` printed."""
    try:
        fields = json.loads(Path(path).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to read it.")
        if fields["format_version"] == 1 and fields["evidence"] == "emulated" and _V1_REPLAY.search(fields["runtime"]):
            fields |= {
                "evidence": "replayed",
                "unchecked": "The target's own runtime never loaded or ran the artifact.",
            }
        return msgspec.convert(fields, _KINDS[fields["kind"]])
    except OSError as error:
        raise BurstportError(f"Cannot read {path} ({error.strerror}). Give a result's .json file.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BurstportError(f"{path} is damaged, or is no result of verify or bench. Move it away.") from error
