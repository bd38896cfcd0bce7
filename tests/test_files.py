"""Writing whole or not at all, and what is never deleted."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstport.errors import BurstportError
from burstport.files import whole_file, whole_folder
from burstport.media.photo import Photo


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def room_for(size):
    """The system cuts a write short at this limit just as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".heic", ".tiff", ".dng"])
def test_a_full_disk_leaves_the_old_photo(tmp_path, suffix):
    path, photo = tmp_path / f"a{suffix}", Photo(np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype="u1"))
    photo.save(path)
    good = path.read_bytes()
    for room in (len(good) - 1, len(good) // 2):
        with pytest.raises(BurstportError, match=f"Cannot write .*a{suffix}"), room_for(room):
            photo.save(path, overwrite=True)
        assert path.read_bytes() == good and list(tmp_path.iterdir()) == [path]


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with whole_file(link) as scratch:
        scratch.write_text("new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600


def test_a_file_saved_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(BurstportError, match="exists"), whole_file(tmp_path / "a", overwrite=False) as scratch:
        scratch.write_text("ours")
        fill(tmp_path, {"a": "theirs"})
    assert contents(tmp_path) == {"a": "theirs"}


@pytest.mark.parametrize("existing", [False, True])
def test_hidden_files_links_and_files_saved_meanwhile_stay(tmp_path, existing):
    out, theirs = tmp_path / "out", {}
    if existing:
        theirs = {".git/HEAD": "mine", "sub/.notes": "mine"}
        fill(out, {"a": "old", "gone/b": "old", **theirs})
        (out / "link").symlink_to(tmp_path / "elsewhere")
    with whole_folder(out) as folder:
        fill(folder, {"a": "new", "sub/c": "new"})
        (folder / "empty/too").mkdir(parents=True)
        fill(out, {"saved": "mine"})
    assert contents(out) == {"a": "new", "sub/c": "new", "saved": "mine", **theirs}
    assert (out / "link").is_symlink() == existing and not (out / "gone").exists()
    assert (out / "empty/too").is_dir() and not list(tmp_path.rglob(".partial-*"))


def test_the_folder_itself_is_kept_so_it_may_be_the_working_directory(tmp_path, monkeypatch):
    tmp_path.chmod(0o750)
    monkeypatch.chdir(tmp_path)
    before = tmp_path.stat()
    with whole_folder(Path()) as folder:
        assert tmp_path in folder.parents  # on a mount point's own file system
        fill(folder, {"a": "new"})
    assert contents(Path()) == {"a": "new"}
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)


NAMES = st.sets(st.sampled_from(["a", "b", ".c", "d/e", "d/f", "g/h/i"]))


@given(old=NAMES, new=NAMES, replaceable=NAMES)
def test_a_folder_changes_wholly_or_not_at_all(tmp_path_factory, old, new, replaceable):
    out = tmp_path_factory.mktemp("out")
    fill(out, before := dict.fromkeys(old, "old"))
    expected = dict.fromkeys(old - replaceable, "old") | dict.fromkeys(new, "new")
    refused = False
    try:
        with whole_folder(out, lambda: replaceable, last="a") as folder:
            fill(folder, dict.fromkeys(new, "new"))
    except BurstportError:
        refused = True
    assert refused == bool(new & (old - replaceable))
    assert contents(out) == (before if refused else expected)


def test_nothing_is_written_or_deleted_through_a_linked_subfolder(tmp_path):
    fill(tmp_path, {"elsewhere/a": "mine", "out/b": "old"})
    (tmp_path / "out/sub").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(BurstportError, match="sub"), whole_folder(tmp_path / "out", lambda: ["b", "sub/a"]) as folder:
        fill(folder, {"sub/a": "new"})
    assert contents(tmp_path) == {"elsewhere/a": "mine", "out/b": "old"}


@pytest.mark.parametrize("existing", [False, True])
def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path, existing):
    out = tmp_path / "out"
    if existing:
        out.mkdir()
    script = (
        "import sys, pathlib; from burstport.files import whole_folder\n"
        "with whole_folder(pathlib.Path(sys.argv[1])) as f: (f / 'x').touch(); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with whole_folder(tmp_path / "other"):
            pass
        with pytest.raises(BurstportError, match="Another process"), whole_folder(out):
            pass
        assert len(list(tmp_path.rglob("x"))) == 1
        first.kill()
    with whole_folder(out) as folder:
        fill(folder, {"a": "new"})
    assert contents(tmp_path) == {"out/a": "new"}


def test_only_stale_scratch_is_cleared(tmp_path):
    kept = {".partial-89abcdef.jpg": "being written", ".partial-notes/a": "mine"}
    fill(tmp_path, {".partial-0123abcd/a": "stale", ".partial-4567abcd.jpg": "stale", **kept})
    os.utime(tmp_path / ".partial-4567abcd.jpg", (0, 0))
    with whole_folder(tmp_path / "out"):
        pass
    assert contents(tmp_path) == kept
