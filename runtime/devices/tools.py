"""Running command-line tools on this computer: adb, ssh, xcrun, or a runner itself."""

import queue
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self

from burstport.errors import BurstportError

Command = Sequence[str | Path]
Completed = subprocess.CompletedProcess[bytes]


class Process:
    """A tool that runs in the background while its output is collected. Leaving the `with` block kills it."""

    def __init__(self, command: Command) -> None:
        self._command, self._output = command, bytearray()
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        self._errors = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self._errors
        )
        threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._errors.close()

    def wait_for_line(self, marker: str | None, timeout: float) -> bool:
        """Return True once it prints `marker`, or False if it ends first."""
        deadline = time.monotonic() + timeout
        try:
            while (line := self._lines.get(timeout=max(0, deadline - time.monotonic()))) is not None:
                if marker and marker.encode() in line:
                    return True
                self._output += line
        except queue.Empty:
            raise _no_answer(self._command, timeout) from None
        self._lines.put(None)  # for the next wait
        return False

    def wait(self, timeout: float) -> Completed:
        """Wait for it to end, and return all that it printed except the markers that were waited for."""
        self.wait_for_line(None, timeout)
        status = self._process.wait()
        self._errors.seek(0)
        return subprocess.CompletedProcess(self._command, status, bytes(self._output), self._errors.read())

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                self._lines.put(line)
        self._process.wait()
        self._lines.put(None)


def find_tool(name: str, remedy: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise BurstportError(f"This needs {name}, which is not on the PATH. {remedy}")
    return path


def run_tool(command: Command, timeout: float, stdin: IO[bytes] | None = None) -> Completed:
    try:
        return subprocess.run(command, stdin=stdin or subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise _no_answer(command, timeout) from error


def as_text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n")


def last_line(output: str) -> str:
    """Return the last line without control characters, since it goes to the user's terminal."""
    line = (output.strip().splitlines() or ["it printed nothing"])[-1]
    return "".join(filter(str.isprintable, line)).strip().rstrip(".")


def _no_answer(command: Command, timeout: float) -> BurstportError:
    name = Path(command[0]).name
    return BurstportError(f"{name} gave no answer in {timeout:.0f} s. Check the device and its connection.")
