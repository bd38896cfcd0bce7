import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from burstport.errors import BurstportError
from burstport.runtime.devices import Artifact, Host, Plan, RunnerFailed, board_python, protocol, run_artifact, worker
from burstport.runtime.devices.device import RunnerExit
from burstport.runtime.devices.protocol import ArrayLayout, Request
from burstport.runtime.devices.staging import make_request
from burstport.runtime.runners import RUNTIMES, TargetRuntime

LOG = "00:00:00.000953 executorch:method.cpp:1483]"
ARRAYS = arrays.arrays(
    st.sampled_from(["float32", "float16", "int64", "bool"]), arrays.array_shapes(min_dims=0, min_side=0)
)


class StandInRunner:
    """Like TensorRT's, it has a clock of its own and writes each run's output over the last."""

    runtime, evidence, last_run_ms = "stand-in", "host", 1.5

    def __init__(self, artifact, threads):
        self.output = np.zeros(2)

    def __call__(self, inputs):
        return [np.add(inputs[0], 1, out=self.output)]

    def time(self, inputs):
        return 1.25


class Here(Host):
    """Serves every job in this process, and then lets a test spoil it."""

    def __init__(self, spoil=lambda job: None):
        super().__init__()
        self.spoil = spoil

    def launch(self, job, request):
        worker.serve(job, Request.read(job))
        return self.spoil(job) or RunnerExit(0, "")


@pytest.fixture
def artifact(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "find_runner", lambda target, **_: StandInRunner)
    (tmp_path / "net.onnx").touch()
    return Artifact("tensorrt", tmp_path / "net.onnx")


@given(st.lists(st.tuples(st.text(min_size=1).filter(str.isprintable), ARRAYS), max_size=3), st.sets(st.integers(0, 9)))
def test_a_job_reads_back_as_it_was_written(tmp_path_factory, named, cores):
    job, names, case = tmp_path_factory.mktemp("job"), [name for name, _ in named], [x.T for _, x in named]
    request = make_request(
        Host(), Artifact("onnx", Path("a.onnx"), names, names), [case, case], Plan(cores=list(cores))
    )
    request.write(job)
    layouts = protocol.write_arrays(job / protocol.INPUTS, [case, case])
    assert Request.read(job) == request
    for stored, read, array in zip(layouts[1], request.read_cases(job)[1], case, strict=True):
        np.testing.assert_array_equal(read, array, strict=True)
        np.testing.assert_array_equal(stored.read((job / protocol.INPUTS).read_bytes()), array, strict=True)


def test_channels_last_and_padded_outputs_become_row_major():
    memory = np.arange(2 * 4 * 3, dtype=np.float32).reshape(2, 4, 3)  # rows, columns with one of padding, channels
    read = ArrayLayout("float32", [3, 2, 3], [1, 12, 3], 0).read(memory.tobytes())
    np.testing.assert_array_equal(read, memory[:, :3].transpose(2, 0, 1))
    assert read.flags.c_contiguous


def test_a_name_cannot_add_a_line_to_the_request(artifact):
    with pytest.raises(BurstportError, match="control character"):
        run_artifact(Here(), Artifact("onnx", artifact.path, ["x\ntimeout 0"]), [[np.zeros(2)]])


def test_each_case_keeps_its_output_and_the_runners_clock_is_used(artifact):
    outcome = run_artifact(Here(), artifact, [[np.zeros(2)], [np.ones(2)]], Plan(iterations=3))
    assert [outputs[0].tolist() for outputs in outcome.outputs] == [[1, 1], [2, 2]]
    assert (outcome.reply.runs_ms, outcome.reply.clock, outcome.evidence) == ([1.25] * 3, "gpu", "host")
    assert outcome.reply.cases_ms == [1.5, 1.5]


@pytest.mark.parametrize("evidence", ["emulated", "replayed"])
def test_what_is_not_the_real_thing_gives_outputs_and_no_latency(artifact, monkeypatch, evidence):
    monkeypatch.setattr(StandInRunner, "evidence", evidence)
    monkeypatch.setattr(StandInRunner, "unchecked", "The kernels.", raising=False)
    outcome = run_artifact(Here(), artifact, [[np.zeros(2)]], Plan(timed=False))
    assert (outcome.evidence, outcome.reply.runs_ms, outcome.reply.unchecked) == (evidence, [], "The kernels.")
    with pytest.raises(BurstportError, match="no latency"):
        run_artifact(Here(), artifact, [[np.zeros(2)]])


@pytest.mark.parametrize(
    "change",
    [
        {"protocol": 1},
        {"cases_ms": []},
        {"runs_ms": []},
        {"outputs": []},
        {"load_ms": "soon"},
        {"outputs": [[{"dtype": "float64", "shape": [2], "strides": [9], "offset": 0}]]},
        {"outputs": [[{"dtype": "object", "shape": [2], "strides": [1], "offset": 0}]]},
    ],
)
def test_a_broken_reply_is_refused(artifact, change):
    def spoil(job):
        (job / protocol.REPLY).write_text(json.dumps(json.loads((job / protocol.REPLY).read_text()) | change))

    with pytest.raises(RunnerFailed, match="broken reply"):
        run_artifact(Here(spoil), artifact, [[np.zeros(2)]], Plan(iterations=1))


@pytest.mark.parametrize(
    ("ended", "cause"),
    [
        (RunnerExit(139, "burstport-timing-begins\n"), r"memory fault \(it printed nothing\)"),
        (
            RunnerExit(2, f"burstport-error: Cannot run it\nI {LOG} Hello\nE {LOG} No mul.out"),
            "run it. Its log says: No mul",
        ),
        (RunnerExit(2, "[01/02/2027-10:00:00] [TRT] [E] No tactic\nburstport-error: No engine"), "says: No tactic"),
        (RunnerExit(2, "[ERROR] [Qnn ExecuTorch]: No skel\nburstport-error: No load"), "says: No skel"),
        (RunnerExit(137, ""), "want of memory"),
        (RunnerExit(142, ""), "raise --timeout"),
        (RunnerExit(2, "burstport-error: Cannot write the results: No space left on device\n"), "is full"),
        (RunnerExit(2, "log\nburstport-error: It is \x1bodd.\nmore log\n"), r"on host: It is odd\.$"),
    ],
)
def test_each_way_to_fail_has_its_sentence(artifact, ended, cause):
    with pytest.raises(BurstportError, match=cause) as raised:
        run_artifact(Here(lambda job: ended), artifact, [[np.zeros(2)]], Plan(timed=False))
    assert isinstance(raised.value, RunnerFailed) == (cause != "is full")  # which is no fault of the artifact's


def test_operators_are_timed_in_a_job_of_their_own_where_the_profiler_is_a_second_build(artifact, monkeypatch):
    requests = []
    device = Here(lambda job: requests.append(Request.read(job)))
    monkeypatch.setattr(device, "has_profiler_build", lambda target: True)
    monkeypatch.setattr(StandInRunner, "profile", lambda self, inputs: {"conv": 2.0}, raising=False)
    outcome = run_artifact(device, artifact, [[np.zeros(2)]], Plan(iterations=3, profile=True))
    assert [(request.max_runs, request.profile) for request in requests] == [(3, 0), (0, 1)]
    assert (len(outcome.reply.runs_ms), outcome.reply.operators_ms) == (3, {"conv": 2})


def test_a_new_target_is_one_runner_and_one_line(artifact, monkeypatch):
    requests = []
    line = TargetRuntime(("new:Runner",), {"ssh": "python"}, timeout_seconds=7, integer_dtype="int16")
    monkeypatch.setitem(RUNTIMES, "new", line)
    device = Here(lambda job: requests.append(Request.read(job)))
    device.kind = "ssh"
    outcome = run_artifact(device, Artifact("new", artifact.path), [[np.arange(2)]], Plan(timed=False))
    assert (requests[0].timeout, requests[0].inputs[0].dtype, outcome.outputs[0][0].tolist()) == (7, "int16", [1, 2])
    device.kind = "android"
    with pytest.raises(BurstportError, match=r"one of: executorch, executorch-vulkan, executorch-qnn, litert\.$"):
        run_artifact(device, Artifact("new", artifact.path), [[np.arange(2)]], Plan(timed=False))


def test_what_goes_to_a_board_is_python_3_10_and_needs_only_numpy(tmp_path):
    board_python.add_worker(tmp_path)
    shipped = {path.name: ast.parse(path.read_text(), feature_version=(3, 10)) for path in tmp_path.rglob("*.py")}
    assert {"worker.py", "tensorrt.py", "onnx.py"} <= shipped.keys()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / path.name).symlink_to(path)
    command = [sys.executable, "-S", "-E", "-m", worker.__name__, worker.DESCRIBE, "tensorrt"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "")
    assert "Cannot import TensorRT" in done.stdout and "Cannot import cuda-bindings" in done.stdout
