"""A Jetson or another Linux board, through the user's own ssh and its configuration."""

import re
import shlex
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from burstport.errors import BurstportError
from burstport.machine import Machine, processor_name

from . import board_python, jetson, protocol, sensors, worker
from .device import TRANSFER_SECONDS, RunnerExit
from .job_folder import job_folder
from .plan import Artifact
from .protocol import Condition, Request
from .remote import ShellDevice
from .tools import Command, Completed, as_text, find_tool, last_line

SSH_REMEDY = "Install OpenSSH's client: apt install openssh-client."
# On the command line, these outrank the user's configuration.
SSH_OPTIONS = (
    "StrictHostKeyChecking=yes",
    "BatchMode=yes",  # a job takes several connections, and none can stop for a password
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
)
SSH_FAILURES = {
    "HOST IDENTIFICATION HAS CHANGED": "Its host key has changed. Find out why before you trust the new one.",
    "Host key verification failed": "Its host key is unknown. Run `ssh {host}` once, and check the fingerprint.",
    "Permission denied": "It accepts none of your keys. Add one with `ssh-copy-id {host}`, or load it with `ssh-add`.",
    "Could not resolve": "The name is unknown. Check its spelling, or add it to ~/.ssh/config.",
}
FACTS = {
    "model": "tr -d '\\000' </proc/device-tree/model",
    "chip": "tr '\\000' '\\n' </proc/device-tree/compatible | tail -n 1",
    "cpuinfo": "head -n 8 /proc/cpuinfo",
    "system": '. /etc/os-release && echo "$PRETTY_NAME"',
    "release": "head -n 1 /etc/nv_tegra_release | cut -d, -f1,2 | tr -d '#'",
    "kernel": "uname -sr",
    "architecture": "uname -m",
    "tegrastats": "command -v tegrastats",
}


class Board(ShellDevice):
    kind = "ssh"
    root = ".cache/burstport/jobs"  # ssh starts in the home folder

    def __init__(self, host: str) -> None:
        if not re.fullmatch(r"(\w[\w.-]*@)?[\w:][\w.:%-]*", host):
            raise BurstportError(
                f"{host!r} is not a host. Give ssh:HOST or ssh:USER@HOST, and a port in ~/.ssh/config."
            )
        self.host, self.name, self.ssh = host, f"ssh:{host}", find_tool("ssh", SSH_REMEDY)
        questions = FACTS | {"python": board_python.probe_command()}
        answers = self.ask("; echo @@@; ".join(f"({command}) 2>/dev/null" for command in questions.values()))
        facts = dict(zip(questions, map(str.strip, answers.split("@@@")), strict=True))
        if not facts["kernel"].startswith("Linux"):
            raise BurstportError(f"{self.name} runs {facts['kernel']}, not Linux. Run Burstport on it directly.")
        self.platform, self.has_meter = f"linux-{facts['architecture']}", bool(facts["tegrastats"])
        self.python = board_python.BoardPython.parse(facts["python"])
        self.machine = Machine(
            facts["model"] or "Linux computer",
            facts["chip"] or processor_name(facts["cpuinfo"]) or facts["architecture"],
            ", ".join(filter(None, (facts[key] for key in ("system", "release", "kernel", "architecture")))),
        )
        self.discard_leftovers()

    def condition(self) -> Condition:
        output = self.ask(f"{sensors.shell_command(sensors.SENSOR_FILES)}; {jetson.POWER_MODE_COMMAND}")
        return replace(sensors.parse(output), power_mode=jetson.power_mode(output))

    def describe_runner(self, target: str) -> str:
        if self._uses_native_runner(target):
            return super().describe_runner(target)
        self.python.check(self.name)
        with job_folder() as job:
            board_python.add_worker(job)
            try:
                self.send_files(job, [path.name for path in job.iterdir()])
                command = board_python.worker_command(worker.DESCRIBE, target)
                done = self.shell(f"cd {shlex.quote(self.folder(job))} && {command}")
            finally:
                self.discard(job)
        if done.returncode:
            output = self.python.with_remedy(as_text(done.stdout))
            raise BurstportError(f"{last_line(output.rpartition(protocol.ERROR)[2])}.")
        return last_line(as_text(done.stdout))

    def check(self, artifact: Artifact) -> None:
        super().check(artifact)
        if not self._uses_native_runner(artifact.target):
            self.python.check(self.name)

    def send(self, job: Path, request: Request) -> None:
        if self._uses_native_runner(request.target):
            self._add_native_runner(job, request)
        else:
            board_python.add_worker(job)
        self.send_files(job, [path.name for path in job.iterdir()])

    def send_files(self, job: Path, names: Sequence[str]) -> None:
        folder = shlex.quote(self.folder(job))
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for name in names:
                    tar.add(job / name, name)
            archive.seek(0)
            # -m: a board's clock is often wrong. -o: our user numbers mean nothing there.
            unpack = f"umask 077 && mkdir -p {folder} && tar -xmof - -C {folder}"
            done = self.shell(unpack, TRANSFER_SECONDS, archive)
        if done.returncode:
            raise self._transfer_failed(as_text(done.stdout))

    def read_exit(self, done: Completed) -> RunnerExit:
        ended = super().read_exit(done)
        return replace(ended, output=self.python.with_remedy(ended.output)) if ended.status else ended

    def fetch(self, job: Path) -> None:
        for name in (protocol.REPLY, protocol.OUTPUTS):
            done = self.shell(f"cat {shlex.quote(f'{self.folder(job)}/{name}')}", TRANSFER_SECONDS)
            if done.returncode:
                raise self._transfer_failed(as_text(done.stdout))
            (job / name).write_bytes(done.stdout)

    def _shell_command(self, line: str) -> Command:
        return [self.ssh, "-T", *(f"-o{option}" for option in SSH_OPTIONS), "--", self.host, line]

    def _runner_command(self, request: Request) -> str:
        if self._uses_native_runner(request.target):
            return super()._runner_command(request)
        return board_python.worker_command(".")

    def _metered(self, command: str, request: Request) -> str:
        if self.has_meter and request.max_runs:
            return jetson.with_tegrastats(command)
        return super()._metered(command, request)

    def _connection_failed(self, output: str) -> BurstportError:
        for sign, remedy in SSH_FAILURES.items():
            if sign in output:
                return BurstportError(f"{self.name} cannot be used. {remedy.format(host=self.host)}")
        return BurstportError(
            f"The connection to {self.name} failed or was lost ({last_line(output)}). Check that `ssh {self.host}` "
            "works, and try again. Anything left on the board is removed then."
        )
