"""Reading what a runner sent back: its reply, or the cause of its failure."""

import json
import re
from pathlib import Path

import msgspec
import numpy as np

from burstport.errors import BurstportError

from . import protocol
from .device import Device, RunnerExit, RunnerFailed
from .plan import Artifact
from .protocol import Reply, Request
from .tools import last_line

# By number, as Linux, Android and Apple's systems agree on them.
SIGNALS = {4: "an illegal instruction", 5: "a trap", 6: "an abort", 8: "an arithmetic fault", 11: "a memory fault"}
KILLED, TIMED_OUT = 128 + 9, 128 + 14
# The runner's own markers, tegrastats' samples, and ExecuTorch's progress.
NOISE = re.compile(r"^(burstport-timing|.*RAM \d|I [\d:.]+ executorch:).*$", re.MULTILINE)
# An error in the log of ExecuTorch, of its Qualcomm delegate, or of TensorRT.
LOGGED_ERROR = re.compile(r"(?:^E [\d:.]+ executorch:\S+|\[ERROR\] \[Qnn ExecuTorch\]:|\[TRT\] \[E\]) (.*)", re.M)


def read_reply(job: Path, device: Device, request: Request) -> tuple[Reply, list[list[np.ndarray]]]:
    """Return the fetched reply, and each case's outputs in row-major order."""
    try:
        reply = msgspec.convert(json.loads((job / protocol.REPLY).read_bytes()), Reply)
        if reply.protocol != protocol.VERSION:
            raise ValueError(f"protocol {reply.protocol}")
        has_all_cases = len(reply.outputs) == len(reply.cases_ms) == request.cases
        if not has_all_cases or not request.min_runs <= len(reply.runs_ms) <= request.max_runs:
            raise ValueError("not the runs that were asked for")
        data = (job / protocol.OUTPUTS).read_bytes()
        return reply, [[layout.read(data) for layout in case] for case in reply.outputs]
    except (OSError, ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise RunnerFailed(f"The runner on {device.name} gave a broken reply ({cause}). Build it again.") from error


def explain_failure(ended: RunnerExit, device: Device, request: Request, artifact: Artifact) -> BurstportError:
    """Make an error that names the cause and the remedy from a runner's exit status and output."""
    subject, output = f"{artifact.path} on {device.name}", NOISE.sub("", ended.output)
    if "No space left" in output:  # no fault of the artifact's
        return BurstportError(f"The disk of {device.name} is full. Free some space, and try again.")
    if said := re.search(f"{protocol.ERROR}(.*)", output):
        sentence = re.sub(rf"\S*{re.escape(request.artifact)}", "it", said[1])  # the job's copy
        logged = LOGGED_ERROR.search(output)
        log = f" Its log says: {last_line(logged[1])}." if logged else ""
        return RunnerFailed(f"Cannot run {subject}: {last_line(sentence)}.{log}")
    if ended.status == TIMED_OUT:
        return RunnerFailed(
            f"{subject} had not finished after {request.timeout} s. If it is only slow, raise --timeout."
        )
    if ended.status == KILLED:
        return RunnerFailed(f"{subject} was killed, most likely for want of memory. Export it with a smaller tile.")
    cause = SIGNALS.get(ended.status - 128, f"exit status {ended.status}")
    return RunnerFailed(
        f"{subject} crashed with {cause} ({last_line(output)}). Check that it passes `burstport verify` on the host."
    )
