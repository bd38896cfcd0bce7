import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from raw_helpers import AveragingEngine
from training_support import (
    save_photo,
    write_burstsr,
    write_live2k,
    write_photos,
    write_random_vgg,
    write_synthetic_burst_val,
)
from typer.testing import CliRunner

from burstport.burst.baselines import align_and_merge
from burstport.cli.main import app
from burstport.errors import BurstportError
from burstport.metrics import psnr
from burstport.models import build_model, save_weights
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.scenes import Scene
from burstport.train.evaluation.artefacts import grid_level
from burstport.train.evaluation.protocols import Judge
from burstport.train.evaluation.scoreboard import Options
from burstport.train.evaluation.suite import evaluate
from burstport.train.perceptual import LOCAL_COPY, Lpips, fetch_vgg

QUICK = Options(quick=True)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), count=1, side=256)[0].parent


def test_the_table_tells_a_merge_that_ghosts_and_ignores_sub_pixel_motion(photos, monkeypatch, caplog):
    monkeypatch.setenv(LOCAL_COPY, str(photos / "absent.safetensors"))
    report = evaluate(AveragingEngine(frames=8), photos, Options(shot=0.01))
    gains = {name: gain["mean"] for name, gain in report["gains"].items()}
    assert gains["one frame: over bicubic"] == pytest.approx(0, abs=0.05)
    assert gains["base frame repeated: over bicubic"] == pytest.approx(0, abs=0.05)
    assert gains["no motion: over bicubic"] > 1 and gains["burst: over align-and-merge"] < 0
    assert gains["moving object's path: over bicubic"] < min(-1, gains["moving object: over bicubic"])
    assert report["mtf50"]["network"] < report["mtf50"]["align-and-merge"] < report["mtf50"]["truth"]
    assert set(report["cases"]["burst"]["network"]) == {"psnr", "tone_mapped_psnr", "ssim", "delta_e"}
    assert gains["daylight: over align-and-merge"] < gains["burst: over align-and-merge"]
    assert all(report[fault]["align-and-merge"] < report[fault]["bicubic"] for fault in ("grid", "lamp_halo"))
    assert "LPIPS is left out" in caplog.text


def test_the_grid_score_sees_the_bayer_period_and_not_a_smooth_error():
    wave = np.cos(np.pi * np.arange(128) / 2)[:, None, None] * np.ones((1, 128, 3))
    assert grid_level(3 * wave + 20, scale=2) == pytest.approx(3) and grid_level(0 * wave + 20, scale=2) < 1e-9


def test_underexposure_lowers_the_tone_mapped_score(photos):
    normal, dark = (evaluate(AveragingEngine(), photos, Options(quick=True, stops_under=stops)) for stops in (0, 4))
    assert (
        dark["cases"]["burst"]["network"]["tone_mapped_psnr"]
        < normal["cases"]["burst"]["network"]["tone_mapped_psnr"] - 1
    )


def test_the_command_scores_a_checkpoint(photos, tmp_path):
    save_weights(build_model("mfsr-gan:tiny"), weights := tmp_path / "model.safetensors")
    arguments = ["evaluate", str(weights), "--data", str(photos), "--quick"]
    report = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert report["model"] == "mfsr-gan:tiny" and list(report["cases"]) == ["burst"]
    assert f"{report['cases']['burst']['bicubic']['psnr']:.2f}" in CliRunner().invoke(app, arguments).stdout


def test_scoring_a_bundle_needs_no_pytorch():
    code = "import sys, burstport.cli.evaluate, burstport.train.evaluation.suite; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_synthetic_burst_val_is_scored_on_its_own_grid(tmp_path):
    burst = write_synthetic_burst_val(tmp_path)
    report = evaluate(AveragingEngine(frames=14, scale=4), tmp_path, QUICK)
    centred = psnr(*(x[:, 40:-40, 40:-40] for x in (align_and_merge(burst.frames, 4), burst.truth)))
    assert report["cases"]["burst"]["align-and-merge"]["psnr"] == pytest.approx(centred, abs=0.5)
    with pytest.raises(BurstportError, match="is for ×4"):
        evaluate(AveragingEngine(scale=2), tmp_path, QUICK)


def test_burstsr_is_scored_after_alignment(tmp_path):
    burst = write_burstsr(tmp_path / "val")
    report = evaluate(AveragingEngine(frames=14, scale=4), tmp_path, QUICK)
    same_camera = psnr(*(x[:, 40:-40, 40:-40] for x in (align_and_merge(burst.frames, 4), burst.truth)))
    assert report["cases"]["burst"]["align-and-merge"]["psnr"] == pytest.approx(same_camera, abs=2)


def test_lpenet_is_scored_on_live2k_and_on_photos(photos, tmp_path):
    engine = TorchEngine(build_model("lpenet:tiny"))
    write_live2k(tmp_path / "0001")
    assert evaluate(engine, tmp_path, QUICK)["protocol"] == "Live2K"
    with pytest.raises(BurstportError, match="data set for lpenet"):
        evaluate(AveragingEngine(), tmp_path, QUICK)
    report = evaluate(engine, photos, Options(lpips=False))
    assert list(report["cases"]) == ["clip", "target as cover", "target as neighbours"]
    assert report["cases"]["clip"]["bicubic, best colour"]["psnr"] > report["cases"]["clip"]["bicubic"]["psnr"]


def test_protocols_ignore_what_their_benchmarks_ignore():
    truth = np.full((3, 100, 100), 0.5, np.float32)
    result = np.pad(truth[:, 40:-40, 40:-40] + 0.01, ((0, 0), (40, 40), (40, 40)))
    assert Judge(quick=True).linear(result, truth)["psnr"] == pytest.approx(40, abs=0.02)
    grey = np.full((16, 16, 3), 128 / 255)
    bluer = grey + np.array([0, 0, 10.3 / 255])
    assert Judge(quick=True).display(bluer, grey)["psnr"] == pytest.approx(-20 * np.log10(10 * 24.966 / 255**2))


def test_photos_too_small_to_score_are_named(tmp_path, caplog):
    save_photo(tmp_path / "small.png", Scene().draw(64, 64))
    with pytest.raises(BurstportError, match="no photo to score"):
        evaluate(AveragingEngine(), tmp_path, QUICK)
    assert "small.png" in caplog.text


def test_lpips_agrees_with_torchmetrics_on_the_same_backbone(tmp_path, monkeypatch):
    import torchvision
    from torchmetrics.functional.image.lpips import _LPIPS

    backbone = write_random_vgg(tmp_path / "vgg.safetensors")
    monkeypatch.setattr(torchvision.models, "vgg16", lambda weights: backbone)
    a, b = (torch.tensor(Scene(seed).draw(32, 32)).permute(2, 0, 1)[None] for seed in (0, 1))
    theirs = _LPIPS(net="vgg", pnet_rand=True)(a, b, normalize=True).item()
    assert Lpips(tmp_path / "vgg.safetensors")(a, b).item() == pytest.approx(theirs, rel=1e-3)


@pytest.mark.slow
def test_lpips_with_the_published_backbone_ranks_noise():
    try:
        lpips = Lpips(fetch_vgg())
    except BurstportError as error:
        pytest.skip(str(error))
    a = torch.tensor(Scene().draw(64, 64)).permute(2, 0, 1)[None]
    noise = torch.randn(a.shape, generator=torch.Generator().manual_seed(0))
    assert lpips(a, a) == 0 < lpips(a, a + 0.01 * noise) < lpips(a, a + 0.1 * noise) < 1
