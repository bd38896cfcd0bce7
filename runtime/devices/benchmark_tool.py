"""Timing an artifact with its runtime's own benchmark tool, in place of a runner of ours.

Such a tool reports only a mean. So a script launches it several times, and each launch counts as one timed run.
"""

import json
import shlex
import shutil
import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

from ..runners import import_named, target_runtime
from . import native, protocol
from .device import RunnerFailed
from .protocol import Reply, Request

LOG = "tool.log"


class BenchmarkTool(Protocol):
    name: str

    def find(self, platform: str) -> Path:
        """The program on this computer. Raises BurstportError with how to get it."""

    def arguments(
        self, artifact: Path, compute_units: str, threads: int, warm_up: int, seconds: float
    ) -> list[str]: ...

    def read(self, log: str) -> tuple[list[dict[str, float]], dict[str, int]]: ...


def tool_for(target: str) -> BenchmarkTool | None:
    name = target_runtime(target).benchmark_tool
    return import_named(name) if name else None


def add_to_job(tool: BenchmarkTool, platform: str, job: Path, request: Request) -> None:
    """Add the tool, and a script in the C++ runner's place. The inputs are removed, since the tool takes none."""
    (job / protocol.INPUTS).unlink()
    (job / "runner").mkdir()
    shutil.copyfile(tool.find(platform), job / "runner" / "tool")
    settings = request.compute_units, request.threads, request.warm_up, request.seconds / request.min_runs
    pinning = ["taskset", f"{sum(1 << core for core in request.cores):x}"] if request.cores else []
    command = shlex.join([*pinning, "runner/tool", *tool.arguments(job / request.artifact, *settings)])
    lines = [
        "chmod 700 runner/tool",
        f"n=0; while [ $n -lt {request.min_runs} ]; do n=$((n + 1))",
        f"{command} >>{LOG} 2>&1 || {{ code=$?; cause=$(grep ERROR {LOG} | head -n 1)",
        f'[ -n "$cause" ] && echo "{protocol.ERROR}$cause" || tail -n 1 {LOG}; exit $code; }}',
        "done",
    ]
    (job / "runner" / native.PROGRAM).write_bytes("".join(f"{line}\n" for line in lines).encode())


def write_reply(tool: BenchmarkTool, job: Path) -> None:
    """Turn the fetched log into the reply that a runner would have written."""
    request = Request.read(job)
    try:
        launches, plan = tool.read((job / LOG).read_text(encoding="utf-8", errors="replace"))
        if len(launches) != request.min_runs:
            raise ValueError("it printed no results")
    except ValueError as error:
        raise RunnerFailed(f"Cannot use {tool.name}: {error}. Get its latest release.") from error
    runs_ms = [launch["mean_ms"] for launch in launches]
    reply = Reply(
        protocol.VERSION,
        tool.name,
        outputs=[[]] * request.cases,
        load_ms=statistics.median(launch["load_ms"] for launch in launches),
        first_run_ms=statistics.median(launch["first_run_ms"] for launch in launches),
        cases_ms=runs_ms[:1] * request.cases,
        runs_ms=runs_ms,
        timing_began=0,
        timing_ended=max(request.seconds, sum(runs_ms) / 1000),
        peak_memory_bytes=round(max(launch["memory_bytes"] for launch in launches)),
        threads=request.threads or None,
        unchecked=f"{tool.name} ran on made-up inputs, so its outputs were not checked.",
        clock="tool",
        compute_plan=plan,
    )
    (job / protocol.OUTPUTS).touch()
    (job / protocol.REPLY).write_text(json.dumps(asdict(reply)), encoding="utf-8")
