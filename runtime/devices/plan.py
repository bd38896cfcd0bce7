"""What to run on a device, and how: the caller's side of a job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from burstport.bundle import Bundle
from burstport.errors import BurstportError

from ..engine import thread_count

MAX_RUNS, MAX_SECONDS, MAX_CORES = 1_000_000, 6 * 3600, 1024


@dataclass(frozen=True)
class Artifact:
    target: str
    path: Path
    inputs: Sequence[str] = ()  # names, for runtimes that go by name
    outputs: Sequence[str] = ()
    built_with: Mapping[str, str] = field(default_factory=dict)  # the manifest's tool versions and target options

    @classmethod
    def of(cls, bundle: Bundle, entry_point: str = "forward") -> Artifact:
        entry, manifest = bundle.entry(entry_point), bundle.manifest
        inputs, outputs = ([spec.name for spec in specs] for specs in (entry.inputs, entry.outputs))
        return cls(manifest.target, bundle.path(entry.artifact), inputs, outputs, manifest.tools | manifest.options)


@dataclass(frozen=True)
class Plan:
    """How to run an artifact. By default it is timed for about two seconds. None means the device's own default."""

    timed: bool = True
    iterations: int | None = None
    sustained: float | None = None  # seconds of runs, with the sensors watched
    profile: bool = False
    threads: int | None = None
    cores: Sequence[int] = ()
    compute_units: str = "all"
    cool_down: float | None = None  # the longest wait, in seconds
    timeout: float | None = None  # for the whole job, besides `sustained`

    def __post_init__(self) -> None:
        if self.threads is not None:
            thread_count(self.threads)
        limits = (
            ("number of iterations", self.iterations, 1, MAX_RUNS),
            ("number of seconds of a sustained run", self.sustained, 1, MAX_SECONDS),
            ("number of seconds to cool down", self.cool_down, 0, MAX_SECONDS),
            ("timeout in seconds", self.timeout, 1, MAX_SECONDS),
            *(("number of a core", core, 0, MAX_CORES - 1) for core in self.cores),
        )
        for name, value, low, high in limits:
            if value is not None and not low <= value <= high:
                raise BurstportError(f"The {name} is from {low} to {high}, not {value}.")
        if self.iterations and self.sustained:
            raise BurstportError("A sustained run goes by the clock. Give --iterations or --sustained, not both.")
