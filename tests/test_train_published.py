import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from training_support import request_for, write_burstsr, write_live2k, write_synthetic_burst_val

from burstport.errors import BurstportError
from burstport.metrics import psnr
from burstport.train.alignment import find_alignment
from burstport.train.data import published
from burstport.train.data.sources import open_engines
from burstport.train.losses import align_to_target


def test_synthetic_burst_val_reads_back_unswapped_and_is_never_trained_on(tmp_path):
    burst = write_synthetic_burst_val(tmp_path)
    (item,) = published.find_synthetic_burst_val(tmp_path)
    frames, truth = published.read_synthetic_burst_val(item)
    np.testing.assert_allclose(frames, burst.frames.clip(min=0), atol=2**-14)
    np.testing.assert_allclose(truth.mean(axis=(1, 2)), burst.truth.mean(axis=(1, 2)), rtol=0.03)
    with pytest.raises(BurstportError, match="test set"):
        open_engines(request_for("mca-ssm:tiny", tmp_path))
    (item / "im_raw_07.png").write_bytes(b"")
    with pytest.raises(BurstportError, match="im_raw_07"):
        published.read_synthetic_burst_val(item)


def test_burstsr_is_aligned_in_place_and_colour_alike_for_scores_and_for_the_loss(tmp_path):
    burst = write_burstsr(tmp_path / "val")
    assert published.find_burstsr(tmp_path / "val", "val") == published.find_burstsr(tmp_path, "val")
    frames, truth = published.read_burstsr(*published.find_burstsr(tmp_path, "val"))
    np.testing.assert_allclose(frames, burst.frames, atol=1e-3)

    alignment = find_alignment(burst.truth, truth, frames[0])
    aligned, valid = alignment.apply(burst.truth), alignment.valid
    assert valid.mean() > 0.9 and psnr(aligned[:, valid], truth[:, valid]) > psnr(burst.truth, truth) + 10
    tinted = burst.truth * np.float32([1.3, 1, 1])[:, None, None]
    assert psnr(find_alignment(tinted, truth, frames[0]).apply(tinted)[:, valid], truth[:, valid]) < 35


@pytest.mark.parametrize("patch", [16, 24])
def test_training_lays_any_crop_of_a_right_result_on_the_other_cameras_truth(tmp_path, patch):
    burst = write_burstsr(tmp_path / "train")
    batch = open_engines(request_for("mca-ssm:tiny", tmp_path, patch)).training.batch(1, np.random.default_rng(1), 0)
    base, places = batch.inputs[0][0, 0].numpy(), range(25 - patch)
    crops = [(top, left) for top in places for left in places]
    top, left = max(
        crops,
        key=lambda at: np.corrcoef(burst.frames[0, :, at[0] :, at[1] :][:, :patch, :patch].ravel(), base.ravel())[0, 1],
    )
    right = burst.truth[:, 8 * top :, 8 * left :][:, : 8 * patch, : 8 * patch]
    picture = torch.tensor(
        right[None] * base.mean() / burst.frames[0, :, top:, left:][:, :patch, :patch].mean(), requires_grad=True
    )
    ours, wanted = align_to_target(picture, batch.target, batch.alignment)
    assert psnr(ours.detach().numpy(), wanted.numpy()) > psnr(picture.detach().numpy(), batch.target.numpy()) + 10
    ours.sum().backward()
    assert (picture.grad != 0).float().mean() > 0.8


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_read_but_never_run(tmp_path, protocol):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = tmp_path / "meta_info.pkl"
    path.write_bytes(pickle.dumps({"exif": Marker(), "black_level": [64, 65, 2048, 66.5], "cam_wb": [2, 1]}, protocol))
    assert published.read_black_level(path).tolist() == [64, 65, 2048, 66.5]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"junk", pickle.dumps({"black_level": [1, 2], "a": 3, "b": 4})])
def test_a_damaged_pickle_is_named(tmp_path, content):
    (tmp_path / "meta_info.pkl").write_bytes(content)
    with pytest.raises(BurstportError, match="meta_info"):
        published.read_black_level(tmp_path / "meta_info.pkl")


def test_live2k_reads_back(tmp_path):
    clip = write_live2k(tmp_path / "0001")
    frames, cover, truth = published.read_live2k(*published.find_live2k(tmp_path))
    assert np.array_equal(frames, clip.frames) and np.array_equal(cover, clip.cover)
    np.testing.assert_allclose(truth, clip.truth, atol=0.002)
