import logging

import numpy as np
import pytest
import torch
from live_files import COVER_FRAME, motion_photo, movie, small_frames, view
from PIL import Image

from burstport.imaging import luma, to_bytes, to_unit
from burstport.live.simulation import simulate_clip
from burstport.metrics import psnr
from burstport.models import build_model
from burstport.scenes import Scene
from burstport.train.data.engine import DataRequest
from burstport.train.data.live import open_live_pairs
from burstport.train.data.live_pairs import real_pair


def engines(folder, preset, teacher=None):
    network = build_model(f"lpenet:{preset}")
    request = DataRequest(folder, network.description, 64, torch.device("cpu"), teacher=teacher and teacher.description)
    return network, open_live_pairs(request)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_clips_are_really_compressed_and_repeat_exactly(codec):
    photo = Scene(1).draw(192, 192)
    first, again, clean = (simulate_clip(photo, 4, each, scale=2) for each in (codec, codec, None))
    np.testing.assert_array_equal(first.frames, again.frames)
    assert 22 < psnr(first.frames, clean.frames, 255) < 45
    assert psnr(to_unit(first.cover), first.truth) < 25  # another view and moment


def test_batches_repeat_and_serve_a_paper_teacher_for_the_same_window(tmp_path):
    Image.fromarray(to_bytes(Scene(2).draw(128, 160))).save(tmp_path / "a.png")
    teacher = build_model("lpenet:paper")
    (network, pairs), (_, fresh) = (engines(tmp_path, "tiny", teacher) for _ in range(2))
    batch, again = (each.training.batch(6, np.random.default_rng(0), 0) for each in (pairs, fresh))
    assert all(map(torch.equal, batch.inputs, again.inputs, strict=True))
    assert network(*batch.inputs).shape == teacher(*batch.teacher_inputs).shape == batch.target.shape
    halved = torch.nn.functional.avg_pool2d(batch.target, 2)
    for seen, truth in ((batch.inputs[0], batch.target), (batch.teacher_inputs[0][:, 4], halved)):
        assert (seen - truth).abs().mean() < (seen - truth.flip(-1)).abs().mean() / 1.5


def test_live2k_folders_are_read(tmp_path):
    clip, item = simulate_clip(Scene(3).draw(96, 128), 0, None), tmp_path / "0001"
    (item / "lq_sequence").mkdir(parents=True)
    pictures = {f"lq_sequence/{index:03}": frame for index, frame in enumerate(clip.frames)}
    for name, picture in (pictures | {"ref": clip.cover, "gt": to_bytes(clip.truth)}).items():
        Image.fromarray(picture).save(item / f"{name}.png")
    batch = engines(tmp_path, "paper")[1].training.batch(2, np.random.default_rng(0), 0)
    assert [x.shape for x in batch.inputs] == [(2, 9, 3, 32, 32), (2, 3, 64, 64)]


def test_a_live_photos_cover_becomes_the_answer_and_its_neighbours_the_guide(tmp_path):
    paths = [motion_photo(tmp_path / "a.jpg", movie(small_frames(sharp=4))), tmp_path / "b.jpg"]
    motion_photo(paths[1], picture=view(20))
    pair = real_pair(paths[0], paths)
    assert psnr(pair.cover, view(20), 255) > 38
    assert psnr(luma(pair.frames[4]), luma(small_frames()[4]), 255) > 35
    inner = np.s_[4:-4, 8:-8]
    assert psnr(to_bytes(pair.truth)[inner], view(4)[inner], 255) > psnr(view(COVER_FRAME), view(4), 255) + 8


def test_a_live_photo_with_no_guide_is_named_and_still_used(tmp_path, caplog):
    motion_photo(tmp_path / "alone.jpg")
    with caplog.at_level(logging.WARNING):
        batch = engines(tmp_path, "tiny")[1].validation.batch(1, np.random.default_rng(0), 0)
    assert "alone.jpg" in caplog.text and batch.target.shape == (1, 3, 64, 64)
