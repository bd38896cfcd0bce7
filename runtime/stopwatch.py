"""Times one artifact in a process of its own, so that load time and memory are those of a fresh start.

Run as a module, it reads a `Request` as JSON from standard input and writes a `Timing` to `Request.result`.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import psutil

from burstport.bundle import Case
from burstport.errors import BurstportError

from .runners import find_runner

WARM_UP_RUNS = 2
FEWEST_RUNS, MOST_RUNS, ENOUGH_SECONDS = 10, 1000, 2.0


@dataclass(frozen=True)
class Request:
    target: str
    artifact: str
    inputs: str
    result: str
    threads: int
    iterations: int | None
    profile: bool


@dataclass(frozen=True)
class Timing:
    load_ms: float
    first_run_ms: float
    runs_ms: list[float]
    peak_memory_bytes: int  # what loading and running added to the process
    operators_ms: dict[str, float]


def time_artifact(
    target: str, artifact: Path, inputs: list[np.ndarray], threads: int, iterations: int | None, *, profile: bool = True
) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        request = Request(target, str(artifact), f"{folder}/in.npz", f"{folder}/out.json", threads, iterations, profile)
        Case("timed", inputs, []).save(Path(request.inputs))
        # -P keeps the working folder, which may be a bundle, off the import path.
        command = [sys.executable, "-P", "-c", f"import {__name__} as stopwatch; stopwatch.main()"]
        done = subprocess.run(command, input=json.dumps(asdict(request)), capture_output=True, text=True)
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
            raise BurstportError(f"Timing {artifact} failed: {cause}")
        return Timing(**json.loads(Path(request.result).read_text()))


def main() -> None:
    request = Request(**json.load(sys.stdin))
    runner_type, inputs = find_runner(request.target), list(np.load(request.inputs, allow_pickle=False).values())
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    runner = runner_type(Path(request.artifact), request.threads)
    load_ms = 1000 * (time.perf_counter() - start)

    def timed() -> float:
        start = time.perf_counter()
        runner(inputs)
        return 1000 * (time.perf_counter() - start)

    first, *warm = (timed() for _ in range(1 + WARM_UP_RUNS))
    count = request.iterations or int(np.clip(1000 * ENOUGH_SECONDS / min(warm), FEWEST_RUNS, MOST_RUNS))
    runs = [timed() for _ in range(count)]
    timing = Timing(load_ms, first, runs, _peak_memory() - before, runner.profile(inputs) if request.profile else {})
    Path(request.result).write_text(json.dumps(asdict(timing)))


def _peak_memory() -> int:
    if sys.platform == "linux":  # getrusage would report the parent's peak there
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
