"""Writing files and folders whole or not at all, and never deleting what is not ours.

This module is copied to boards, so importing it needs only Python 3.10's standard library.
"""

import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from burstport.errors import BurstportError, is_out_of_space

_SCRATCH_NAME = re.compile(r"\.partial-[0-9a-f]{8}(\.[^.]+)?")
_STALE_FILE_SECONDS = 3600  # a scratch file has no lock, but no writer leaves one untouched for this long


class DiskFullError(BurstportError, OSError):
    """A write ran out of space. It is an OSError too, for callers to whom a write is optional."""


def check_destination(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that is or holds an input, or that exists when replacing was not asked for."""
    if not path.exists():
        return
    for source in inputs:
        if source.exists() and (path.samefile(source) or path.resolve() in source.resolve().parents):
            raise BurstportError(f"Writing {path} would replace the input {source}. Choose another output.")
    if not overwrite:
        raise BurstportError(f"{path} already exists. Choose another output, or pass --overwrite to replace it.")


def check_writable(path: Path) -> None:
    """Refuse a file or folder that could not be written, before any work is spent on it."""
    target = path.resolve()
    folder = target if target.is_dir() else next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise BurstportError(f"{path} cannot be written, since {folder} is not a writable folder. Choose another.")


def visible_entries(folder: Path) -> list[Path]:
    """What a user would say that the folder holds: no hidden files, and not a new volume's lost+found."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "lost+found")


@contextmanager
def whole_file(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` only if the block succeeds.

    A file that is replaced keeps its permissions, and a link is written through. Without `overwrite`, a file that
    appears at `path` in the meantime is left alone.
    """
    if path.is_dir():
        raise BurstportError(f"{path} is a folder. Give the name of a file to write.")
    target = path.resolve()
    scratch = target.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    with _reporting_full_disk(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_stale_files(target.parent)
        try:
            yield scratch
            _flush(scratch)
            check_destination(path, overwrite=overwrite)
            with suppress(OSError):  # there is no old file, or the file system has no permissions
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def whole_folder(
    path: Path, replaceable: Callable[[], Collection[str]] | None = None, last: str | None = None
) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `path` only if the block succeeds.

    An existing folder is never removed or renamed, so it may be a mount point or the working directory. Of its files,
    only those that `replaceable` names, relative to it, are deleted: by default those there at the start, other than
    hidden files and links. `replaceable` is called before the block and again after it, and may raise to refuse.
    `last` names the file that marks the folder as complete: it leaves first and arrives last.
    A second writer of the same folder is refused at once.
    """
    check_writable(path)
    target = path.resolve()
    if target.exists() and not target.is_dir():
        raise BurstportError(f"{path} is a file. Give the name of a folder to write.")
    with _reporting_full_disk(path), _locked_scratch(target, path) as scratch:
        if replaceable is None:
            replaceable = _plain_files(target).copy
        replaceable()
        new = scratch / "new"
        new.mkdir()
        yield new
        for name in _files(new):
            _flush(new / name)
        old = set(replaceable())
        if target.exists():
            _swap_files(target, new, scratch / "old", old, last)
        else:
            new.rename(target)


@contextmanager
def _reporting_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_space(error):
            raise
        cause = getattr(error, "strerror", None) or "No space left on device"
        raise DiskFullError(f"Cannot write {path}: {cause}. Free some space, or choose another disk.") from error


def _flush(path: Path) -> None:
    """Some file systems report a full disk only now."""
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked_scratch(target: Path, shown: Path) -> Iterator[Path]:
    """An empty folder on the target's file system. Its name follows from the target's, so two writers meet in it."""
    home = target if target.is_dir() else target.parent
    home.mkdir(parents=True, exist_ok=True)
    for folder in (target, target.parent):
        _clear_stale_files(folder)
        _clear_stale_folders(folder)
    scratch = home / f".partial-{zlib.crc32(os.fsencode(target.name)):08x}"
    scratch.mkdir(exist_ok=True)
    try:
        lock = _lock(scratch, timeout=0.2)
    except TimeoutError:
        raise BurstportError(f"Another process is writing {shown}. Wait for it, or choose another folder.") from None
    with _removing(scratch, lock):
        yield scratch


@contextmanager
def _removing(scratch: Path, held_lock: AbstractContextManager) -> Iterator[None]:
    """Remove a scratch folder after the block, and only then release its lock."""
    try:
        with held_lock:
            try:
                yield
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        with suppress(OSError):  # Windows cannot delete the lock's file until it is released
            scratch.rmdir()


def _lock(scratch: Path, timeout: float) -> AbstractContextManager:
    """Take the scratch folder's lock, which the system releases if this process dies."""
    from filelock import FileLock

    return FileLock(scratch / "lock").acquire(timeout)


def _clear_stale_folders(folder: Path) -> None:
    """Remove the scratch folders of killed writers: those whose lock nobody holds."""
    for path in filter(Path.is_dir, _scratch_in(folder)):
        with suppress(OSError), _removing(path, _lock(path, timeout=0)):
            pass


def _clear_stale_files(folder: Path) -> None:
    for path in filter(Path.is_file, _scratch_in(folder)):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_FILE_SECONDS:
                path.unlink()


def _scratch_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob(".partial-*") if _SCRATCH_NAME.fullmatch(path.name) and not path.is_symlink()]


def _files(folder: Path) -> list[str]:
    """The relative names of the files and links under `folder`. Links are not followed."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _plain_files(folder: Path) -> list[str]:
    return [name for name in _files(folder) if "/." not in f"/{name}" and not (folder / name).is_symlink()]


def _swap_files(target: Path, new: Path, old: Path, replaceable: Collection[str], last: str | None) -> None:
    """Move the replaceable files of `target` to `old`, and those of `new` into it. Any failure undoes every move."""
    leaving = sorted((name for name in _files(target) if name in replaceable), key=lambda name: name != last)
    arriving = sorted(_files(new), key=lambda name: name == last)
    moves = [(target / name, old / name) for name in leaving] + [(new / name, target / name) for name in arriving]
    folders, done = [path.relative_to(new) for path in new.rglob("*") if path.is_dir()], []
    try:
        for source, destination in moves:
            _refuse_obstacle(destination, target)
            destination.parent.mkdir(parents=True, exist_ok=True)
            done.append((source, destination))
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(done):
            if os.path.lexists(destination):
                destination.rename(source)
        raise
    finally:
        for name in (*leaving, *arriving):
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # only an empty folder goes
                    (target / parent).rmdir()
    for folder in folders:  # an empty one can matter, as in an .mlpackage
        (target / folder).mkdir(parents=True, exist_ok=True)


def _refuse_obstacle(destination: Path, target: Path) -> None:
    """Refuse to land on something that stays, or to write through a link into another folder."""
    parents = [parent for parent in destination.parents if target in parent.parents]
    blocked = [parent for parent in parents if parent.is_symlink() or parent.is_file()]
    if blocked or os.path.lexists(destination):
        obstacle = blocked[0] if blocked else destination
        raise BurstportError(f"Writing {target} would replace {obstacle}. Move that away, or choose another folder.")
