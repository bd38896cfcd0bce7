"""An iPhone or iPad, through Xcode's devicectl. This has never driven a real one: see docs/ios.md."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from burstport.errors import BurstportError
from burstport.machine import Machine

from ..runtime.devices import protocol
from ..runtime.devices.device import ANSWER_SECONDS, Attached, Device, RunnerExit, choose, examine
from ..runtime.devices.protocol import Condition, Request
from ..runtime.devices.tools import Command, Completed, as_text, run_tool
from . import devicectl, xcode

JOB = "Documents/current"  # in the app's container; iOS runs one copy of an app, so there is one job at a time
CONDITION, STATUS = "burstport-condition: ", "burstport-status: "  # lines that the app prints
NONE_ATTACHED = "No iPhone is attached. Plug one in, unlock it, and choose Trust."
# What devicectl says of an app that has ended, the last when it did not see how.
TERMINATED = re.compile(r"^.*(?:pp terminated (?:(?:due to|with) signal (\d+)|with the exit)|error 10004).*$", re.M)
ABORTED = 128 + 6


class IPhone(Device):
    kind = "ios"
    can_be_watched = False  # a second launch would end the first, so the app reads its own sensors

    def __init__(self, udid: str | None = None) -> None:
        self.xcode_version = xcode.find_version()
        phones = {f"ios:{phone.udid}": phone for phone in devicectl.list_phones()}
        attached = [Attached(name, phone.model, phone.problem) for name, phone in phones.items()]
        self.name = choose(attached, None if udid is None else f"ios:{udid}", none_attached=NONE_ATTACHED).name
        phone = phones[self.name]
        self.udid, self.team, self.installed = phone.udid, xcode.find_team(), False
        # devicectl names no chip, but the product type fixes it.
        self.machine = Machine(phone.model, f"the chip of {phone.product_type}", f"iOS {phone.ios_version}")

    def condition(self) -> Condition:
        output = self._run_app("condition", "Reading the iPhone's sensors")
        return msgspec.json.decode(output.partition(CONDITION)[2].partition("\n")[0], type=Condition)

    def describe_runner(self, target: str) -> str:
        return f"the app, which Xcode {self.xcode_version} builds at first use"

    def send(self, job: Path, request: Request) -> None:
        if request.threads or request.cores:
            raise BurstportError("iOS chooses the threads and cores itself. Leave out --threads and --cores.")
        if not self.installed:
            app = xcode.build_app(self.team, self.udid)
            devicectl.run("Installing the app", "device", "install", "app", "--device", self.udid, app)
            self.installed = True
        self._run_app("clean", "Starting the app")
        _flatten(job, request)
        self.send_files(job, [path.name for path in job.iterdir() if path.is_file()])

    def send_files(self, job: Path, names: Sequence[str]) -> None:
        for name in names:
            self._copy("to", job / name, f"{JOB}/{name}")

    def command(self, job: Path, request: Request) -> Command:
        return self._launch_command("run")

    def read_exit(self, done: Completed) -> RunnerExit:
        """Trust only the status that the app prints: devicectl can lose it, or report 0 for an abort."""
        output = as_text(done.stdout + done.stderr)
        if own := re.search(rf"{STATUS}(\d+)", output):
            return RunnerExit(int(own[1]), output[: own.start()])
        if ending := TERMINATED.search(output):
            return RunnerExit(128 + int(ending[1]) if ending[1] else ABORTED, output[: ending.start()])
        raise xcode.explain("Running the app", output)

    def fetch(self, job: Path) -> None:
        for name in (protocol.REPLY, protocol.OUTPUTS):
            (job / name).unlink(missing_ok=True)
            self._copy("from", f"{JOB}/{name}", job / name)

    def discard(self, job: Path) -> None:
        if self.installed:
            with suppress(BurstportError):
                self._run_app("clean", "Removing the job")

    def _launch_command(self, word: str) -> Command:
        arguments = ["device", "process", "launch", "--console", "--terminate-existing", "--device", self.udid]
        return [xcode.xcrun(), "devicectl", *arguments, xcode.app_identifier(self.team), word]

    def _run_app(self, word: str, action: str) -> str:
        """Have the app carry out a short command, and return what it prints."""
        done = run_tool(self._launch_command(word), ANSWER_SECONDS)
        ended = self.read_exit(done)
        if ended.status:
            raise xcode.explain(action, as_text(done.stdout + done.stderr))
        return ended.output

    def _copy(self, direction: str, source: str | Path, destination: str | Path) -> None:
        container = ["--domain-type", "appDataContainer", "--domain-identifier", xcode.app_identifier(self.team)]
        files = ["--source", source, "--destination", destination]
        devicectl.run(
            f"Copying {direction} the iPhone", "device", "copy", direction, "--device", self.udid, *container, *files
        )


def attached_ios() -> list[Attached]:
    """List each iPhone that Xcode sees, with any prerequisite that it lacks."""
    xcode.find_version()
    found = [_examined(phone) for phone in devicectl.list_phones()]
    if not found:
        raise BurstportError(NONE_ATTACHED)
    return found


def _examined(phone: devicectl.ListedPhone) -> Attached:
    row = Attached(f"ios:{phone.udid}", phone.model, phone.problem)
    try:
        return row if row.problem else examine(IPhone(phone.udid))
    except BurstportError as error:
        return replace(row, problem=str(error))


def _flatten(job: Path, request: Request) -> None:
    """Move the files of an artifact that is a folder to the top of the job, for the app to put back.

    devicectl would create the folders as root, and the app could then never delete what is in them.
    """
    files = sorted(path for path in (job / request.artifact).rglob("*") if path.is_file())
    for number, path in enumerate(files):
        path.rename(job / f"part-{number}")
    replace(request, parts=tuple(path.relative_to(job).as_posix() for path in files)).write(job)
