import ast
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from burstport.errors import BurstportError
from burstport.runtime.devices import Artifact, Host, Plan, RunnerFailed, board, jobs, protocol, run_artifact
from burstport.runtime.devices.device import Exit
from burstport.runtime.devices.protocol import Request, Stored
from burstport.runtime.latency import worker

LOG = "00:00:00.000953 executorch:method.cpp:1483]"
ARRAYS = arrays.arrays(
    st.sampled_from(["float32", "float16", "int64", "bool"]), arrays.array_shapes(min_dims=0, min_side=0)
)


class StandInRunner:
    """Like TensorRT's, it has a clock of its own and writes each run's output over the last."""

    runtime, evidence = "stand-in", "device"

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
        return self.spoil(job) or Exit(0, "")


@pytest.fixture
def artifact(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "find_runner", lambda target: StandInRunner)
    (tmp_path / "net.onnx").touch()
    return Artifact("tensorrt", tmp_path / "net.onnx")


@given(st.lists(st.tuples(st.text(min_size=1).filter(str.isprintable), ARRAYS), max_size=3), st.sets(st.integers(0, 9)))
def test_a_job_reads_back_as_it_was_written(tmp_path_factory, named, cores):
    job, names, case = tmp_path_factory.mktemp("job"), [name for name, _ in named], [x.T for _, x in named]
    request = jobs._request(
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
    read = Stored("float32", [3, 2, 3], [1, 12, 3], 0).read(memory.tobytes())
    np.testing.assert_array_equal(read, memory[:, :3].transpose(2, 0, 1))
    assert read.flags.c_contiguous


def test_a_name_cannot_add_a_line_to_the_request(artifact):
    with pytest.raises(BurstportError, match="control character"):
        run_artifact(Here(), Artifact("onnx", artifact.path, ["x\ntimeout 0"]), [[np.zeros(2)]])


def test_each_case_keeps_its_output_and_the_runners_clock_is_used(artifact):
    outcome = run_artifact(Here(), artifact, [[np.zeros(2)], [np.ones(2)]], Plan(iterations=3))
    assert [outputs[0].tolist() for outputs in outcome.outputs] == [[1, 1], [2, 2]]
    assert (outcome.reply.runs_ms, outcome.reply.clock, outcome.evidence) == ([1.25] * 3, "gpu", "host")


def test_an_emulation_gives_outputs_and_no_latency(artifact, monkeypatch):
    monkeypatch.setattr(StandInRunner, "evidence", "emulated")
    outcome = run_artifact(Here(), artifact, [[np.zeros(2)]], Plan(timed=False))
    assert (outcome.evidence, outcome.reply.runs_ms) == ("emulated", [])
    with pytest.raises(BurstportError, match="no latency"):
        run_artifact(Here(), artifact, [[np.zeros(2)]])


@pytest.mark.parametrize(
    "change",
    [
        {"protocol": 2},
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
        (Exit(139, "burstport-timing-begins\n"), r"memory fault \(it printed nothing\)"),
        (Exit(2, f"burstport-error: Cannot run it\nI {LOG} Hello\nE {LOG} No mul.out"), "run it. Its log says: No mul"),
        (Exit(137, ""), "want of memory"),
        (Exit(142, ""), "raise --timeout"),
        (Exit(2, "burstport-error: Cannot write the results: No space left on device\n"), "is full"),
        (Exit(2, "log\nburstport-error: It is \x1bodd.\nmore log\n"), r"on host: It is odd\.$"),
    ],
)
def test_each_way_to_fail_has_its_sentence(artifact, ended, cause):
    with pytest.raises(RunnerFailed, match=cause):
        run_artifact(Here(lambda job: ended), artifact, [[np.zeros(2)]], Plan(timed=False))


def test_what_goes_to_a_board_is_python_3_10(tmp_path):
    board._add_python_runner(tmp_path)
    shipped = {path.name: ast.parse(path.read_text(), feature_version=(3, 10)) for path in tmp_path.rglob("*.py")}
    assert {"worker.py", "tensorrt.py", "onnx.py"} <= shipped.keys()
