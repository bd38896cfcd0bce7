import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from live_files import COVER_FRAME, TIMES, motion_photo, movie, small_frames, still, view

from burstport.errors import BurstportError
from burstport.imaging import blur, luma, resize, to_bytes, to_unit
from burstport.live.baselines import bicubic, bicubic_with_best_colour
from burstport.live.colour import calibrate
from burstport.live.moment import prepare_clip, register, thumbnail
from burstport.live.simulation import scene_clip, simulate_clip
from burstport.live.strength import UNMEASURED
from burstport.media.live import read_live_photo
from burstport.media.live_cover import display_p3
from burstport.metrics import delta_e, psnr
from burstport.models import build_model, load_model
from burstport.runtime.live_pipeline import enhance_clip, enhance_live_photo
from burstport.runtime.pipeline import pipeline_for, record_inputs
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.scenes import Scene


def shipped(tile):
    network = load_model("lpenet")
    network.description = replace(network.description, tile=tile)
    return TorchEngine(network)


@pytest.fixture(scope="module")
def engine():
    return shipped(256)


@pytest.fixture(scope="module")
def still_clip():
    return simulate_clip(Scene(5).draw(256, 256), 1, things=0)


def test_the_shipped_network_beats_the_best_colour_map_and_uses_all_its_inputs(engine):
    scores = []
    for seed in range(4):
        clip = simulate_clip(Scene(seed).draw(256, 256), seed, ("h264", "hevc")[seed % 2])
        pictures = (
            enhance_clip(engine, clip.frames, clip.cover),
            bicubic_with_best_colour(clip.frames, clip.truth),
            enhance_clip(engine, clip.frames, bicubic(clip.frames, (256, 256))),
            enhance_clip(engine, clip.frames[4:5], clip.cover),
        )
        scores.append([psnr(luma(picture), luma(clip.truth)) for picture in pictures])
    full, *others = np.mean(scores, axis=0)
    assert np.all(full - np.array(others) > (1.5, 0.3, 0.1))


@pytest.mark.parametrize("scene", [Scene(2), Scene(kind="gradient"), Scene(kind="gradient", stops_under=5)])
def test_tiles_leave_no_seam(engine, scene):
    clip = scene_clip(scene, 350, 410)
    tiled, whole = (enhance_clip(each, clip.frames, clip.cover) for each in (engine, shipped(416)))
    # The last rows and columns differ in how far the tile overhangs the picture, which is no seam.
    assert np.abs(tiled - whole)[:-40].max() < 0.5 / 255
    assert psnr(tiled, clip.truth) > psnr(whole, clip.truth) - 0.05


@settings(max_examples=8)
@given(height=st.integers(32, 300), width=st.integers(32, 300), count=st.integers(1, 12), level=st.integers(0, 255))
def test_a_blank_clip_of_any_size_and_length_stays_blank(engine, height, width, count, level):
    frames = np.full((count, height // 2, width // 2, 3), level, np.uint8)
    result = enhance_clip(engine, frames, np.full((height, width, 3), level, np.uint8))
    assert result.shape == (height, width, 3)
    assert np.abs(result * 255 - level).max() < 2


@pytest.mark.parametrize("background", [0.3, 0.9, 0.95])
def test_a_watermark_stays_on_the_cover(engine, background):
    photo = Scene(5).draw(256, 256)
    photo[150:230] = background + 0.05 * (photo[150:230] - 0.5)
    frames, stamped = simulate_clip(photo, 1, things=0).frames, to_bytes(photo)
    cv2.putText(stamped, "Shot on", (30, 205), 0, 1.5, (255, 255, 255), 3, cv2.LINE_AA)
    mark = luma(to_unit(stamped)) - luma(photo)
    leak = luma(enhance_clip(engine, frames, stamped)) - luma(enhance_clip(engine, frames, to_bytes(photo)))
    mark -= blur(mark, 6)
    assert np.vdot(mark, leak) / np.vdot(mark, mark) * (1 - background) < 1 / 255


def test_where_the_scene_moved_the_result_is_no_worse_than_the_frame(engine, still_clip):
    cover, moved = to_bytes(still_clip.truth), np.s_[80:180, 80:180]
    cover[moved] = to_bytes(Scene(9).draw(100, 100))
    results = enhance_clip(engine, still_clip.frames, cover), bicubic(still_clip.frames, (256, 256))
    ours, plain = (psnr(result[moved], still_clip.truth[moved]) for result in results)
    assert ours > plain


def test_a_full_size_video_is_not_sharpened_where_the_cover_is_no_help(engine):
    frame = to_bytes(Scene(8).draw(128, 128)) // 2
    cover = frame.copy()
    cover[32:96, 32:96] = 255
    result = enhance_clip(engine, frame[None], cover)
    assert psnr(result[40:88, 40:88], to_unit(frame)[40:88, 40:88]) > 45


def test_a_change_is_kept_as_far_as_the_cover_bears_it_out(engine, still_clip):
    def strength(moment, excess, covers_own=None):
        def forward(frame, *others):
            return [frame + excess * (engine["forward"](frame, *others)[0] - frame)]

        return pipeline_for(engine.description).unguided_strength({"forward": forward}, moment, covers_own)

    moment = prepare_clip(engine["survey"], still_clip.frames, still_clip.cover)
    assert (strength(moment, 0.5), strength(moment, -1)) == (1, 0)
    assert 0.1 < strength(moment, 8) == pytest.approx(2 * strength(moment, 16), rel=1e-3)
    unserved = replace(moment, trust=0 * moment.trust)
    assert strength(unserved, 8) == strength(unserved, 8, lambda: unserved) == UNMEASURED
    assert strength(unserved, 8, lambda: moment) == strength(moment, 8)


def test_the_order_of_matches_does_not_matter_and_they_find_a_far_cover(engine):
    scene = to_bytes(Scene(4).draw(200, 320))
    frame, cover = scene[:, :240].copy(), scene[:, 70:310].copy()
    matches = engine["survey"](thumbnail(frame), thumbnail(cover))[1][0]
    flow = register(frame, cover, matches).flow
    assert np.median(np.abs(flow[:, 80:] - (-70, 0))) < 0.1
    np.testing.assert_array_equal(register(frame, cover, matches[::-1]).flow, flow)


def test_calibration_ignores_a_subject_that_moved():
    truth = Scene(6).draw(160, 160)
    frame, cover = (truth**1.25 * np.float32([1, 0.95, 0.9])), truth.copy()
    cover[:, :64] = Scene(7).draw(160, 64)
    assert delta_e(calibrate(frame, cover, np.ones((160, 160), np.float32))(frame), truth) < delta_e(frame, truth) / 4


def test_a_pixels_inputs_do_not_depend_on_its_tile(engine, still_clip):
    moment = prepare_clip(engine["survey"], still_clip.frames, still_clip.cover)
    for whole, part in zip(moment.tile(0, 0, 256, 256), moment.tile(128, 128, 128, 128), strict=True):
        np.testing.assert_allclose(whole[:, -part.shape[1] :, -part.shape[2] :], part, atol=1e-6)


def test_training_and_the_two_entry_points_compute_the_same():
    network = shipped(128).network
    with torch.no_grad():
        stage = network.entry_points()["forward"]
        torch.testing.assert_close(
            stage.module(*stage.make_inputs(Scene())), network(*network.example_inputs()), atol=2e-4, rtol=0
        )


@pytest.mark.parametrize("index", [0, len(TIMES) - 1])
def test_a_motion_photo_gives_the_moment_asked_for(engine, tmp_path, index):
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", movie(turns=3), turned=True))
    photo = enhance_live_photo(engine, live, TIMES[index] / 1000)
    plain = resize(live.frame(index), view(0).shape[:2], cv2.INTER_CUBIC)
    assert psnr(photo.pixels, view(index), 255) > psnr(plain, view(index), 255) + 2
    assert b"Test phone" in photo.exif and photo.sources == (tmp_path / "a.jpg",)


def test_the_covers_profile_is_kept(engine, tmp_path):
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", profile=display_p3()))
    assert enhance_live_photo(engine, live, TIMES[COVER_FRAME] / 1000).profile == display_p3()


def test_a_wrong_cover_time_is_no_reason_to_refuse(engine, tmp_path):
    frames = [small_frames(seed=11)[0], *small_frames()[1:]]
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", movie(frames), microseconds=0))
    assert psnr(enhance_live_photo(engine, live, TIMES[6] / 1000).pixels, view(6), 255) > 28


def test_another_scenes_video_is_refused(engine, tmp_path):
    (tmp_path / "a.jpg").write_bytes(still())
    (tmp_path / "a.mov").write_bytes(movie(small_frames(seed=11)))
    with pytest.raises(BurstportError, match="different scenes"):
        enhance_live_photo(engine, read_live_photo(tmp_path / "a.jpg"))


def test_a_video_inside_the_file_is_used_even_if_the_cover_is_obscured(engine, tmp_path):
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", picture=view(0, seed=11) // np.uint8([1, 2, 3])))
    photo, plain = enhance_live_photo(engine, live, 0), resize(live.frame(0), view(0).shape[:2], cv2.INTER_CUBIC)
    assert "video alone" in photo.notes[1]
    assert psnr(photo.pixels, view(0), 255) > psnr(plain, view(0), 255)


@pytest.mark.parametrize("preset", ["tiny", "paper"])
def test_recorded_inputs_and_host_steps_fit_the_entry_points(tmp_path, preset):
    network = build_model(f"lpenet:{preset}")

    recorded = record_inputs(TorchEngine(network), [motion_photo(tmp_path / "a.jpg")], 2)
    for name, entry in network.entry_points().items():
        assert [array.shape for array in recorded[name][0]] == [tensor.shape for tensor in entry.make_inputs(Scene())]
    for parameters, vectors in pipeline_for(network.description).host_steps().values():
        assert json.loads(json.dumps(parameters)) == parameters
        assert all(np.isfinite(vector).all() for vector in vectors.values())


def test_the_paper_preset_runs_on_odd_sizes_and_few_frames():
    clip = scene_clip(Scene(), 70, 81)
    assert enhance_clip(TorchEngine(build_model("lpenet:paper")), clip.frames[3:6], clip.cover).shape == (70, 81, 3)
