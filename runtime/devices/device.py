"""The interface of a device driver, and choosing among attached devices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from burstport.errors import BurstportError
from burstport.machine import Machine

from ..runners import RUNTIMES, DeviceKind, Evidence
from .plan import Artifact
from .protocol import Condition, Request
from .tools import Command, Completed, Process, as_text

GRACE_SECONDS = 30  # a driver waits this much longer than the runner's own timeout
ANSWER_SECONDS, TRANSFER_SECONDS = 60, 1800


class RunnerFailed(BurstportError):
    """The device was reached, but the artifact did not run to the end on it."""


@dataclass(frozen=True)
class RunnerExit:
    status: int  # as a shell gives it: 128 plus the number of a fatal signal
    output: str


@dataclass(frozen=True)
class Readiness:
    """Whether a device has all that one target needs."""

    ready: bool
    detail: str  # what would run the target, or else what is missing and the remedy


@dataclass(frozen=True)
class Attached:
    """One row of `burstport devices`."""

    name: str  # as --device takes it
    model: str
    problem: str | None = None  # why it cannot be used at all, and the remedy
    targets: dict[str, Readiness] = field(default_factory=dict)


class Device(ABC):
    """A place to run jobs. For each job: `check`, `send`, `launch`, `fetch` and, whatever happens, `discard`."""

    name: str  # as --device takes it
    kind: DeviceKind | None = None  # its key in `TargetRuntime.workers`; None if it takes every target
    machine: Machine
    evidence: Evidence = "device"
    cool_down_seconds = 180.0
    can_be_watched = True  # `condition` may be called while a job runs

    @abstractmethod
    def condition(self) -> Condition:
        """Read its sensors."""

    @abstractmethod
    def command(self, job: Path, request: Request) -> Command:
        """The command on this computer that starts the device's runner and relays its output."""

    @abstractmethod
    def describe_runner(self, target: str) -> str:
        """Say what would run `target` here. Raises BurstportError with the remedy if a prerequisite is missing."""

    def targets(self) -> list[str]:
        return [name for name, runtime in RUNTIMES.items() if self.kind is None or self.kind in runtime.workers]

    def default_threads(self) -> int:
        """0 leaves the choice to the runner."""
        return 0

    def has_profiler_build(self, target: str) -> bool:
        """Whether operators are timed by a second build of the runner, in a job of its own."""
        return False

    def check(self, artifact: Artifact) -> None:
        """Refuse an artifact that cannot run here, before anything is sent."""
        if self.kind and artifact.target not in self.targets():
            raise BurstportError(
                f"A bundle for {artifact.target} does not run on {self.name}. "
                f"Export it for one of: {', '.join(self.targets())}."
            )

    def send(self, job: Path, request: Request) -> None:
        """Copy the job's folder, and a runner for it, to the device."""
        return

    def send_files(self, job: Path, names: Sequence[str]) -> None:
        """Copy these files of a job that is running to the device, one after the other."""
        return

    def launch(self, job: Path, request: Request) -> RunnerExit:
        """Start the runner, and wait for it to end."""
        with Process(self.command(job, request)) as process:
            return self.read_exit(process.wait(request.timeout + GRACE_SECONDS))

    def read_exit(self, done: Completed) -> RunnerExit:
        """Extract the runner's own status and output from those of `command`."""
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        return RunnerExit(status, as_text(done.stdout + done.stderr))

    def fetch(self, job: Path) -> None:
        """Copy the reply and the outputs into the job's folder."""
        return

    def discard(self, job: Path) -> None:
        """Stop the runner and remove its files. What cannot be removed now goes at the next connection."""
        return


def examine(device: Device) -> Attached:
    """Check the prerequisites of each target that the device takes."""
    targets = {}
    for target in device.targets():
        try:
            targets[target] = Readiness(True, device.describe_runner(target))
        except BurstportError as error:
            targets[target] = Readiness(False, str(error))
    machine = device.machine
    row = Attached(device.name, f"{machine.device}, {machine.chip}, {machine.system}", targets=targets)
    return row if any(x.ready for x in targets.values()) else replace(row, problem="It is ready for no target.")


def choose(attached: Sequence[Attached], wanted: str | None, *, none_attached: str) -> Attached:
    """Return the device named `wanted`, or the only one if that is None."""
    names = ", ".join(f"{device.name} ({device.model})" for device in attached)
    if not attached:
        raise BurstportError(none_attached)
    matching = [device for device in attached if wanted in (None, device.name)]
    if not matching:
        raise BurstportError(f"{wanted} is not attached. Choose with --device from: {names}.")
    if len(matching) > 1:
        raise BurstportError(f"Several devices are attached. Choose one with --device: {names}.")
    if matching[0].problem:
        raise BurstportError(f"{matching[0].name} cannot be used. {matching[0].problem}")
    return matching[0]
