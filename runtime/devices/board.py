"""A Jetson or another Linux board, through the user's own ssh and its configuration."""

import os
import re
import shlex
import shutil
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from burstport import errors, files
from burstport.errors import BurstportError
from burstport.machine import Machine, processor_name

from .. import runners
from ..latency import worker
from . import jetson, protocol, sensors
from .device import Exit, as_text, find_tool, last_line
from .protocol import Condition, Request
from .remote import TRANSFER_SECONDS, ShellDevice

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
    root = ".cache/burstport/jobs"  # ssh starts in the home folder

    def __init__(self, host: str) -> None:
        if not re.fullmatch(r"(\w[\w.-]*@)?[\w:][\w.:%-]*", host):
            raise BurstportError(
                f"{host!r} is not a host. Give ssh:HOST or ssh:USER@HOST, and a port in ~/.ssh/config."
            )
        self.host, self.name, self.ssh = host, f"ssh:{host}", find_tool("ssh", SSH_REMEDY)
        answers = self.ask("; echo @@@; ".join(f"({command}) 2>/dev/null" for command in FACTS.values()))
        facts = dict(zip(FACTS, map(str.strip, answers.split("@@@")), strict=True))
        if not facts["kernel"].startswith("Linux"):
            raise BurstportError(f"{self.name} runs {facts['kernel']}, not Linux. Run Burstport on it directly.")
        self.platform, self.has_meter = f"linux-{facts['architecture']}", bool(facts["tegrastats"])
        self.machine = Machine(
            facts["model"] or "Linux computer",
            facts["chip"] or processor_name(facts["cpuinfo"]) or facts["architecture"],
            ", ".join(filter(None, (facts[key] for key in ("system", "release", "kernel", "architecture")))),
        )
        self.discard_leftovers()

    def condition(self) -> Condition:
        output = self.ask(f"{sensors.shell_command(sensors.SENSOR_FILES)}; {jetson.POWER_MODE_COMMAND}")
        return replace(sensors.parse(output), power_mode=jetson.power_mode(output))

    def send(self, job: Path, request: Request) -> None:
        if "coreml" in request.target:
            raise BurstportError("Core ML runs only on Apple's devices. Export for tensorrt, onnx or executorch.")
        if _is_native(request):
            self._add_native_runner(job, request)
        else:
            _add_python_runner(job)
        folder = shlex.quote(self.folder(job))
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for path in job.iterdir():
                    tar.add(path, path.name)
            archive.seek(0)
            # -m: a board's clock is often wrong. -o: our user numbers mean nothing there.
            unpack = f"umask 077 && mkdir -p {folder} && tar -xmof - -C {folder}"
            done = self.shell(unpack, TRANSFER_SECONDS, archive)
        if done.returncode:
            raise self._transfer_failed(as_text(done.stdout))

    def launch(self, job: Path, request: Request) -> Exit:
        ended = super().launch(job, request)
        if ended.status and not _is_native(request) and (missing := _missing(ended, request.target)):
            raise BurstportError(
                f"{self.name} lacks {missing}. Install it there, or set BURSTPORT_BOARD_PYTHON to a Python on the "
                "board that has it."
            )
        return ended

    def fetch(self, job: Path) -> None:
        for name in (protocol.REPLY, protocol.OUTPUTS):
            done = self.shell(f"cat {shlex.quote(f'{self.folder(job)}/{name}')}", TRANSFER_SECONDS)
            if done.returncode:
                raise self._transfer_failed(as_text(done.stdout))
            (job / name).write_bytes(done.stdout)

    def _shell_command(self, line: str) -> list[str]:
        return [self.ssh, "-T", *(f"-o{option}" for option in SSH_OPTIONS), "--", self.host, line]

    def _runner_command(self, request: Request) -> str:
        if _is_native(request):
            return super()._runner_command(request)
        python = os.environ.get("BURSTPORT_BOARD_PYTHON") or "python3"
        program = '"$HOME"/' + shlex.quote(python[2:]) if python.startswith("~/") else shlex.quote(python)
        return f"{program} -B -m {worker.__name__} ."

    def _metered(self, command: str, request: Request) -> str:
        if self.has_meter and request.most_runs:
            return jetson.with_tegrastats(command)
        return super()._metered(command, request)

    def _lost(self, output: str) -> BurstportError:
        for sign, remedy in SSH_FAILURES.items():
            if sign in output:
                return BurstportError(f"{self.name} cannot be used. {remedy.format(host=self.host)}")
        return BurstportError(
            f"The connection to {self.name} failed or was lost ({last_line(output)}). Check that `ssh {self.host}` "
            "works, and try again. Anything left on the board is removed then."
        )


def _is_native(request: Request) -> bool:
    """ExecuTorch's Python runtime needs PyTorch, which a board should not."""
    return request.target.startswith("executorch")


def _missing(ended: Exit, target: str) -> str | None:
    """What the Python runner did not find on the board."""
    if ended.status == 127 or "SyntaxError" in ended.output:
        return "Python 3.10 or later"
    module = re.search(r"No module named '(\w+)|This needs ([\w, ]+), which is not installed", ended.output)
    if target == "tensorrt" and re.search("only emulated|needs onnxruntime", ended.output):  # the fallback's words
        return "a working GPU, TensorRT (part of JetPack) or cuda-bindings (from pip)"
    return f"the Python package {module[1] or module[2]}" if module else None


def _add_python_runner(job: Path) -> None:
    """The few files that the Python runner needs, as a package with empty __init__ files."""
    package = job / "burstport"
    shutil.copytree(runners.__path__[0], package / "runtime" / "runners", ignore=shutil.ignore_patterns("__pycache__"))
    for module in (errors, files, protocol, worker):
        folder = job.joinpath(*module.__name__.split(".")[:-1])
        folder.mkdir(exist_ok=True)
        shutil.copy(str(module.__file__), folder)
        (folder / "__init__.py").touch()
    (package / "runtime" / "__init__.py").touch()
