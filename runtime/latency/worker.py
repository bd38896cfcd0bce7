"""The Python runner: it serves one job of protocol.py, on this computer or on a Linux board."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError

from ..devices import protocol
from ..devices.protocol import Reply, Request
from ..runners import TIMED_EVIDENCE, find_runner


def main() -> None:
    job = Path(sys.argv[1])
    try:
        request = Request.read(job)
        if hasattr(signal, "alarm"):  # no handler, so it ends the process even inside native code
            signal.alarm(request.timeout)
        _keep_to(request.cores)
        serve(job, request, announce=lambda line: print(line, flush=True))
    except (BurstportError, OSError) as error:
        print(error_line(error), flush=True)
        sys.exit(2)


def error_line(error: Exception) -> str:
    return protocol.ERROR + " ".join(str(error).split())


def serve(job: Path, request: Request, announce: Callable[[str], object] = lambda _: None) -> None:
    started = time.perf_counter()
    runner_type: Any = find_runner(request.target)
    emulated = runner_type.evidence not in TIMED_EVIDENCE
    if emulated and request.hardware_only:
        raise BurstportError(
            f"A bundle for {request.target} is only {runner_type.evidence} there ({runner_type.runtime}), and so has "
            "no latency. Choose its target hardware with --device."
        )
    cases, threads = request.read_cases(job), request.threads or _usable_cores()
    options = {} if request.compute_units == "all" else {"compute_units": request.compute_units}
    resident, loading = _memory()[0], time.perf_counter()
    runner = runner_type(job / request.artifact, threads, **options)
    load_ms, has_own_clock = _ms_since(loading), hasattr(runner, "time")

    def timed() -> float:
        if has_own_clock:
            return runner.time(cases[0])
        start = time.perf_counter()
        runner(cases[0])
        return _ms_since(start)

    start = time.perf_counter()
    first_outputs = runner(cases[0])
    first_run_ms = _ms_since(start)
    outputs = [_copies(first_outputs), *(_copies(runner(inputs)) for inputs in cases[1:])]
    for _ in range(request.warm_up):
        timed()

    announce(protocol.TIMING_BEGINS)
    runs_ms: list[float] = []
    began = time.perf_counter()
    while len(runs_ms) < request.most_runs and (
        len(runs_ms) < request.fewest_runs or time.perf_counter() - began < request.seconds
    ):
        runs_ms.append(timed())
    ended = time.perf_counter()
    announce(protocol.TIMING_ENDS)

    reply = Reply(
        peak_memory_bytes=max(0, _memory()[1] - resident),  # before the profiler loads a second copy
        protocol=protocol.VERSION,
        runtime=runner.runtime,
        outputs=protocol.write_arrays(job / protocol.OUTPUTS, outputs),
        load_ms=load_ms,
        first_run_ms=first_run_ms,
        runs_ms=runs_ms,
        timing_began=began - started,
        timing_ended=ended - started,
        threads=threads,
        evidence=runner.evidence if emulated else None,
        unchecked=getattr(runner, "unchecked", None),
        clock="gpu" if has_own_clock else "wall",
        operators_ms=runner.profile(cases[0]) if request.profile else {},
        compute_plan=getattr(runner, "compute_plan", dict)(),
    )
    (job / protocol.REPLY).write_text(json.dumps(asdict(reply)), encoding="utf-8")


def _copies(outputs: list[np.ndarray]) -> list[np.ndarray]:
    """A runtime may write its next outputs over these."""
    return [np.array(output) for output in outputs]


def _ms_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _keep_to(cores: tuple[int, ...]) -> None:
    if not cores:
        return
    if sys.platform != "linux":
        raise BurstportError("Cores can be chosen only on Linux and Android. Leave out --cores.")
    if not set(cores) <= (usable := os.sched_getaffinity(0)):
        raise BurstportError(f"Choose --cores from those that are usable: {','.join(map(str, sorted(usable)))}.")
    os.sched_setaffinity(0, cores)


def _memory() -> tuple[int, int]:
    """Resident bytes now, and at their peak."""
    if sys.platform == "linux":  # getrusage would report the parent's peak there
        status = dict(re.findall(r"(Vm\w+):\s*(\d+)", Path("/proc/self/status").read_text()))
        return 1024 * int(status["VmRSS"]), 1024 * int(status["VmHWM"])
    import psutil

    memory = psutil.Process().memory_info()
    if sys.platform == "win32":
        return memory.rss, memory.peak_wset
    import resource

    return memory.rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    main()
