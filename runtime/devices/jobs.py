"""Running and timing one artifact on any device: the path that verify, bench and tune share."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from burstport.errors import BurstportError

from ..runners import Evidence
from . import jetson, sensors
from .device import Device
from .plan import Artifact, Plan
from .protocol import Condition, Reply
from .replies import explain_failure, read_reply
from .staging import Cases, make_request, staged_job

SAMPLES_WHEN_SUSTAINED = 20

Say = Callable[[str], object]  # shows the user the current step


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
    device: Device, artifact: Artifact, cases: Cases, plan: Plan | None = None, say: Say = lambda _: None
) -> Outcome:
    """Run each case once for its outputs, and then time the first. The arrays must have the artifact's dtypes."""
    plan = plan or Plan()
    if not (plan.timed and plan.profile and device.has_profiler_build(artifact.target)):
        return _run_job(device, artifact, cases, plan, say)
    # A profiler that is compiled in slows every run, so the times come from the build without it.
    timed = _run_job(device, artifact, cases, replace(plan, profile=False), say)
    profiled = _run_job(device, artifact, cases[:1], replace(plan, timed=False, sustained=None), say)
    return replace(timed, reply=replace(timed.reply, operators_ms=profiled.reply.operators_ms))


def _run_job(device: Device, artifact: Artifact, cases: Cases, plan: Plan, say: Say) -> Outcome:
    request = make_request(device, artifact, cases, plan)
    say(f"Preparing {device.name}")
    with staged_job(device, artifact, request, cases) as job:
        wait = device.cool_down_seconds if plan.cool_down is None else plan.cool_down
        before = [sensors.wait_to_cool(device.condition, wait, say)] if plan.timed else []
        say(f"Running {artifact.path.name} on {device.name}")
        with _watching(device, plan) as watched:
            ended = device.launch(job, request)
        if ended.status:
            raise explain_failure(ended, device, request, artifact)
        after = [device.condition()] if plan.timed else []
        device.fetch(job)
        reply, outputs = read_reply(job, device, request)
    length = reply.timing_ended - reply.timing_began
    during = [replace(seen, seconds=seen.seconds - reply.timing_began) for seen in watched] + reply.conditions
    conditions = before + [seen for seen in during if 0 < seen.seconds < length]
    conditions += [replace(seen, seconds=length) for seen in after]
    return Outcome(outputs, reply, reply.evidence or device.evidence, conditions, jetson.energy(ended.output, reply))


@contextmanager
def _watching(device: Device, plan: Plan) -> Iterator[list[Condition]]:
    """Read the sensors in the background during a sustained run. That would disturb a short one."""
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
