"""Running one artifact on any device: the path that verify, bench and tune share."""

import hashlib
import math
import os
import platform
import re
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
from pydantic import TypeAdapter

from burstport.bundle import Bundle
from burstport.errors import BurstportError

from ..loader import thread_count
from ..runners import Evidence
from . import jetson, protocol, sensors
from .device import Device, Exit, RunnerFailed, last_line
from .protocol import Condition, Input, Reply, Request

WARM_UP_RUNS, MIN_RUNS, USUAL_MOST_RUNS, USUAL_SECONDS = 2, 10, 1000, 2.0
MAX_RUNS, MAX_SECONDS, MAX_CORES = 1_000_000, 6 * 3600, 1024
TIMEOUT_SECONDS, ENGINE_BUILD_SECONDS = 600, 1800
COMPUTE_UNITS = ("all", "cpu", "cpu-gpu", "cpu-neural-engine")
SAMPLES_WHEN_SUSTAINED = 20
# By number, as Linux, Android and Apple's systems agree on them.
SIGNALS = {4: "an illegal instruction", 5: "a trap", 6: "an abort", 8: "an arithmetic fault", 11: "a memory fault"}
KILLED, TIMED_OUT = 128 + 9, 128 + 14

# Computer, process and a random part: enough to tell an abandoned job from a running one.
JOB_NAME = r"job-[0-9a-f]{8}-\d+-[0-9a-f]{8}"
_COMPUTER = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
_running: set[str] = set()


@dataclass(frozen=True)
class Artifact:
    target: str
    path: Path
    inputs: Sequence[str] = ()  # names, which only Core ML on an iPhone needs
    outputs: Sequence[str] = ()

    @classmethod
    def of(cls, bundle: Bundle, entry_point: str = "forward") -> "Artifact":
        entry = bundle.entry(entry_point)
        names = ([spec.name for spec in specs] for specs in (entry.inputs, entry.outputs))
        return cls(bundle.manifest.target, bundle.path(entry.artifact), *names)


@dataclass(frozen=True)
class Plan:
    """How to run it. By default it is timed for about two seconds, and None is the device's own default."""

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
        for name, value, least, most in limits:
            if value is not None and not least <= value <= most:
                raise BurstportError(f"The {name} is from {least} to {most}, not {value}.")
        if self.iterations and self.sustained:
            raise BurstportError("A sustained run goes by the clock. Give --iterations or --sustained, not both.")
        if self.compute_units not in COMPUTE_UNITS:
            raise BurstportError(f"The compute units are {', '.join(COMPUTE_UNITS)}, not {self.compute_units!r}.")


@dataclass(frozen=True)
class Outcome:
    outputs: list[list[np.ndarray]]  # by case, row-major
    reply: Reply
    evidence: Evidence
    conditions: list[Condition]  # before, during and after the timed runs
    energy: jetson.Energy | None

    @property
    def median_ms(self) -> float:
        return float(np.median(self.reply.runs_ms))


def run_artifact(
    device: Device,
    artifact: Artifact,
    cases: Sequence[Sequence[np.ndarray]],
    plan: Plan | None = None,
    say: Callable[[str], object] = lambda _: None,
) -> Outcome:
    """Bring back the outputs for each case, and the times of the first. The arrays are in the artifact's dtypes."""
    plan = plan or Plan()
    request = _request(device, artifact, cases, plan)
    with _job_folder() as job:
        (shutil.copytree if artifact.path.is_dir() else shutil.copyfile)(artifact.path, job / request.artifact)
        protocol.write_arrays(job / protocol.INPUTS, cases)
        request.write(job)
        try:
            say(f"Preparing {device.name}")
            device.send(job, request)
            wait = device.cool_down_seconds if plan.cool_down is None else plan.cool_down
            before = [sensors.wait_to_cool(device.condition, wait, say)] if plan.timed else []
            say(f"Running {artifact.path.name} on {device.name}")
            with _watching(device, plan) as watched:
                ended = device.launch(job, request)
            if ended.status:
                raise RunnerFailed(_explain(ended, device, request, artifact))
            after = [device.condition()] if plan.timed else []
            device.fetch(job)
        finally:
            device.discard(job)
        reply, outputs = _read_reply(job, device, request)
    length = reply.timing_ended - reply.timing_began
    during = [replace(seen, seconds=seen.seconds - reply.timing_began) for seen in watched] + reply.conditions
    conditions = before + [seen for seen in during if 0 < seen.seconds < length]
    conditions += [replace(seen, seconds=length) for seen in after]
    evidence = reply.evidence or device.evidence
    return Outcome(outputs, reply, evidence, conditions, jetson.energy(ended.output, reply))


def is_abandoned(job_name: str) -> bool:
    """Whether this computer started the job, and nothing waits for it any longer."""
    _, computer, process, _ = job_name.split("-")
    ended = job_name not in _running if int(process) == os.getpid() else not psutil.pid_exists(int(process))
    return computer == _COMPUTER and ended


def _request(device: Device, artifact: Artifact, cases: Sequence[Sequence[np.ndarray]], plan: Plan) -> Request:
    if plan.timed and device.evidence not in ("device", "host"):
        raise BurstportError(f"{device.name} is {device.evidence}, so it gives no latency. Use it to verify only.")
    if plan.compute_units != "all" and artifact.target != "coreml":
        raise BurstportError(f"Compute units are Core ML's, and this bundle is for {artifact.target}. Leave them out.")
    if len({tuple((x.dtype, x.shape) for x in case) for case in cases}) != 1:
        raise BurstportError("Give at least one case, and the same shapes and types in every case.")
    if not plan.timed:
        fewest, most, seconds = 0, 0, 0.0
    elif plan.iterations:
        fewest, most, seconds = plan.iterations, plan.iterations, 0.0
    else:
        fewest, most = MIN_RUNS, MAX_RUNS if plan.sustained else USUAL_MOST_RUNS
        seconds = plan.sustained or USUAL_SECONDS
    names = artifact.inputs or [f"input_{at}" for at in range(len(cases[0]))]
    cores = tuple(sorted(set(plan.cores)))
    timeout = plan.timeout or (ENGINE_BUILD_SECONDS if artifact.target == "tensorrt" else TIMEOUT_SECONDS)
    return Request(
        target=artifact.target,
        artifact=f"model{artifact.path.suffix}",
        inputs=tuple(Input(name, x.dtype.name, x.shape) for name, x in zip(names, cases[0], strict=True)),
        outputs=tuple(artifact.outputs),
        cases=len(cases),
        threads=plan.threads or len(cores) or device.default_threads(),
        cores=cores,
        compute_units=plan.compute_units,
        warm_up=WARM_UP_RUNS if plan.timed else 0,
        fewest_runs=fewest,
        most_runs=most,
        seconds=seconds,
        timeout=math.ceil(timeout + (plan.sustained or 0)),
        profile=int(plan.profile),
        hardware_only=int(plan.timed or device.evidence == "device"),
    )


@contextmanager
def _job_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="burstport-") as scratch:
        job = Path(scratch, f"job-{_COMPUTER}-{os.getpid()}-{secrets.token_hex(4)}")
        job.mkdir()
        _running.add(job.name)
        try:
            yield job
        finally:
            _running.remove(job.name)


@contextmanager
def _watching(device: Device, plan: Plan) -> Iterator[list[Condition]]:
    """Read the sensors during a sustained run. A short one is left in peace."""
    seen: list[Condition] = []
    start, done = time.monotonic(), threading.Event()

    def watch(interval: float) -> None:
        while not done.wait(interval):
            with suppress(BurstportError):  # the launch reports a lost connection
                seen.append(replace(device.condition(), seconds=time.monotonic() - start))

    if plan.sustained and device.can_be_watched:
        threading.Thread(target=watch, args=[max(1, plan.sustained / SAMPLES_WHEN_SUSTAINED)], daemon=True).start()
    try:
        yield seen
    finally:
        done.set()


def _explain(ended: Exit, device: Device, request: Request, artifact: Artifact) -> str:
    subject = f"{artifact.path} on {device.name}"
    # Without the runner's marks, tegrastats' samples and ExecuTorch's progress.
    output = re.sub(r"^(burstport-timing|.*RAM \d|I [\d:.]+ executorch:).*$", "", ended.output, flags=re.MULTILINE)
    if "No space left" in output:
        return f"The disk of {device.name} is full. Free some space, and try again."
    if said := re.search(f"{protocol.ERROR}(.*)", output):
        sentence = re.sub(rf"\S*{re.escape(request.artifact)}", "it", said[1])  # the job's copy
        logged = re.search(r"^E [\d:.]+ executorch:\S+ (.*)", output, re.MULTILINE)
        log = f" Its log says: {last_line(logged[1])}." if logged else ""
        return f"Cannot run {subject}: {last_line(sentence)}.{log}"
    if ended.status == TIMED_OUT:
        return f"{subject} had not finished after {request.timeout} s. If it is only slow, raise --timeout."
    if ended.status == KILLED:
        return f"{subject} was killed, most likely for want of memory. Export it with a smaller tile."
    cause = SIGNALS.get(ended.status - 128, f"exit status {ended.status}")
    return f"{subject} crashed with {cause} ({last_line(output)}). Check that it passes `burstport verify` on the host."


def _read_reply(job: Path, device: Device, request: Request) -> tuple[Reply, list[list[np.ndarray]]]:
    try:
        reply = TypeAdapter(Reply).validate_json((job / protocol.REPLY).read_bytes())
        if reply.protocol != protocol.VERSION:
            raise ValueError(f"protocol {reply.protocol}")
        if len(reply.outputs) != request.cases or not request.fewest_runs <= len(reply.runs_ms) <= request.most_runs:
            raise ValueError("not the runs that were asked for")
        data = (job / protocol.OUTPUTS).read_bytes()
        return reply, [[stored.read(data) for stored in case] for case in reply.outputs]
    except (OSError, ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise RunnerFailed(f"The runner on {device.name} gave a broken reply ({cause}). Build it again.") from error
