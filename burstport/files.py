"""Writing whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from burstport.errors import BurstportError


def check_destination(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that is or holds an input, or that exists when replacing was not asked for."""
    if not path.exists():
        return
    for source in inputs:
        if source.exists() and (path.samefile(source) or path.resolve() in source.resolve().parents):
            raise BurstportError(f"Writing {path} would replace the input {source}. Choose another output.")
    if not overwrite:
        raise BurstportError(f"{path} already exists. Choose another output, or pass --overwrite to replace it.")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` only if the block succeeds."""
    if path.is_dir():
        raise BurstportError(f"{path} is a folder. Give the name of a file to write.")
    scratch = _scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, which replaces `path` only if the block succeeds."""
    path = path.resolve()
    scratch, previous = _scratch_beside(path), _scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        if path.exists():
            path.rename(previous)
        scratch.rename(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(scratch, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
