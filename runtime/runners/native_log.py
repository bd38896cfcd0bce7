"""Keeping native libraries' chatter out of our own output."""

import ctypes
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace


@contextmanager
def without_native_log(path: str | Path = os.devnull) -> Iterator[None]:
    """Drop what is written to standard output and standard error, by Python or below it."""
    sys.stdout.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with Path(path).open("w") as sink:
            for descriptor in saved:
                os.dup2(sink.fileno(), descriptor)
        with redirect_stdout(io.StringIO()):  # in a notebook, `print` does not go to that descriptor
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)  # or C's buffer would be written out later
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


@contextmanager
def captured_native_log() -> Iterator[SimpleNamespace]:
    """Keep it instead. It is in the result's `text` once the block has ended, even by an exception."""
    log = SimpleNamespace(text="")
    with tempfile.TemporaryDirectory() as folder:
        try:
            with without_native_log(path := Path(folder, "log")):
                yield log
        finally:
            log.text = path.read_text(errors="replace")
