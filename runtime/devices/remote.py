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

from ..runners import import_named, target_runtime
from . import benchmark_tool, native
from .device import ANSWER_SECONDS, Device, RunnerExit
from .job_folder import JOB_NAME, is_abandoned
from .plan import Artifact
from .protocol import Request
from .tools import Command, Completed, as_text, last_line, run_tool

BEGINS, ENDS = "burstport-shell-begins", "burstport-shell-ends"
CLEANING_SECONDS = 10
STALE_MINUTES = 2 * 24 * 60  # longer than any job may last


class ShellDevice(Device):
    """Runs the C++ runner through the device's shell. A subclass says how to reach that shell and copy files."""

    root: str  # the folder of its jobs
    platform: str  # of its C++ runner
    soc_model = ""  # as the system names the chip, such as SM8650

    @abstractmethod
    def _shell_command(self, line: str) -> Command:
        """The local command that has the device's shell run `line`."""

    @abstractmethod
    def _connection_failed(self, output: str) -> BurstportError:
        """Explain why the shell did not run to its end."""

    def shell(self, script: str, timeout: float = ANSWER_SECONDS, stdin: IO[bytes] | None = None) -> Completed:
        """Run a one-line script, and return its own status and output."""
        return self._unwrap(run_tool(self._wrap(script), timeout, stdin))

    def ask(self, script: str) -> str:
        return as_text(self.shell(script).stdout)

    def folder(self, job: Path) -> str:
        return f"{self.root}/{job.name}"

    def describe_runner(self, target: str) -> str:
        if tool := benchmark_tool.tool_for(target):
            return f"{tool.name} at {tool.find(self.platform)}, for `bench` only"
        return native.find_build(self.platform, target).describe()

    def has_profiler_build(self, target: str) -> bool:
        return self._uses_native_runner(target) and native.has_profiler_build(self.platform)

    def check(self, artifact: Artifact) -> None:
        super().check(artifact)
        if self._uses_native_runner(artifact.target):
            build = native.find_build(self.platform, artifact.target)
            if check := target_runtime(artifact.target).compatibility_check:
                import_named(check)(artifact.built_with, build.tools | {"chip": self.soc_model})

    def command(self, job: Path, request: Request) -> Command:
        # The runner takes over the shell's process, whose number `discard` needs.
        recorded = f"sh -c {shlex.quote(f'echo $$ >pid && exec {self._runner_command(request)}')}"
        # A runner fails once its connection is gone, and the driver then cannot remove the user's pictures.
        tidy = "code=$?; [ $code = 0 ] || rm -rf ./*; exit $code"
        return self._wrap(f"cd {shlex.quote(self.folder(job))} || exit; ({self._metered(recorded, request)}); {tidy}")

    def read_exit(self, done: Completed) -> RunnerExit:
        script = self._unwrap(done)
        return RunnerExit(script.returncode, as_text(script.stdout))

    def discard(self, job: Path) -> None:
        # A process number may have been given out again, so only one that works in the job's folder is killed.
        stop = '[ "$(readlink "/proc/$(cat pid)/cwd")" = "$(pwd -P)" ] && kill -9 "$(cat pid)"'
        folder = shlex.quote(self.folder(job))
        with suppress(BurstportError):
            self.shell(f"(cd {folder} && {stop}); rm -rf {folder}", CLEANING_SECONDS)

    def discard_leftovers(self) -> None:
        """Remove what interrupted runs left, but not the jobs that others are still running."""
        root = shlex.quote(self.root)
        listing = self.ask(f"ls {root}; echo stale; find {root} -maxdepth 1 -mmin +{STALE_MINUTES}")
        present, _, stale = listing.partition("stale\n")
        for name in re.findall(f"^{JOB_NAME}$", present, re.MULTILINE):
            if is_abandoned(name) or name in stale:
                self.discard(Path(name))

    def _wrap(self, script: str) -> Command:
        """Add markers that separate the script's output from a login's, and its status from the connection's."""
        return self._shell_command(f"sh -c {shlex.quote(f'echo {BEGINS}; ({script}) 2>&1; echo {ENDS} $?')}")

    def _unwrap(self, done: Completed) -> Completed:
        # adb on Windows turns each line end into CRLF.
        after_login = re.split(f"{BEGINS}\r?\n".encode(), done.stdout, maxsplit=1)[-1]
        output, ended, status = after_login.rpartition(ENDS.encode())
        if not ended or not status.split():
            raise self._connection_failed(as_text(done.stderr))
        return subprocess.CompletedProcess(done.args, int(status.split()[0]), output)

    def _uses_native_runner(self, target: str) -> bool:
        return self.kind is not None and target_runtime(target).workers.get(self.kind) == "cpp"

    def _add_native_runner(self, job: Path, request: Request) -> None:
        if tool := benchmark_tool.tool_for(request.target):
            benchmark_tool.add_to_job(tool, self.platform, job, request)
            return
        source = native.runner_folder(self.platform)
        if request.profile and native.has_profiler_build(self.platform):
            source /= native.PROFILER
        shutil.copytree(source, job / "runner", ignore=shutil.ignore_patterns(native.PROFILER))

    def _runner_command(self, request: Request) -> str:
        # Qualcomm's NPU loads its own half of the runtime from ADSP_LIBRARY_PATH.
        libraries = 'LD_LIBRARY_PATH="$PWD/runner" ADSP_LIBRARY_PATH="$PWD/runner"'
        interpreter = "sh " if benchmark_tool.tool_for(request.target) else ""
        return f"env {libraries} {interpreter}runner/{native.PROGRAM} ."

    def _metered(self, command: str, request: Request) -> str:
        """Wrap the runner's command in a power meter's, where the device has one."""
        return f"{command}; exit $?"  # the shell stays, to turn a fatal signal into a status

    def _transfer_failed(self, output: str) -> BurstportError:
        if re.search("No space left|quota exceeded|Wrote only", output):
            return BurstportError(f"The disk of {self.name} is full. Free some space under {self.root}, and try again.")
        return BurstportError(f"Copying to or from {self.name} failed: {last_line(output)}. Check it, and try again.")
