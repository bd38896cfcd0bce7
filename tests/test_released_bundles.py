"""Bundles, host steps and results that release 0.1.0 wrote still open, verify and make the same picture."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from burstport.bundle import Bundle
from burstport.metrics import psnr
from burstport.runtime import bench, load, verify, write_report
from burstport.runtime.live_pipeline import enhance_clip
from burstport.runtime.raw_pipeline import merge_burst
from burstport.runtime.results import read_result, read_results

NAMES = ("raw", "live", "own-fp32", "own-int8")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("released") / "bundles.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_it_verifies_as_its_saved_result_says(released, name):
    assert json.loads((released / name / "manifest.json").read_text())["format_version"] == 1
    saved, timed = read_results(released / name)
    assert (saved.kind, saved.passed, timed.kind, len(timed.entry_points["forward"].runs_ms)) == (
        "verify",
        True,
        "bench",
        5,
    )
    result = verify(released / name, save=False)
    assert result.problems == [] and (result.export, result.gate) == (saved.export, saved.gate)
    assert [(c.entry_point, c.case, c.output) for c in result.checks] == [
        (c.entry_point, c.case, c.output) for c in saved.checks
    ]
    assert min(result.worst["psnr"], 110) == pytest.approx(min(saved.worst["psnr"], 110), abs=0.5)


@pytest.mark.parametrize("name", NAMES)
def test_it_makes_the_same_picture(released, name):
    stored, engine = np.load(released / f"{name}.npz"), load(released / name, threads=1)
    if name == "raw":
        picture = merge_burst(engine, stored["frames"].astype(np.float32))
    elif name == "live":
        picture = enhance_clip(engine, stored["frames"], stored["cover"])
    else:
        [picture] = engine(stored["input_0"])
    assert psnr(picture, stored["picture"]) > 70


@pytest.mark.parametrize("name", ["raw", "live"])
def test_its_host_steps_are_whole(released, name):
    bundle = Bundle.open(released / name)
    assert bundle.manifest.host_steps["format_version"] == 1 and len(bundle.manifest.host_steps["steps"]) >= 6
    for step in bundle.manifest.host_steps["steps"]:
        assert {key.split("_")[0] for key in np.load(bundle.path(step["vectors"]))} >= {"in", "out"}


def test_its_reference_judges_new_inputs_and_it_can_be_timed(released):
    assert verify(released / "own-int8", [released / "own-int8.npz"], save=False).passed
    assert bench(released / "raw", iterations=1, profile=False, save=False).warnings == []


def test_the_report_shows_the_saved_results(released, tmp_path):
    page = write_report([released / name for name in NAMES], tmp_path / "report.html", measure=False).read_text()
    assert page.count("<section") == page.count("Latency of forward") == page.count('alt="Error map"') == 4
    assert 'class="bad">FAILED' not in page and "not checked" not in page


@pytest.mark.parametrize(
    ("runtime", "evidence"),
    [
        ("a replay of the saved Vulkan graph in PyTorch", "replayed"),
        ("onnxruntime 1.32.0 in place of TensorRT, which needs a GPU", "replayed"),
        ("Qualcomm's x86 simulator of its NPU (2.53) in executorch 1.5.1", "emulated"),
    ],
)
def test_a_replay_that_it_called_emulated_is_shown_as_replayed(released, tmp_path, runtime, evidence):
    fields = json.loads(next(released.glob("raw/results/*verify*")).read_text())
    problem = "Cannot run /home/Jo Smith/secret/bundle/forward.onnx on host."
    path = tmp_path / "result.json"
    path.write_text(json.dumps(fields | {"evidence": "emulated", "runtime": runtime, "problems": [problem]}))
    assert read_result(path).evidence == evidence
    page = write_report([path], tmp_path / "report.html").read_text()
    assert f'<td><span class="tag {evidence}">' in page and ("never loaded" in page) == (evidence == "replayed")
    assert "Cannot run forward.onnx on host." in page and "Smith" not in page
