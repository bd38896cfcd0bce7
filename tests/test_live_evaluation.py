"""`burstport evaluate lpenet` on a user's own captures."""

import json
from dataclasses import replace

import pytest
from live_files import motion_photo, view

from burstport.models import load_model, save_weights
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.train.evaluation.scoreboard import Options
from burstport.train.evaluation.suite import evaluate


@pytest.fixture
def folder(tmp_path):
    motion_photo(tmp_path / "[b]good.jpg")
    return tmp_path


def test_the_covers_frame_is_scored_and_five_moments_are_searched(folder):
    network = load_model("lpenet")
    network.description = replace(network.description, tile=160)
    report = evaluate(TorchEngine(network), folder, Options(lpips=False))
    (capture,), cases = report["captures"], report["cases"]
    assert [each["moment"] for each in capture["moments"]] == ["first", "early", "default", "late", "last"]
    assert all(each["served"] > 0.6 for each in capture["moments"])
    assert capture["over_bicubic"] > 0
    assert cases["with the cover"]["network"]["psnr"] > cases["without the cover"]["network"]["psnr"] + 3
    assert json.loads(json.dumps(report)) == report


def test_the_command_names_the_files_that_it_cannot_score(command, folder):
    motion_photo(folder / "obscured.jpg", picture=view(0, seed=11))
    (folder / "cut.jpg").write_bytes((folder / "obscured.jpg").read_bytes()[:-2000])
    save_weights(load_model("lpenet:tiny"), weights := folder / "tiny.safetensors")
    status, output, log = command("evaluate", weights, "--data", folder, "--quick")
    assert status == 0 and "[b]good.jpg" in output and "from neighbours" in output
    assert "cut.jpg" in log and "obscured.jpg has no PSNR" in log
