"""The one protocol between a driver and a runner, whether that is Python, C++ or Swift.

A job is a folder. The driver writes the artifact, `request.txt` and `inputs.bin`; the runner adds `outputs.bin` and,
last, `reply.json`. A runner that fails prints `ERROR` and a sentence, and SIGALRM ends one that outstays its timeout.

A job with an `idle_timeout` goes on after its reply, with the artifact still loaded. The runner removes `inputs.bin`
and prints `BATCH_DONE`. The driver fetches the results, sends a new `inputs.bin` and then `next.txt`, whose one line
is the number of cases. The runner removes that and its last results, and runs the batch. The driver ends the job by
killing the runner.

This file and worker.py are copied to Linux boards, so they need only Python 3.10 and NumPy.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError

from ..runners import Evidence

VERSION = 2
REQUEST, INPUTS, OUTPUTS, REPLY = "request.txt", "inputs.bin", "outputs.bin", "reply.json"
NEXT_BATCH = "next.txt"
# Lines on standard output.
ERROR, TIMING_BEGINS, TIMING_ENDS = "burstport-error: ", "burstport-timing-begins", "burstport-timing-ends"
BATCH_DONE = "burstport-batch-done"

_NUMBERS = (
    "cases",
    "threads",
    "warm_up",
    "min_runs",
    "max_runs",
    "timeout",
    "idle_timeout",
    "profile",
    "hardware_only",
)


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Request:
    """It is saved as text, a key and its value to a line, which C++ reads without a JSON parser."""

    target: str
    artifact: str  # its name in the job's folder
    inputs: tuple[InputSpec, ...]  # inputs.bin holds them case by case, row-major and little-endian
    outputs: tuple[str, ...]  # names, for runtimes that go by name
    cases: int  # each runs once for its outputs; the first is then timed
    threads: int  # 0 leaves it to the runner
    cores: tuple[int, ...]
    compute_units: str
    warm_up: int
    min_runs: int  # runs go on for `seconds`, within these bounds
    max_runs: int
    seconds: float
    timeout: int  # for each batch, in seconds
    profile: int
    hardware_only: int  # refuse to run if the target would be emulated or replayed
    idle_timeout: int = 0  # seconds to wait for another batch; 0 ends the job after the first
    parts: tuple[str, ...] = ()  # for a device that takes no folders: where each file `part-N` belongs

    def write(self, job: Path) -> None:
        rows: list[tuple[str, object]] = [("protocol", VERSION)]
        rows += [(key, getattr(self, key)) for key in ("target", "artifact", "compute_units", "seconds", *_NUMBERS)]
        rows += [("core", core) for core in self.cores]
        rows += [("input", " ".join(map(str, [x.dtype, len(x.shape), *x.shape, x.name]))) for x in self.inputs]
        rows += [("output", name) for name in self.outputs]
        rows += [("part", path) for path in self.parts]
        if broken := [value for _, value in rows if not str(value).isprintable()]:
            raise BurstportError(f"The name {broken[0]!r} holds a control character. Rename it and export again.")
        (job / REQUEST).write_bytes("".join(f"{key} {value}\n" for key, value in rows).encode())

    @classmethod
    def read(cls, job: Path) -> "Request":
        rows = [line.partition(" ")[::2] for line in (job / REQUEST).read_text(encoding="utf-8").splitlines()]
        last = dict(rows)
        if last.get("protocol") != str(VERSION):
            raise BurstportError(f"This runner speaks protocol {VERSION}, not {last.get('protocol')}.")
        fields: dict[str, Any] = {key: int(last[key]) for key in _NUMBERS}
        return cls(
            target=last["target"],
            artifact=last["artifact"],
            compute_units=last["compute_units"],
            seconds=float(last["seconds"]),
            cores=tuple(int(value) for key, value in rows if key == "core"),
            inputs=tuple(_parse_input(value) for key, value in rows if key == "input"),
            outputs=tuple(value for key, value in rows if key == "output"),
            parts=tuple(value for key, value in rows if key == "part"),
            **fields,
        )

    def read_cases(self, job: Path) -> list[list[np.ndarray]]:
        with (job / INPUTS).open("rb") as file:
            return [
                [np.fromfile(file, x.dtype, int(np.prod(x.shape))).reshape(x.shape) for x in self.inputs]
                for _ in range(self.cases)
            ]


@dataclass(frozen=True)
class ArrayLayout:
    """Where an array lies in a file. It may be channels-last or padded; the driver reorders it."""

    dtype: str
    shape: list[int]
    strides: list[int]  # in elements
    offset: int  # in bytes, into outputs.bin

    def read(self, data: bytes) -> np.ndarray:
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "biufc":
            raise ValueError(f"{self.dtype} is not a type of number")
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.array(np.ndarray(self.shape, dtype, data, self.offset, strides), order="C")


@dataclass(frozen=True)
class Condition:
    """A device's sensors at one moment. None means that the device does not report it."""

    seconds: float = 0.0  # since the timed runs began
    temperature_c: float | None = None  # the hottest sensor
    thermal_state: str | None = None  # in the system's own words
    throttling: bool | None = None
    clock_mhz: float | None = None  # the fastest CPU core
    clock_limit_mhz: float | None = None  # the mean of the cores' ceilings, which heat lowers
    battery_percent: float | None = None
    charging: bool | None = None
    power_mode: str | None = None
    gpu_clock_mhz: float | None = None
    gpu_clock_limit_mhz: float | None = None


@dataclass(frozen=True)
class Reply:
    protocol: int
    runtime: str  # its name and version
    outputs: list[list[ArrayLayout]]  # by case
    load_ms: float
    first_run_ms: float
    cases_ms: list[float]  # each case's one run
    runs_ms: list[float]
    timing_began: float  # in seconds since the runner started
    timing_ended: float
    peak_memory_bytes: int  # what loading and running added to the process
    threads: int | None = None
    evidence: Evidence | None = None  # None for the real runtime, whose evidence is the device's
    unchecked: str | None = None  # what a replay did not check
    clock: str = "wall"  # or "gpu", between its own events and without transfers; or "tool", see benchmark_tool.py
    operators_ms: dict[str, float] = field(default_factory=dict)
    compute_plan: dict[str, int] = field(default_factory=dict)  # how many operators the runtime gives to each unit
    conditions: list[Condition] = field(default_factory=list)  # from a runner whose driver cannot look meanwhile


def write_arrays(path: Path, cases: Iterable[Sequence[np.ndarray]]) -> list[list[ArrayLayout]]:
    """Write arrays end to end, row-major."""
    with path.open("wb") as file:

        def write(array: np.ndarray) -> ArrayLayout:
            strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
            layout = ArrayLayout(array.dtype.name, list(array.shape), strides, file.tell())
            file.write(np.asarray(array, array.dtype.name).tobytes())
            return layout

        return [[write(array) for array in arrays] for arrays in cases]


def _parse_input(text: str) -> InputSpec:
    dtype, rank, rest = text.split(" ", 2)
    *shape, name = rest.split(" ", int(rank))
    return InputSpec(name, dtype, tuple(map(int, shape)))
