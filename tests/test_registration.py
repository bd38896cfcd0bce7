"""Motion, exposure, noise and the choice of frames."""

import cv2
import numpy as np
import pytest
from raw_helpers import make_burst

from burstport.burst.baselines import align_and_merge, bicubic
from burstport.burst.frame import Frame, pack
from burstport.burst.noise import estimate_noise
from burstport.burst.selection import register_burst
from burstport.burst.simulate import simulate_burst
from burstport.metrics import psnr
from burstport.scenes import Scene


def register(frames, most=8):
    return register_burst((Frame.from_planes(planes, f"frame {i}") for i, planes in enumerate(frames)), most)


def errors(burst, flows):
    """(F − 1, H, W), in sensor pixels."""
    found = np.stack([view.flow.at(*map(np.arange, burst.shape)) for view in burst.views])
    return 2 * np.linalg.norm(found - flows, axis=1)[1:]


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(("side", "scale", "limit"), [(96, 4, 0.07), (256, 2, 0.03)])
def test_shake_and_rotation_are_found_to_a_small_fraction_of_a_pixel(side, scale, limit):
    picture = Scene(3).draw(side * scale + 48, side * scale + 48)
    simulated = simulate_burst(picture, frames=5, scale=scale, margin=24)
    assert rms(errors(register(simulated.frames), simulated.flows)) < limit


def test_shake_of_over_a_hundred_pixels():
    simulated = simulate_burst(Scene(1).draw(1500, 1500), frames=5, shift=150, degrees=3, margin=300)
    assert np.abs(simulated.flows).max() > 60
    assert rms(errors(register(simulated.frames), simulated.flows)) < 0.15


def test_a_moving_object_leaves_the_background_registered():
    simulated = make_burst(256, 256, frames=5, moving_object=True)
    near = cv2.dilate(simulated.moving[::4, ::4].astype(np.uint8), np.ones((25, 25), np.uint8)) > 0
    assert rms(errors(register(simulated.frames), simulated.flows)[:, ~near]) < 0.05


def test_parallax_is_followed():
    scene = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 1, (384, 384)).astype(np.float32), (0, 0), 1.5)
    rows, columns = np.indices(scene.shape, np.float32)
    bulge = 3 * np.exp(-((rows - 150) ** 2 + (columns - 220) ** 2) / 60**2)
    base = cv2.remap(scene, columns + bulge, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    truth = np.stack([cv2.resize(bulge, (192, 192), interpolation=cv2.INTER_AREA) / 2, np.zeros((192, 192))])
    error = errors(register_burst([Frame(pack(base)), Frame(pack(scene))], 2), truth)
    assert rms(error) < 0.15 * rms(bulge)
    assert error.max() < 0.5


@pytest.mark.parametrize("kind", ["flat", "black", "gradient", "dark gradient"])
def test_a_scene_without_features_is_neither_refused_nor_shifted_far(kind):
    picture = Scene(kind="gradient").draw(400, 400)
    picture = {"flat": picture * 0 + 0.5, "black": picture * 0}.get(kind, picture)
    simulated = simulate_burst(picture, frames=6, shift=0, degrees=0, stops_under=5 * (kind == "dark gradient"))
    burst = register(simulated.frames)
    assert len(burst.views) == 6
    assert errors(burst, 0).max() < 8
    assert all(abs(view.brightness - 1) < 0.05 for view in burst.views)


@pytest.mark.parametrize("exposure", [0.3, 0.7, 1.5, 4.0])
def test_exposure_is_matched(exposure):
    simulated = make_burst(192, 192, frames=2)
    simulated.frames[1] = np.minimum(simulated.frames[1] * exposure, 1)
    burst = register(simulated.frames)
    assert burst.views[1].brightness == pytest.approx(1 / exposure, rel=0.01)
    assert np.median(errors(burst, simulated.flows)) < 0.1


def test_a_blurred_frame_is_left_out_and_a_blurred_base_is_pointed_out():
    frames = make_burst(shot=5e-4).frames
    frames[1] = [cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in frames[1]]
    assert register(frames).notes == ("Left out frame 1: it is blurred.",)
    assert "frame 1 is sharper" in register(frames[1:]).notes[0]


def test_a_long_burst_keeps_its_sharpest_frames():
    frames = make_burst(frames=6, shot=5e-4).frames
    for index in (1, 2, 4):
        frames[index] = [cv2.GaussianBlur(plane, (0, 0), 0.5) for plane in frames[index]]
    assert [view.frame.name for view in register(frames, most=3).views] == ["frame 0", "frame 3", "frame 5"]


@pytest.mark.parametrize("shot", [2e-4, 2e-3, 1e-2])
def test_noise_is_measured_from_one_frame(shot):
    simulated = make_burst(256, 256, frames=1, shot=shot)
    light, found = simulated.frames.mean(), estimate_noise(Frame.from_planes(simulated.frames[0]))
    assert found.variance(light) == pytest.approx(simulated.noise.variance(light), rel=0.25)


def test_baselines_lie_on_the_truth_and_merging_helps():
    simulated = make_burst(frames=6, shot=1e-2)
    single, merged = bicubic(simulated.frames, 2), align_and_merge(simulated.frames, 2)
    assert psnr(merged, simulated.truth) > psnr(single, simulated.truth) + 2
    for shift in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        assert psnr(np.roll(merged, shift, (1, 2)), simulated.truth) < psnr(merged, simulated.truth)


@pytest.mark.parametrize("exposure", [3, 6])
def test_a_clipped_frame_is_never_recommended_as_sharper(exposure):
    frames = make_burst(shot=5e-4).frames
    frames[0] = [cv2.GaussianBlur(plane, (0, 0), 1.0) for plane in frames[0]]
    frames[1] = np.minimum(frames[1] * exposure, 1)
    assert not any("sharper" in note for note in register(frames[:2]).notes)
    assert "frame 2 is sharper" in register(frames).notes[-1]


def test_noise_is_measured_beside_highlights_that_clip_early():
    simulated = make_burst(256, 256, frames=1)
    planes, light = simulated.frames[0], simulated.frames.mean()
    planes[:, :64] = np.minimum(np.random.default_rng(0).normal(0.89, 0.04, planes[:, :64].shape), 0.84)
    found = estimate_noise(Frame.from_planes(np.minimum(planes, 0.84)))
    assert found.variance(light) == pytest.approx(simulated.noise.variance(light), rel=0.25)
