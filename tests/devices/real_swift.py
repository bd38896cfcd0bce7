"""The portable Swift code, alone and under the driver. Xcode and Core ML are stand-ins. Run by `make test-swift`."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import stand_ins

from burstport.ios_bench import IPhone, xcode
from burstport.runtime.devices import Artifact, Plan, RunnerFailed, run_artifact
from burstport.runtime.devices.stream import stream_batches

BIN = "/usr/libexec/swift/bin"
APP_USER = 65534


@pytest.fixture(scope="module")
def chroot(tools, tmp_path_factory):
    """The start of a command in Debian 13, which sees the tests' scratch folder at the same path."""
    root, scratch = tools / "swift", tmp_path_factory.getbasetemp()
    for folder in (Path("/proc"), Path("/dev"), scratch):
        (root / folder.relative_to("/")).mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "--rbind", folder, root / folder.relative_to("/")], check=True)
    return [shutil.which("chroot"), str(root), "/usr/bin/env", "-i", f"PATH={BIN}:/usr/bin", f"HOME={scratch}"]


@pytest.fixture(scope="module")
def package(chroot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ios")
    for part in xcode.PARTS:
        shutil.copytree(xcode.SOURCE / part, folder / part, ignore=shutil.ignore_patterns(".build"))
    swift(chroot, "swift", "build", "--build-tests", "--package-path", folder / "BenchKit")
    return folder / "BenchKit"


@pytest.fixture
def iphone(chroot, package, own_tools, monkeypatch):
    """The app runs as a user of its own and devicectl as root, as on a phone."""
    app = [chroot[0], f"--userspec={APP_USER}:{APP_USER}", *chroot[1:], f"{package}/.build/debug/StandInApp"]
    stand_ins.write_xcrun(own_tools, [stand_ins.iphone()], app=app, xcode="27.0")
    os.chown(own_tools / "container/Documents", APP_USER, APP_USER)
    for folder in (own_tools.parent, package.parent, package.parents[1]):
        folder.chmod(0o711)
    monkeypatch.setenv("BURSTPORT_APPLE_TEAM", stand_ins.TEAM)
    return IPhone()


def swift(chroot, *arguments):
    done = subprocess.run([*chroot, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_swift_test(chroot, package):
    assert "Executed 7 tests, with 0 failures" in swift(
        chroot, "swift", "test", "--skip-build", "--package-path", package
    )


def test_the_part_that_needs_apples_frameworks_parses(chroot, package):
    sources = list((package.parent / "App").glob("*.swift"))
    assert sources and swift(chroot, "swiftc", "-frontend", "-parse", *sources) == ""


def test_driver_and_app_speak_one_protocol(iphone, own_tools, tmp_path):
    (tmp_path / "my net.mlpackage/Data/com.apple.CoreML").mkdir(parents=True)
    (tmp_path / "my net.mlpackage/Data/com.apple.CoreML/model.mlmodel").write_text("a model")
    artifact = Artifact("coreml", tmp_path / "my net.mlpackage", ["my frames", "matches"], ["a", "b"])
    cases = [
        [np.float32(np.random.default_rng(n).random((2, 3, 4))), np.arange(n, n + 6).reshape(2, 3)] for n in (0, 1)
    ]
    outcome = run_artifact(iphone, artifact, cases, Plan(sustained=2.5, compute_units="cpu-neural-engine"))
    for (frames, matches), outputs in zip(cases, outcome.outputs, strict=True):
        np.testing.assert_array_equal(outputs[0], frames.T, strict=True)
        np.testing.assert_array_equal(outputs[1], matches.T.astype(np.int32), strict=True)
    assert outcome.reply.compute_plan == {"neural-engine": 3, "cpu": 1}
    assert len(outcome.conditions) > 2
    assert {(c.thermal_state, c.battery_percent, c.throttling) for c in outcome.conditions} == {("fair", 80, False)}
    assert not list((own_tools / "container/Documents/current").iterdir())


def test_the_app_times_out_by_itself(iphone, own_tools, tmp_path):
    (tmp_path / "net.pte").write_text("hang")
    with pytest.raises(RunnerFailed, match="had not finished after 1 s"):
        run_artifact(iphone, Artifact("executorch", tmp_path / "net.pte"), [[np.zeros(1)]], Plan(timeout=1))
    assert not list((own_tools / "container/Documents/current").iterdir())


def test_one_launch_serves_batch_after_batch(iphone, own_tools, tmp_path):
    (tmp_path / "net.pte").touch()
    batches = [[[np.full((2, 3), 10.0 * count + at)] for at in range(count)] for count in (2, 3, 1)]
    stream = stream_batches(iphone, Artifact("executorch", tmp_path / "net.pte"), batches[0], Plan(timed=False))
    answers = [next(stream), *map(stream.send, batches[1:])]
    stream.close()
    for batch, (reply, outputs) in zip(batches, answers, strict=True):
        np.testing.assert_array_equal([output for (output,) in outputs], [case.T for (case,) in batch])
        assert reply.load_ms == answers[0][0].load_ms and min(reply.cases_ms) >= 1
    assert not list((own_tools / "container/Documents/current").iterdir())
