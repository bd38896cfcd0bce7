"""Checkpoints, training state and motion files that release 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from training_support import write_photos

from burstport.models import build_model, load_model, save_weights
from burstport.runtime.engine import open_engine
from burstport.runtime.live_pipeline import enhance_clip
from burstport.runtime.raw_pipeline import merge_burst
from burstport.train.data.handheld import load_motion

RELEASED = Path(__file__).parent / "released" / "training"


@pytest.fixture(scope="module")
def stored():
    return np.load(RELEASED / "pictures.npz")


@pytest.mark.parametrize("model", ["mfsr-gan", "mca-ssm"])
def test_a_raw_checkpoint_makes_its_picture_and_still_does_once_saved_again(model, stored, tmp_path):
    save_weights(load_model(old := RELEASED / f"{model}-tiny.safetensors"), again := tmp_path / "again.safetensors")
    for checkpoint in (old, again):
        picture = merge_burst(open_engine(checkpoint), stored["frames"].astype(np.float32))
        np.testing.assert_allclose(picture[:, ::3, ::3], stored[f"{model}-tiny"], atol=5e-4)


def test_a_paper_checkpoint_without_the_contrast_floor_keeps_its_plain_flow_network(tmp_path):
    state = build_model("mca-ssm:paper").state_dict()
    del state["flow_network.min_contrast"]
    save_file(
        state, old := tmp_path / "old.safetensors", {"burstport": '{"format_version": 1, "model": "mca-ssm:paper"}'}
    )
    assert load_model(old).flow_network.min_contrast is None


def test_an_lpenet_checkpoint_makes_its_picture(stored):
    picture = enhance_clip(open_engine(RELEASED / "lpenet-tiny.safetensors"), stored["clip"], stored["cover"])
    np.testing.assert_allclose(picture[::2, ::2], stored["lpenet-tiny"], atol=2e-3)


def test_a_run_resumes_in_its_own_shape_and_with_its_own_recipe(command, tmp_path):
    run, photos = (
        shutil.copytree(RELEASED / "run", tmp_path / "run"),
        write_photos(tmp_path / "photos", 3, 96)[0].parent,
    )
    arguments = ["train", "mfsr-gan:tiny", "--data", photos, "-o", run, "--steps", 6, "--batch", 2, "--patch", 16]
    assert "whose data is" in command(*arguments)[2]
    state = torch.load(run / "state.pt")
    state["identity"]["data"] = str(photos.resolve())
    torch.save(state, run / "state.pt")

    _, output, log = command(*arguments, "--json")
    assert "at step 3" in log and json.loads(output)["steps"] == 6
    before, after = load_model(RELEASED / "run/model.safetensors"), load_model(run / "model.safetensors")
    assert after.shape == before.shape and torch.load(run / "state.pt")["identity"]["optimizer"] == "muon"
    assert 0 < (after.fuse.weight - before.fuse.weight).abs().max() < 0.01


def test_a_motion_file_draws_the_same_motion(stored):
    drawn = load_motion(RELEASED / "motion.json").draw(np.random.default_rng(1), 4)
    np.testing.assert_array_equal(drawn, stored["motion_draw"])
