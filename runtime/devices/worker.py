"""The Python runner: it serves one job of protocol.py, on this computer or on a Linux board."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError

from ..runners import TIMED_EVIDENCE, find_runner
from . import protocol
from .protocol import Reply, Request

DESCRIBE = "--describe"
POLL_SECONDS = 0.005

Announce = Callable[[str], object]  # prints a line of the protocol


def main() -> None:
    """The arguments are a job's folder, or `DESCRIBE` and a target."""
    try:
        if sys.argv[1] == DESCRIBE:
            print(describe_runner(sys.argv[2], hardware_only=True))
            return
        job = Path(sys.argv[1])
        request = Request.read(job)
        _set_alarm(request.timeout)
        _pin_to_cores(request.cores)
        serve(job, request, announce=lambda line: print(line, flush=True))
    except (BurstportError, OSError) as error:
        print(error_line(error), flush=True)
        sys.exit(2)


def error_line(error: Exception) -> str:
    return protocol.ERROR + " ".join(str(error).split())


def describe_runner(target: str, *, hardware_only: bool) -> str:
    """Say what would run `target` in this Python. Raises BurstportError if one of its prerequisites is missing."""
    runner_type: Any = find_runner(target, hardware_only=hardware_only)
    runtime = runner_type.check() if hasattr(runner_type, "check") else runner_type.runtime
    return runtime if runner_type.evidence in TIMED_EVIDENCE else f"{runtime} ({runner_type.evidence})"


def serve(job: Path, request: Request, announce: Announce = lambda _: None) -> None:
    started = time.perf_counter()
    runner_type: Any = find_runner(request.target, hardware_only=bool(request.hardware_only))
    _check_evidence(runner_type, request)
    cases, threads = request.read_cases(job), request.threads or _usable_cores()
    options = {} if request.compute_units == "all" else {"compute_units": request.compute_units}
    resident, loading = _memory()[0], time.perf_counter()
    runner = runner_type(job / request.artifact, threads, **options)
    load_ms, has_own_clock = _ms_since(loading), hasattr(runner, "last_run_ms")
    _check_evidence(runner, request)  # only now may it know that its GPU is a software one
    while True:
        outputs, wall_ms, cases_ms = [], [], []
        for inputs in cases:
            start = time.perf_counter()
            results = runner(inputs)
            wall_ms.append(_ms_since(start))
            cases_ms.append(runner.last_run_ms if has_own_clock else wall_ms[-1])
            outputs.append([np.array(result) for result in results])  # the next run may write over them
        runs_ms, began, ended = _time_runs(runner, cases[0], request, announce)
        reply = Reply(
            peak_memory_bytes=max(0, _memory()[1] - resident),  # before the profiler loads a second copy
            protocol=protocol.VERSION,
            runtime=runner.runtime,
            outputs=protocol.write_arrays(job / protocol.OUTPUTS, outputs),
            load_ms=load_ms,
            first_run_ms=wall_ms[0],
            cases_ms=cases_ms,
            runs_ms=runs_ms,
            timing_began=began - started,
            timing_ended=ended - started,
            threads=threads,
            evidence=None if runner.evidence in TIMED_EVIDENCE else runner.evidence,
            unchecked=getattr(runner, "unchecked", None),
            clock="gpu" if has_own_clock else "wall",
            operators_ms=runner.profile(cases[0]) if request.profile else {},
            compute_plan={} if request.idle_timeout else getattr(runner, "compute_plan", dict)(),
        )
        (job / protocol.REPLY).write_text(json.dumps(asdict(reply)), encoding="utf-8")
        if not request.idle_timeout:
            return
        cases = replace(request, cases=_wait_for_batch(job, request, announce)).read_cases(job)


def _check_evidence(runner: Any, request: Request) -> None:
    if request.hardware_only and runner.evidence not in TIMED_EVIDENCE:
        raise BurstportError(
            f"A bundle for {request.target} is only {runner.evidence} there ({runner.runtime}), and so has "
            "no latency. Choose its target hardware with --device."
        )


def _time_runs(
    runner: Any, inputs: list[np.ndarray], request: Request, announce: Announce
) -> tuple[list[float], float, float]:
    """Warm up, and return each timed run's milliseconds, with the clock's readings before and after them all."""

    def timed() -> float:
        if hasattr(runner, "time"):
            return runner.time(inputs)
        start = time.perf_counter()
        runner(inputs)
        return _ms_since(start)

    for _ in range(request.warm_up):
        timed()
    announce(protocol.TIMING_BEGINS)
    runs_ms: list[float] = []
    began = time.perf_counter()
    while len(runs_ms) < request.max_runs and (
        len(runs_ms) < request.min_runs or time.perf_counter() - began < request.seconds
    ):
        runs_ms.append(timed())
    ended = time.perf_counter()
    announce(protocol.TIMING_ENDS)
    return runs_ms, began, ended


def _wait_for_batch(job: Path, request: Request, announce: Announce) -> int:
    """Tell the driver that this batch is done, and return the number of cases in the next."""
    _set_alarm(0)
    (job / protocol.INPUTS).unlink()
    announce(protocol.BATCH_DONE)
    path, deadline = job / protocol.NEXT_BATCH, time.monotonic() + request.idle_timeout
    while not (line := path.read_bytes() if path.exists() else b"").endswith(b"\n"):  # it may be half copied
        if time.monotonic() > deadline:
            raise BurstportError(f"It got no more inputs for {request.idle_timeout} s, and ended. Try again.")
        time.sleep(POLL_SECONDS)
    for name in (protocol.NEXT_BATCH, protocol.REPLY, protocol.OUTPUTS):
        (job / name).unlink()
    _set_alarm(request.timeout)
    return int(line)


def _set_alarm(seconds: int) -> None:
    if hasattr(signal, "alarm"):  # no handler, so it ends the process even inside native code
        signal.alarm(seconds)


def _ms_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _pin_to_cores(cores: tuple[int, ...]) -> None:
    if not cores:
        return
    if sys.platform != "linux":
        raise BurstportError("Cores can be chosen only on Linux and Android. Leave out --cores.")
    if not set(cores) <= (usable := os.sched_getaffinity(0)):
        raise BurstportError(f"Choose --cores from those that are usable: {','.join(map(str, sorted(usable)))}.")
    os.sched_setaffinity(0, cores)


def _memory() -> tuple[int, int]:
    """Return this process's resident bytes: now, and at their peak."""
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
