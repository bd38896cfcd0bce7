"""What a driver provides, and what all drivers share."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from burstport.errors import BurstportError
from burstport.machine import Machine

from ..runners import Evidence
from .protocol import Condition, Request

# A driver waits this much longer than the runner's own timeout.
GRACE_SECONDS = 30


class RunnerFailed(BurstportError):
    """The device was reached, and the artifact did not run to the end on it."""


@dataclass(frozen=True)
class Exit:
    status: int  # as a shell gives it: 128 and the number of a fatal signal
    output: str


@dataclass(frozen=True)
class Attached:
    """A device that a tool lists."""

    name: str  # as --device takes it
    model: str
    problem: str | None = None  # why it cannot be used, and the remedy


class Device(ABC):
    """A place to run jobs. `run_artifact` calls `send`, `launch`, `fetch` and, whatever happens, `discard`."""

    name: str  # as --device takes it
    machine: Machine
    evidence: Evidence = "device"
    cool_down_seconds = 180.0
    can_be_watched = True  # `condition` may be called while a job runs

    def default_threads(self) -> int:
        """0 leaves it to the runner."""
        return 0

    @abstractmethod
    def condition(self) -> Condition: ...

    @abstractmethod
    def launch(self, job: Path, request: Request) -> Exit:
        """Run the runner to its end."""

    def send(self, job: Path, request: Request) -> None:
        """Put the job, and a runner for it, on the device."""
        return

    def fetch(self, job: Path) -> None:
        """Bring the reply and the outputs into the job's folder."""
        return

    def discard(self, job: Path) -> None:
        """Stop the runner and remove its files. What cannot be removed now goes at the next connection."""
        return


def choose(attached: Sequence[Attached], wanted: str | None, *, none_attached: str) -> Attached:
    """The device named `wanted`, or the only one."""
    names = ", ".join(f"{device.name} ({device.model})" for device in attached)
    if not attached:
        raise BurstportError(none_attached)
    fitting = [device for device in attached if wanted in (None, device.name)]
    if not fitting:
        raise BurstportError(f"{wanted} is not attached. Choose with --device from: {names}.")
    if len(fitting) > 1:
        raise BurstportError(f"Several devices are attached. Choose one with --device: {names}.")
    if fitting[0].problem:
        raise BurstportError(f"{fitting[0].name} cannot be used. {fitting[0].problem}")
    return fitting[0]


def find_tool(name: str, remedy: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise BurstportError(f"This needs {name}, which is not on the PATH. {remedy}")
    return path


def run_tool(
    command: Sequence[str | Path], timeout: float, stdin: IO[bytes] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(command, stdin=stdin or subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise BurstportError(
            f"{Path(command[0]).name} gave no answer in {timeout:.0f} s. Check the device and its connection."
        ) from error


def run_here(command: Sequence[str | Path], request: Request) -> Exit:
    """Run a runner on this computer."""
    done = run_tool(command, request.timeout + GRACE_SECONDS)
    return Exit(done.returncode if done.returncode >= 0 else 128 - done.returncode, as_text(done.stdout + done.stderr))


def as_text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n")


def last_line(output: str) -> str:
    """With no control characters, since it goes to the user's terminal."""
    line = (output.strip().splitlines() or ["it printed nothing"])[-1]
    return "".join(filter(str.isprintable, line)).strip().rstrip(".")
