"""A bundle that stays loaded in a runner's own process. remote_contract.py has the same over adb and ssh."""

import os
import tempfile
from dataclasses import replace

import numpy as np
import psutil
import pytest
from remote_contract import random_calls

from burstport.bundle import write_manifest
from burstport.errors import BurstportError
from burstport.runtime import load
from burstport.runtime.devices import DeviceEngine, Host, RunnerFailed, engine, stream

CALL_BYTES = 4 * (3 * 48 * 64 + 8 + 8 * 48 * 64 + 8)


@pytest.fixture
def bundle(small_bundle):
    return small_bundle("onnx")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The folder of the jobs, whose batches hold three calls. Nothing may be left in it, or left running."""
    monkeypatch.setattr(engine, "MAX_BATCH_BYTES", 3 * CALL_BYTES)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir()
    yield tmp_path / "scratch"
    assert not list((tmp_path / "scratch").glob("burstport-*")) and not workers()


def workers():
    return [child for child in psutil.Process().children() if "job-" in " ".join(child.cmdline())]


def test_many_calls_share_one_load_and_little_disk(bundle, scratch):
    calls, taken, processes, disk = random_calls(bundle, 10), [], set(), []
    with DeviceEngine(bundle, Host(), threads=1) as remote:
        assert (remote.network_ms, remote.evidence) == (None, "unverified")
        for done, outputs in enumerate(remote.map("forward", (taken.append(call) or call for call in calls))):
            for actual, expected in zip(outputs, load(bundle, 1)(*calls[done]), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)
            assert len(taken) <= done + 3
            processes |= set(workers())
            disk.append(sum(path.stat().st_size for path in scratch.rglob("*.bin")))
        before = remote.network_ms
        np.testing.assert_array_equal(remote["forward"](*calls[0])[1], load(bundle, 1)(*calls[0])[1])
        processes |= set(workers())
    assert (len(disk), len(processes)) == (10, 1) and max(disk) <= 3 * CALL_BYTES
    assert remote.network_ms > before > 0 and "measured over 11 calls" in remote.summary()


def test_a_replay_is_given_no_time(bundle):
    write_manifest(bundle.folder, replace(bundle.manifest, target="tensorrt"))
    with DeviceEngine(bundle.folder, Host(), threads=1) as remote:
        remote["forward"](*random_calls(bundle, 1)[0])
    assert remote.network_ms is None and "Evidence: replayed, so it has no time" in remote.summary()


def test_a_crash_is_explained_and_the_next_call_loads_again(bundle):
    (call,) = random_calls(bundle, 1)
    with DeviceEngine(bundle, Host(), threads=1) as remote:
        expected = remote["forward"](*call)
        workers()[0].kill()
        with pytest.raises(RunnerFailed, match="want of memory"):
            remote["forward"](*call)
        np.testing.assert_array_equal(remote["forward"](*call)[0], expected[0])


def test_a_runner_whose_driver_has_gone_ends_itself(bundle, monkeypatch):
    monkeypatch.setattr(stream, "IDLE_SECONDS", 1)
    (call,) = random_calls(bundle, 1)
    with DeviceEngine(bundle, Host(), threads=1) as remote:
        remote["forward"](*call)
        psutil.wait_procs(workers(), timeout=60)
        with pytest.raises(RunnerFailed, match="no more inputs for 1 s"):
            remote["forward"](*call)


def test_what_cannot_run_is_refused_before_anything_starts(bundle):
    with pytest.raises(BurstportError, match="was exported as"):
        DeviceEngine(bundle, Host())["forward"](np.zeros(3, np.float32), np.zeros(3, np.float32))
    os.truncate(bundle.artifacts["forward"], 10)
    with pytest.raises(BurstportError, match="has changed"):
        DeviceEngine(bundle, Host())
