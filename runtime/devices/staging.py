"""Turning an artifact, its inputs and a plan into a job on a device."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError

from ..runners import RUNTIMES, TIMED_EVIDENCE, target_runtime
from . import protocol
from .device import Device
from .job_folder import job_folder
from .plan import MAX_RUNS, Artifact, Plan
from .protocol import InputSpec, Request

WARM_UP_RUNS, MIN_RUNS, DEFAULT_MAX_RUNS, DEFAULT_SECONDS = 2, 10, 1000, 2.0

Cases = Sequence[Sequence[np.ndarray]]


def make_request(device: Device, artifact: Artifact, cases: Cases, plan: Plan) -> Request:
    """Check that the device can carry out the plan, and fill in its defaults."""
    runtime = target_runtime(artifact.target)
    if plan.timed and device.evidence not in TIMED_EVIDENCE:
        raise BurstportError(f"{device.name} is {device.evidence}, so it gives no latency. Use it to verify only.")
    if not plan.timed and device.kind and runtime.workers.get(device.kind) == "tool":
        raise BurstportError(
            f"On {device.name}, a bundle for {artifact.target} can only be timed, since its runtime's benchmark tool "
            "returns no outputs. Use `burstport bench` there, and leave out --device here."
        )
    _check_compute_units(artifact.target, plan.compute_units)
    if len({tuple((x.dtype, x.shape) for x in case) for case in cases}) != 1:
        raise BurstportError("Give at least one case, and the same shapes and types in every case.")
    device.check(artifact)
    if not plan.timed:
        min_runs, max_runs, seconds = 0, 0, 0.0
    elif plan.iterations:
        min_runs, max_runs, seconds = plan.iterations, plan.iterations, 0.0
    else:
        min_runs, max_runs = MIN_RUNS, MAX_RUNS if plan.sustained else DEFAULT_MAX_RUNS
        seconds = plan.sustained or DEFAULT_SECONDS
    names = artifact.inputs or [f"input_{at}" for at in range(len(cases[0]))]
    dtypes = [(x.dtype.kind in "biu" and runtime.integer_dtype) or x.dtype.name for x in cases[0]]
    cores = tuple(sorted(set(plan.cores)))
    return Request(
        target=artifact.target,
        artifact=f"model{artifact.path.suffix}",
        inputs=tuple(InputSpec(name, dtype, x.shape) for name, dtype, x in zip(names, dtypes, cases[0], strict=True)),
        outputs=tuple(artifact.outputs),
        cases=len(cases),
        threads=plan.threads or len(cores) or device.default_threads(),
        cores=cores,
        compute_units=plan.compute_units,
        warm_up=WARM_UP_RUNS if plan.timed else 0,
        min_runs=min_runs,
        max_runs=max_runs,
        seconds=seconds,
        timeout=math.ceil((plan.timeout or runtime.timeout_seconds) + (plan.sustained or 0)),
        profile=int(plan.profile),
        hardware_only=int(plan.timed or device.evidence == "device"),
    )


@contextmanager
def staged_job(device: Device, artifact: Artifact, request: Request, cases: Cases) -> Iterator[Path]:
    """Write a job's folder and send it to the device. Both copies are removed when the block ends."""
    with job_folder() as job:
        (shutil.copytree if artifact.path.is_dir() else shutil.copyfile)(artifact.path, job / request.artifact)
        write_inputs(job, request, cases)
        request.write(job)
        try:
            device.send(job, request)
            yield job
        finally:
            device.discard(job)


def write_inputs(job: Path, request: Request, cases: Cases) -> None:
    """Write the cases in the types that the request declares."""
    typed = ([np.asarray(x, spec.dtype) for spec, x in zip(request.inputs, case, strict=True)] for case in cases)
    protocol.write_arrays(job / protocol.INPUTS, typed)


def _check_compute_units(target: str, chosen: str) -> None:
    choices = target_runtime(target).compute_units
    if chosen in choices:
        return
    if len(choices) > 1:
        raise BurstportError(f"The compute units are {', '.join(choices)}, not {chosen!r}.")
    others = ", ".join(name for name, runtime in RUNTIMES.items() if len(runtime.compute_units) > 1)
    raise BurstportError(f"--compute-units is for {others}, and this bundle is for {target}. Leave it out.")
