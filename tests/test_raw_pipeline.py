"""Tiles, the network's arguments, and the host steps that bundles carry."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rawpy
from hypothesis import given
from hypothesis import strategies as st
from raw_helpers import AveragingEngine, make_burst, write_burst

from burstport.burst.baselines import bicubic
from burstport.burst.colour import develop
from burstport.burst.frame import Frame
from burstport.burst.gather import network_inputs
from burstport.burst.selection import register_burst
from burstport.burst.simulate import simulate_burst
from burstport.errors import BurstportError
from burstport.metrics import psnr
from burstport.runtime import run
from burstport.runtime.engine import open_engine
from burstport.runtime.pipeline import pipeline_for, record_inputs
from burstport.runtime.raw_pipeline import merge_burst
from burstport.runtime.tiling import CrossFade, plan_tiles
from burstport.scenes import Scene

DESCRIPTION = AveragingEngine().description


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 4, 16]), st.integers(0, 15))
def test_tiles_cover_the_picture_once_and_keep_their_halo(height, width, multiple, halo):
    picture = np.arange(height * width).reshape(height, width)
    rebuilt, count = np.zeros_like(picture), np.zeros_like(picture)
    for tile in plan_tiles(height, width, replace(DESCRIPTION, multiple=multiple, halo=halo)):
        tile.paste(tile.cut(picture), rebuilt)
        count[tile.rows.in_picture(), tile.columns.in_picture()] += 1
        for span in (tile.rows, tile.columns):
            assert span.start % multiple == 0
            assert span.start == 0 or span.keep.start - span.start >= halo
            assert span.start + span.size >= min(span.keep.stop + halo, span.length)
    assert (count == 1).all()
    assert np.array_equal(rebuilt, picture)


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 7))
def test_tiles_that_disagree_are_joined_by_a_slope(height, width, first):
    description, scale = replace(DESCRIPTION, halo=6), 4
    region = (range(min(first, height - 1), height), range(width))
    fade, joined = CrossFade(2, scale), np.zeros((scale * height, scale * width), np.float32)
    for tile in plan_tiles(height, width, description, region):
        level = np.random.default_rng([tile.rows.start, tile.columns.start]).integers(2)
        output = np.full((scale * description.tile,) * 2, level, np.float32)
        joined[tile.rows.in_picture(scale), tile.columns.in_picture(scale)] = fade.trim(tile, output)
    for axis in (0, 1):
        assert np.abs(np.diff(joined[scale * region[0].start :], axis=axis)).max() <= 1 / 8 + 1e-6


def test_a_tile_that_is_all_halo_is_refused():
    with pytest.raises(BurstportError, match="at least 52"):
        plan_tiles(200, 200, replace(DESCRIPTION, halo=24))


def test_overlapping_tiles_get_the_same_arguments_to_the_bit():
    burst = register_burst(map(Frame.from_planes, make_burst().frames), 4)
    whole = network_inputs(burst, DESCRIPTION, np.arange(64), np.arange(80))
    part = network_inputs(burst, DESCRIPTION, np.arange(13, 50), np.arange(29, 80))
    assert np.array_equal(whole[0][..., 13:50, 29:], part[0])
    assert np.array_equal(whole[1][..., 13:50, 29:], part[1])
    assert np.array_equal(whole[2], part[2])


def test_a_network_without_registration_gets_shifted_frames_in_a_cycle():
    simulated = make_burst(frames=2, degrees=0, shot=1e-5)
    burst, middle = simulated.registered(), np.arange(16, 48)
    (frames,) = network_inputs(burst, replace(DESCRIPTION, registered=False), middle, middle)
    x, y = np.rint(simulated.flows[1, :, 0, 0]).astype(int)
    assert np.allclose(frames[0, 1], burst.gain * simulated.frames[1, :, 16 + y : 48 + y, 16 + x : 48 + x])
    assert np.array_equal(frames[0, :2], frames[0, 2:])


def test_a_dark_burst_comes_back_at_its_own_exposure_with_less_noise():
    simulated = make_burst(frames=4, stops_under=4)
    merged = merge_burst(AveragingEngine(), simulated.frames)
    assert merged.mean() == pytest.approx(simulated.truth.mean(), rel=0.01)
    assert psnr(merged, simulated.truth) > psnr(bicubic(simulated.frames, 2), simulated.truth) + 3


def test_what_a_brighter_frame_clips_is_not_merged():
    frames = make_burst(frames=2, shift=0, degrees=0, shot=1e-5).frames / 2
    frames[1] = np.minimum(frames[1] * 4, 1)
    assert (frames[1] == 1).mean() > 0.02
    assert 45 < psnr(merge_burst(AveragingEngine(), frames), merge_burst(AveragingEngine(), frames[:1])) < 90


@given(st.integers(1, 6), st.integers(1, 60), st.integers(1, 60), st.sampled_from([0.0, 1e-3, 1.0]))
def test_any_count_and_size_of_frames_merges(count, height, width, level):
    frames = np.random.default_rng(0).uniform(0, level, (count, 4, height, width))
    merged = merge_burst(AveragingEngine(), frames)
    assert merged.shape == (3, 4 * height, 4 * width)
    assert merged.mean() == pytest.approx(level / 2, abs=level / 3 + 1e-6)


def test_a_network_that_gives_nan_makes_no_photo():
    engine = AveragingEngine()
    engine.forward = lambda *_: [np.full((1, 3, 192, 192), np.nan, np.float32)]
    with pytest.raises(BurstportError, match="NaN"):
        merge_burst(engine, make_burst(32, 32).frames)


def test_recorded_inputs_are_what_a_run_feeds(tmp_path):
    write_burst(tmp_path, make_burst())
    engine = AveragingEngine()
    recorded = record_inputs(engine, [tmp_path], max_tiles=3)["forward"]
    assert len({arguments[0].tobytes() for arguments in recorded}) == 3
    assert engine.forward(*recorded[0])[0].shape == (1, 3, 192, 192)


def test_the_host_steps_need_no_pytorch(tmp_path):
    write_burst(tmp_path, make_burst(64, 64))
    script = (
        "import sys; from raw_helpers import AveragingEngine; from burstport.runtime import run;"
        "run(sys.argv[1], sys.argv[2], model=AveragingEngine()); sys.exit('torch' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path, tmp_path / "out.jpg"], cwd=Path(__file__).parent, check=True
    )
    assert (tmp_path / "out.jpg").exists()


@pytest.mark.parametrize("model", ["mfsr-gan", "mca-ssm"])
def test_shipped_networks_show_no_seam_in_a_dark_sky(model):
    engine, results = open_engine(model), []
    description = engine.description
    tile = -(-(2 * description.halo + description.multiple) // description.multiple) * description.multiple
    cells = tile + description.multiple
    picture = Scene(kind="gradient").draw(2 * cells, 2 * cells)
    simulated = simulate_burst(picture, frames=4, scale=1, stops_under=4, shot=2e-4)
    for size in (cells, tile):
        engine.description = replace(description, tile=size)
        linear = np.dstack(merge_burst(engine, simulated.frames))
        results.append(develop(linear, simulated.colour, np.uint16) / 257)
    assert np.abs(results[0] - results[1]).max() < 0.5


def test_the_default_model_gives_a_real_burst_libraws_colours_with_less_noise(shared):
    folder = shared / "data/bursts/sony_handheld"
    ours = run(folder, size=160).pixels.astype(float)
    with rawpy.imread(str(folder / "DSC_01.dng")) as raw:
        theirs = raw.postprocess(use_camera_wb=True).astype(float)
    assert np.abs(ours - theirs).mean() < 3
    assert np.diff(ours[10:80, 10:-10], axis=1).std() < np.diff(theirs[10:80, 10:-10], axis=1).std() / 2


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    steps = json.loads(json.dumps(pipeline_for(DESCRIPTION).write_host_steps(folder)))["steps"]
    return {step["name"]: {**step["parameters"], **np.load(folder / step["vectors"])} for step in steps}


def test_the_documented_gather_gives_the_golden_vectors(golden):
    step = golden["gather"]
    planes, side = step["in_planes"] * step["in_gain"], step["in_planes"].shape[-1]
    for index, row, column in np.ndindex(step["frames"], len(step["in_rows"]), len(step["in_columns"])):
        cell, motion = planes[0, :, row, column], (0, 0, 0)
        if index < len(planes):
            flow = step["in_flows"][index, :, row, column]
            x, y = np.rint(flow).astype(int) + np.array([column, row])
            if 0 <= x < side and 0 <= y < side:
                cell, motion = planes[index, :, y, x] * step["in_brightness"][index], (*(flow - np.rint(flow)), 1)
        assert np.allclose(step["out_frames"][0, index, :, row, column], cell, atol=1e-6)
        assert np.allclose(step["out_motion"][0, index, :, row, column], motion)


def test_the_documented_finish_gives_the_golden_vectors(golden):
    step = golden["finish"]
    camera = np.moveaxis(step["in_output"], 0, -1) / step["in_gain"]
    assert np.abs(np.clip(camera, 0, 1) * 65535 - step["out_linear"]).max() <= 0.51
    balanced = np.minimum(camera * step["in_white_balance"], step["in_saturation"])
    peak, knee = step["out_peak"], step["shoulder"]
    light = np.clip(balanced @ step["in_to_srgb"].T * step["out_brightness"], 0, peak)
    over = np.maximum(light - knee, 0)
    light = np.minimum(light, knee) + over / (1 + over * (1 / (1 - knee) - 1 / (peak - knee)))
    encoded = np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    assert np.abs(255 * encoded - step["out_srgb"]).max() < 0.6


def test_the_documented_black_levelling_gives_the_golden_vectors(golden):
    step = golden["level_black"]
    parts = np.tile(step["in_pattern"], (16, 32)), step["in_by_row"][:, None], step["in_by_column"]
    mean, highest = (sum(map(measure, parts)) for measure in (np.mean, np.max))
    light = np.minimum(step["in_mosaic"] - sum(parts), step["in_white"] - highest) / (step["in_white"] - mean)
    black = step["out_black"][0, 0]
    assert np.abs(light - (step["out_mosaic"] - black) / (step["out_white"] - black)).max() < 1e-5


def test_the_repair_steps_example_finds_its_stuck_pixels(golden):
    step = golden["repair"]
    stuck = (step["in_mosaics"] == step["in_white"]).all(axis=0)
    assert step["out_pixels"].tolist() == np.argwhere(stuck).tolist()
    assert np.array_equal(step["out_base"] != step["in_mosaics"][0], stuck)


def test_the_documented_shading_gives_the_golden_vectors(golden):
    plain, step = golden["gather"], golden["shade"]

    def gains(frame, x, y):
        down, across = (np.maximum(1 - np.abs(np.clip(at, 0, 31) * 4 / 31 - np.arange(5)), 0) for at in (y, x))
        return np.einsum("r,c,rcp->p", down, across, step["in_nodes"][frame])

    def colour_gains(x, y):
        red, *greens, blue = gains(0, x, y)
        return np.array([red, np.mean(greens), blue])

    for frame, row, column in np.ndindex(3, 16, 16):
        if plain["out_motion"][0, frame, 2, row, column]:
            x, y = np.rint(plain["in_flows"][frame, :, row, column]) + np.array([column, row])
            ratio = gains(frame, x, y) / colour_gains(column, row)[[0, 1, 1, 2]]
            place = np.s_[0, frame, :, row, column]
            assert np.allclose(step["out_frames"][place], plain["out_frames"][place] * ratio, rtol=1e-2)
            assert np.allclose(step["out_gains"][row, column], colour_gains((column - 1.5) / 4, (row - 1.5) / 4), 1e-2)
