"""A device that has a POSIX shell: an Android phone or a Linux board."""

import re
import shlex
import shutil
import subprocess
from abc import abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import IO

from burstport.errors import BurstportError

from . import native
from .device import GRACE_SECONDS, Device, Exit, as_text, last_line, run_tool
from .jobs import JOB_NAME, is_abandoned
from .protocol import Request

BEGINS, ENDS = "burstport-shell-begins", "burstport-shell-ends"
ANSWER_SECONDS, TRANSFER_SECONDS, CLEANING_SECONDS = 60, 1800, 10
FORGOTTEN_MINUTES = 2 * 24 * 60  # longer than any job may last


class ShellDevice(Device):
    root: str  # the folder of its jobs
    platform: str  # of its C++ runner

    @abstractmethod
    def _shell_command(self, line: str) -> list[str]:
        """The local command that has the device's shell run `line`."""

    @abstractmethod
    def _lost(self, output: str) -> BurstportError:
        """Why the shell did not run to its end."""

    def shell(
        self, script: str, timeout: float = ANSWER_SECONDS, stdin: IO[bytes] | None = None
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a one-line script. The marks part its output from a login's, and its status from the connection's."""
        marked = f"echo {BEGINS}; ({script}) 2>&1; echo {ENDS} $?"
        done = run_tool(self._shell_command(f"sh -c {shlex.quote(marked)}"), timeout, stdin)
        output, ended, status = done.stdout.partition(f"{BEGINS}\n".encode())[2].rpartition(ENDS.encode())
        if not ended or not status.split():
            raise self._lost(as_text(done.stderr))
        return subprocess.CompletedProcess(script, int(status.split()[0]), output)

    def ask(self, script: str) -> str:
        return as_text(self.shell(script).stdout)

    def folder(self, job: Path) -> str:
        return f"{self.root}/{job.name}"

    def launch(self, job: Path, request: Request) -> Exit:
        # The runner takes over the shell's process, whose number `discard` needs.
        recorded = f"sh -c {shlex.quote(f'echo $$ >pid && exec {self._runner_command(request)}')}"
        script = f"cd {shlex.quote(self.folder(job))} || exit; {self._metered(recorded, request)}"
        done = self.shell(script, request.timeout + GRACE_SECONDS)
        return Exit(done.returncode, as_text(done.stdout))

    def discard(self, job: Path) -> None:
        # A process number may have been given out again, so only one that works in the job's folder is killed.
        stop = '[ "$(readlink "/proc/$(cat pid)/cwd")" = "$(pwd -P)" ] && kill -9 "$(cat pid)"'
        folder = shlex.quote(self.folder(job))
        with suppress(BurstportError):
            self.shell(f"(cd {folder} && {stop}); rm -rf {folder}", CLEANING_SECONDS)

    def discard_leftovers(self) -> None:
        """Remove what interrupted runs left, and spare the jobs that others are still running."""
        root = shlex.quote(self.root)
        listing = self.ask(f"ls {root}; echo forgotten; find {root} -maxdepth 1 -mmin +{FORGOTTEN_MINUTES}")
        present, _, forgotten = listing.partition("forgotten\n")
        for name in re.findall(f"^{JOB_NAME}$", present, re.MULTILINE):
            if is_abandoned(name) or name in forgotten:
                self.discard(Path(name))

    def _add_native_runner(self, job: Path, request: Request) -> None:
        shutil.copytree(native.find_native_runner(self.platform, request.target), job / "runner")

    def _runner_command(self, request: Request) -> str:
        # Qualcomm's NPU loads its own half of the runtime from ADSP_LIBRARY_PATH.
        libraries = 'LD_LIBRARY_PATH="$PWD/runner" ADSP_LIBRARY_PATH="$PWD/runner"'
        return f"env {libraries} runner/{native.PROGRAM} ."

    def _metered(self, command: str, request: Request) -> str:
        return f"{command}; exit $?"  # the shell stays, to turn a fatal signal into a status

    def _transfer_failed(self, output: str) -> BurstportError:
        if re.search("No space left|quota exceeded|Wrote only", output):
            return BurstportError(f"The disk of {self.name} is full. Free some space under {self.root}, and try again.")
        return BurstportError(f"Copying to or from {self.name} failed: {last_line(output)}. Check it, and try again.")
