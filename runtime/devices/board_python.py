"""The Python runner on a Linux board: the files that it needs there, and what the board's Python lacks."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from burstport import errors, files
from burstport.errors import BurstportError

from .. import runners
from . import protocol, worker

MIN_VERSION = (3, 10)
SETTING = "BURSTPORT_BOARD_PYTHON"
# Prints the version, and 1 if pip refuses to install there (PEP 668). Any Python 3 can run it.
_PROBE = (
    "import os, sys, sysconfig; "
    "marker = os.path.join(sysconfig.get_path('stdlib'), 'EXTERNALLY-MANAGED'); "
    "print(*sys.version_info[:2], int(sys.prefix == sys.base_prefix and os.path.exists(marker)))"
)
_VENV_ADVICE = (
    "Its system Python refuses pip, so first run `python3 -m venv --system-site-packages ~/venv` there, use "
    f"~/venv/bin/pip, and set {SETTING}='~/venv/bin/python' on this computer."
)


def interpreter() -> str:
    """The board's Python, quoted for its shell."""
    python = os.environ.get(SETTING) or "python3"
    return '"$HOME"/' + shlex.quote(python[2:]) if python.startswith("~/") else shlex.quote(python)


def probe_command() -> str:
    return f"{interpreter()} -c {shlex.quote(_PROBE)}"


def worker_command(*arguments: str) -> str:
    """The command that starts the Python runner, from the job's folder."""
    return f"{interpreter()} -B -m {worker.__name__} {shlex.join(arguments)}"


def add_worker(job: Path) -> None:
    """Copy the few modules that the Python runner needs into the job, as a package with empty __init__ files."""
    package = job / "burstport" / "runtime"
    shutil.copytree(runners.__path__[0], package / "runners", ignore=shutil.ignore_patterns("__pycache__", "replays"))
    (package / "__init__.py").touch()
    for module in (errors, files, protocol, worker):
        folder = job.joinpath(*module.__name__.split(".")[:-1])
        folder.mkdir(exist_ok=True)
        shutil.copy(str(module.__file__), folder)
        (folder / "__init__.py").touch()


@dataclass(frozen=True)
class BoardPython:
    version: tuple[int, int] | None  # None if it did not run
    refuses_pip: bool = False

    @classmethod
    def parse(cls, probe_output: str) -> BoardPython:
        found = re.fullmatch(r"(\d+) (\d+) ([01])", probe_output)
        return cls((int(found[1]), int(found[2])), found[3] == "1") if found else cls(None)

    def check(self, board: str) -> None:
        if self.version is None or self.version < MIN_VERSION:
            has = "has Python {}.{}".format(*self.version) if self.version else f"cannot run {interpreter()}"
            raise BurstportError(
                f"{board} {has}, and this needs Python 3.10 or later. On a Jetson, install JetPack 6.1 or later. "
                f"Elsewhere, set {SETTING} to a newer Python on the board."
            )

    def with_remedy(self, output: str) -> str:
        """Rewrite a failed runner's output, so that its advice on installing is right for the board."""
        missing = re.search(r"No module named '(\w+)'$|This needs ([\w, ]+), which is not installed", output, re.M)
        if missing:
            package = missing[1] or missing[2]
            output = f"{protocol.ERROR}The board's Python lacks {package}. Install it there: pip install {package}."
        if self.refuses_pip:
            output = re.sub(f"({protocol.ERROR}.*pip install.*)", lambda line: f"{line[1]} {_VENV_ADVICE}", output)
        return output
