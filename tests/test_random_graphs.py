"""A quick run of the differential test, and proof that it can fail."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def run_graphs(log, first, graphs, *targets):
    options = ["--first", str(first), "--graphs", str(graphs), "--log", str(log), "--targets", *targets]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.random_graphs", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.mark.parametrize("target", ["executorch", "onnx", "coreml", "coreai", "litert"])
def test_random_graphs_match_eager_pytorch(target, tmp_path):
    records = run_graphs(tmp_path / "log", 10, 8, target)
    assert [(x["precision"], x["kind"]) for x in records] == [("fp32", "right")] * 6 + [("fp16", "right")] * 2


def test_a_run_goes_on_where_its_log_ends(tmp_path):
    earlier = {"seed": 0, "target": "onnx", "precision": "fp32", "kind": "right"}
    (tmp_path / "log").write_text(json.dumps(earlier) + "\n")
    assert [record["seed"] for record in run_graphs(tmp_path / "log", 0, 2, "onnx")] == [0, 1]


def test_a_planted_fault_is_found_and_shrunk_to_its_operator(monkeypatch):
    from burstport.export import conversion
    from burstport.export.graph import aten
    from burstport.export.lowerings.rewriting import lowering

    monkeypatch.syspath_prepend(ROOT)
    chains, checking = (importlib.import_module(f"benchmarks.random_graphs.{name}") for name in ("chains", "checking"))
    steps = [chains.Step(name, 0, (), (f"return x.{name}()",)) for name in ("neg", "tanh", "abs")]
    values = chains.draw_chain(0, names=["clamp"], length=1).values[:1]
    for step in steps:
        values.append(list(map(step.build(), values[-1])))
    chain = chains.Chain(0, steps, values, 1e-4)

    slightly_wrong = lowering("planted", aten.tanh.default)(lambda x: x.tanh() * 1.001)
    monkeypatch.setattr(conversion, "COMMON_LOWERINGS", (slightly_wrong,))
    verdicts = checking.judge([chain, chain.part(0, 1)], "onnx", "fp32")
    assert [verdict.kind for verdict in verdicts] == ["wrong", "right"]
    assert [step.operator for step in checking.shrink(chain, "onnx", "fp32", "wrong").steps] == ["tanh"]
