"""Where the video is smooth the photo stays smooth, whatever the network does."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from burstport.imaging import blur, ordered_dither, resize, to_bytes
from burstport.live.blemishes import find_blemishes
from burstport.live.limiter import contrast_limits, limit_change, limit_frame
from burstport.models import load_model
from burstport.runtime.live_pipeline import enhance_clip
from burstport.runtime.runners.pytorch import TorchEngine

SIZE = (288, 288)


def texture(levels, sigma, seed):
    """Grey RGB noise of that RMS, around 0."""
    plane = blur(np.random.default_rng(seed).standard_normal(SIZE, np.float32), sigma)
    return np.dstack([plane * (levels / 255 / plane.std())] * 3)


def blemished(picture, plain):
    return find_blemishes(to_bytes(picture), to_bytes(plain), np.zeros((*SIZE, 3), np.uint8)).blemished


def limited(frame, change, cover):
    planes = (np.moveaxis(each, -1, 0).copy() for each in (frame, change))
    return np.moveaxis(limit_change(*planes, contrast_limits(frame, cover, SIZE)), 0, -1)


@settings(max_examples=10)
@given(levels=st.floats(3, 30), sigma=st.floats(1, 5), seed=st.integers(1, 99))
def test_marks_are_kept_off_a_smooth_surface(levels, sigma, seed):
    wall, marks = 0.5 + texture(1.2, 2, 0), texture(levels, sigma, seed)
    assert blemished(wall + marks, wall) > 0
    assert blemished(wall + limited(wall, marks, 0.5 + marks), wall) == 0


def test_texture_takes_the_whole_change():
    frame, change = 0.5 + texture(20, 2, 0) + texture(40, 15, 2), texture(10, 1, 1)
    np.testing.assert_allclose(limited(frame, change, frame), change, atol=0.3 / 255)


def test_faint_texture_grows_only_as_far_as_the_cover_shows_it():
    faint = texture(1.2, 2, 0)
    shown, unseen = (limited(0.5 + faint, faint, 0.5 + cover).std() for cover in (2 * faint, texture(2.4, 2, 1)))
    assert shown > 0.9 * faint.std() and unseen < 0.2 * faint.std()


def test_a_steep_colour_map_does_not_bring_out_the_codecs_blotches():
    plain = 0.3 + texture(1.5, 2.5, 0)
    mapped = 1.4 * plain
    assert blemished(mapped, plain) > 20
    frame = limit_frame(mapped, contrast_limits(plain, np.zeros_like(plain), SIZE), SIZE)
    assert blemished(frame, plain) == 0 and frame.mean() == pytest.approx(mapped.mean(), abs=1e-4)


def test_even_damaged_weights_leave_a_wall_smooth():
    network = load_model("lpenet")
    network.description = replace(network.description, tile=192)
    with torch.no_grad():
        network.enhancer.residual.bias.copy_(torch.tensor([1.0, 1, -1, -1]).repeat(12))
        network.enhancer.residual.weight.mul_(10)
    frames = to_bytes(resize(0.5 + texture(1.5, 3, 0), (144, 144)))[None]
    result = enhance_clip(TorchEngine(network), frames, 0.5 + texture(1.5, 3, 1))
    assert blemished(result, resize(frames[0], SIZE, cv2.INTER_CUBIC)) == 0


@given(level=st.floats(1, 254), top=st.integers(0, 99), left=st.integers(0, 99))
def test_dither_keeps_a_squares_mean_and_does_not_depend_on_the_crop(level, top, left):
    dither = ordered_dither(range(top, top + 4), range(left, left + 4))
    assert to_bytes(level / 255 + dither).mean() == pytest.approx(level, abs=1 / 31)
    np.testing.assert_array_equal(dither, ordered_dither(range(104), range(104))[top : top + 4, left : left + 4])
