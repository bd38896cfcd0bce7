"""The cover and the neighbours count only where they are seen to show the same thing."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from live_files import COVER_FRAME, HEIGHT, TIMES, WIDTH, motion_photo, movie, small_frames, view

from burstport.imaging import blur, luma, pixel_grid, resize, to_bytes, to_unit
from burstport.live.blemishes import find_blemishes
from burstport.live.choice import choose_frames
from burstport.live.evidence import round_trip
from burstport.live.hardships import Hardships, relit
from burstport.live.moment import prepare_clip
from burstport.media.live import read_live_photo
from burstport.metrics import delta_e
from burstport.models import load_model
from burstport.runtime.engine import open_engine
from burstport.runtime.live_pipeline import enhance_clip, enhance_live_photo
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.scenes import Scene

SIDE = 384
WALL = np.s_[:, 256:]  # well inside the blank half
RELEASED = Path(__file__).parent / "released" / "training" / "lpenet-tiny.safetensors"


@pytest.fixture(scope="module")
def engine():
    network = load_model("lpenet")
    network.description = replace(network.description, tile=SIDE)
    return TorchEngine(network)


def room(seed=5):
    """Things on the left, and a blank wall on the right."""
    picture = Scene(seed).draw(SIDE, SIDE)
    picture[:, SIDE // 2 :] = (0.7, 0.6, 0.5)
    return picture


def frames_of(picture, count=5):
    noise = np.random.default_rng(0).normal(0, 0.004, (count, SIDE // 2, SIDE // 2, 1))
    return to_bytes(resize(picture, (SIDE // 2,) * 2) + noise)


def spotted(picture, depth, sigma, seed=0):
    spots = np.zeros(picture.shape[:2], np.float32)
    for x, y in np.random.default_rng(seed).uniform((0.7, 0.1), 0.95, (12, 2)) * len(picture):
        cv2.circle(spots, (int(x), int(y)), round(sigma), [1], -1)
    return picture - depth * blur(spots, sigma / 2)[..., None]


@settings(max_examples=6)
@given(depth=st.floats(0.015, 0.06), sigma=st.floats(2, 25), seed=st.integers(0, 99))
def test_marks_that_only_the_cover_has_stay_off_a_wall(engine, depth, sigma, seed):
    frames = frames_of(room())
    clean, marked = (enhance_clip(engine, frames, cover) for cover in (room(), spotted(room(), depth, sigma, seed)))
    change = luma(marked - clean)
    assert np.abs(change - blur(change, 30))[WALL].max() < 1 / 255


def test_the_cover_serves_texture_and_not_a_wall(engine):
    trust = prepare_clip(engine["survey"], frames_of(room()), to_bytes(room())).trust
    assert trust[8:-8, 8:80].mean() > 0.85 and trust[:, 128:].max() < 0.02


def test_a_shadow_on_the_cover_is_not_part_of_its_detail(engine):
    picture = 0.5 + blur(np.random.default_rng(0).normal(0, 0.2, (SIDE, SIDE, 3)).astype(np.float32), 2)
    shadow = 0.02 * np.sin(pixel_grid((SIDE, SIDE))[..., :1] / 16)
    moment = prepare_clip(engine["survey"], frames_of(picture), to_bytes(picture + shadow))
    detail = moment.tile(0, 0, SIDE, SIDE).detail[1]
    assert moment.served > 0.5
    assert abs(np.vdot(detail, shadow) / np.vdot(shadow, shadow)) < 0.25 * moment.served


@pytest.mark.parametrize("depth", [0.04, 0.1, 0.4])
def test_marks_that_only_the_neighbours_have_stay_off_a_wall(engine, depth):
    frames = frames_of(room())
    marked = to_bytes(np.stack([spotted(to_unit(frame), depth, 3) for frame in frames]))
    marked[2] = frames[2]
    change = enhance_clip(engine, marked, room()) - enhance_clip(engine, frames, room())
    assert np.abs(blur(luma(change), 1.5))[WALL].max() < 1.5 / 255


def test_flicker_is_no_reason_to_shut_a_neighbour_out(engine):
    frames = frames_of(room(), 9)
    frames[3] = np.clip(frames[3].astype(int) + 8, 0, 255)
    moment = prepare_clip(engine["survey"], frames, to_bytes(room()))
    assert np.median(moment.neighbours[0].gate[..., 1]) > 0.9
    assert abs(moment.tile(0, 0, SIDE, SIDE).neighbours[0].mean()) < 0.2 / 255


def test_a_flow_is_trusted_only_where_it_leads_back():
    forward = np.full((40, 60, 2), (5, 0), np.float32)
    backward = -forward
    backward[:, 20:30] = 0
    np.testing.assert_array_equal(np.flatnonzero(round_trip(forward, backward)[9] == 0), np.r_[15:25, 55:60])


def test_a_flash_changes_neither_the_colour_nor_the_shading_of_a_blank_frame(engine):
    wall = Scene(kind="gradient").draw(SIDE, SIDE) * np.float32([0.6, 0.4, 0.3]) + 0.1
    cover = relit(np.full_like(wall, 0.4), Hardships(flash=2), np.random.default_rng(0))
    assert delta_e(enhance_clip(engine, frames_of(wall), cover), wall) < 1


def test_a_sliver_of_the_cover_serves_no_more_than_itself(engine):
    wide = np.hstack([Scene(7).draw(SIDE, 200), np.full((SIDE, 400, 3), 0.6, np.float32), Scene(8).draw(SIDE, 130)])
    assert prepare_clip(engine["survey"], frames_of(wide[:, :SIDE]), to_bytes(wide[:, -SIDE:])).served < 0.01


@pytest.mark.parametrize("sigma", [2, 8, 30])
def test_blemishes_are_found_even_if_the_cover_has_them(sigma):
    plain = np.full((SIDE, SIDE, 3), 0.5, np.float32)
    stained, plain = to_bytes(spotted(plain, 0.06, sigma)), to_bytes(plain)
    found = find_blemishes(stained, plain, stained)
    assert found.blemished and found.worst_at[0] > SIDE / 2
    assert find_blemishes(plain, plain, stained)[:3] == (64, 0, 1)


def test_texture_that_the_frame_shares_with_the_cover_is_no_blemish():
    texture = blur(np.random.default_rng(0).normal(0, 0.1, (SIDE, SIDE, 3)).astype(np.float32), 3)
    plain, cover = to_bytes(0.5 + texture), to_bytes(0.5 + 2 * texture)
    assert find_blemishes(cover, plain, cover)[:2] == (64, 0)
    assert find_blemishes(cover, plain, cover[::-1].copy()).blemished > 50


def test_the_default_is_not_a_sharp_frame_that_the_cover_cannot_serve(engine, tmp_path):
    frames = small_frames(sharp=0)
    frames[0], frames[5] = small_frames(seed=11)[0], blur(resize(view(5), (HEIGHT // 2, WIDTH // 2)), 0.5)
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", movie(frames)))
    assert choose_frames(live, None).target == 5
    served = [int(enhance_live_photo(engine, live, at).notes[1].split("%")[0].split()[-1]) for at in (0, None)]
    assert served[0] < 2 and served[1] > 70


def test_weights_keep_the_host_steps_that_they_were_trained_for(tmp_path):
    for name, weights, gated in (("lpenet", None, True), ("lpenet:tiny", RELEASED, False)):
        torch.save(load_model(name, weights).state_dict(), bare := tmp_path / "bare.pt")
        assert load_model(name, weights).description.gated == load_model(name, bare).description.gated == gated
    live = read_live_photo(motion_photo(tmp_path / "a.jpg"))
    assert "release 0.1.0" in enhance_live_photo(open_engine(RELEASED), live, TIMES[COVER_FRAME] / 1000).notes[-1]
