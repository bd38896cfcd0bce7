import json

import cv2
import numpy as np
import pytest
from raw_helpers import COLOUR, make_burst, sample_mosaic, write_burst
from training_support import blobs, misfit, request_for, save_photo
from typer.testing import CliRunner

from burstport.cli.main import app
from burstport.errors import BurstportError
from burstport.media.raw_writer import write_raw
from burstport.scenes import Scene
from burstport.train.data.handheld import HandheldMotion, load_motion, measure_motion
from burstport.train.data.sources import open_engines
from burstport.train.data.tripod_scenes import fuse


def shifts(*pairs):
    return np.array([[[1, 0, x], [0, 1, y], [0, 0, 1]] for x, y in pairs], float)


def write_scene(folder, noise, levels=(1,) * 8):
    folder.mkdir(parents=True)
    rng, mosaic = np.random.default_rng(0), sample_mosaic(blobs(192, cell=16) ** 2 * 0.5)
    for index, level in enumerate(levels):
        write_raw(folder / f"{index}.dng", (mosaic * level + rng.normal(0, noise, mosaic.shape)).clip(0, 1), COLOUR)


@pytest.fixture
def motion(tmp_path):
    path = shifts(*np.random.default_rng(0).uniform(-0.1, 0.1, (7, 2)))
    path[:, :2, :2] += [[0, -0.01], [0.01, 0]]
    HandheldMotion([path]).save(tmp_path / "motion.json")
    return tmp_path / "motion.json"


@pytest.mark.parametrize("model", ["mfsr-gan:paper", "mfsr-gan:tiny", "mca-ssm:tiny"])
def test_tripod_frames_lie_where_their_motion_says(tmp_path, motion, model):
    write_scene(tmp_path / "scenes/a", noise=1e-4, levels=(3, *[1] * 8))
    batch = open_engines(request_for(model, tmp_path / "scenes", motion=motion)).validation.batch(
        3, np.random.default_rng(0), 0
    )
    displacement = batch.flow if len(batch.inputs) == 1 else batch.inputs[1][:, :, :2]

    def error(offset, frames):
        return np.mean(
            [misfit(batch.inputs[0][b, frames], batch.target[b], displacement[b, frames] + offset) for b in range(3)]
        )

    assert batch.flow[:, 1:].abs().mean() > 0.1
    for frames in (np.s_[:1], np.s_[1:8]):
        assert error(0, frames) < min(error(0.05, frames), error(-0.05, frames))


def test_the_sensors_own_noise_survives_and_the_truth_has_less(tmp_path, motion):
    batches = []
    for name, noise in (("clean", 0), ("noisy", 0.005)):
        write_scene(tmp_path / name / "a", noise)
        engine = open_engines(request_for("mfsr-gan:paper", tmp_path / name, motion=motion)).validation
        batches.append(engine.batch(4, np.random.default_rng(0), 0))
    clean, noisy = batches
    gain, drift = (
        noisy.target[:, 0].mean() / (blobs(192, cell=16)[..., 0] ** 2 * 0.5).mean(),
        noisy.target.mean() / clean.target.mean(),
    )
    in_frames = (noisy.inputs[0] - drift * clean.inputs[0]).std() / gain
    assert 0.7 * 0.005 < in_frames < 1.1 * 0.005
    assert (noisy.target - drift * clean.target).std() / gain < 0.45 * in_frames


def test_fusion_weighs_long_exposures_up_and_ignores_them_where_they_clip():
    exposures = np.array([[0.12, 0.5], [0.4, 1.0]], np.float32).reshape(2, 1, 1, 2)
    assert fuse(exposures, np.array([1, 4])).ravel() == pytest.approx([0.104, 0.5])


def test_a_hand_held_burst_is_no_tripod_scene(tmp_path, motion, caplog):
    (tmp_path / "a").mkdir()
    write_burst(tmp_path / "a", make_burst(frames=4))
    with pytest.raises(BurstportError, match="add --motion"):
        open_engines(request_for("mfsr-gan:tiny", tmp_path))
    with pytest.raises(BurstportError, match="Nothing in"):
        open_engines(request_for("mfsr-gan:tiny", tmp_path, motion=motion)).training.batch(
            1, np.random.default_rng(0), 0
        )
    assert "Use a tripod" in caplog.text


def test_the_command_measures_known_motion_from_raw_frames_and_photos(tmp_path):
    burst = make_burst(frames=3, shot=1e-4)
    (tmp_path / "in/1 raw").mkdir(parents=True)
    write_burst(tmp_path / "in/1 raw", burst)
    for name, (x, y) in {"IMG_2": (0, 0), "IMG_10": (4, -2)}.items():
        picture = cv2.warpAffine(
            Scene(3).draw(120, 160), shifts((x, y))[0, :2], (160, 120), borderMode=cv2.BORDER_REFLECT
        )
        save_photo(tmp_path / "in/photos" / f"{name}.png", picture)
    arguments = ["measure-motion", str(tmp_path / "in"), "-o", str(tmp_path / "m.json")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    raw, photos = load_motion(tmp_path / "m.json").trajectories
    np.testing.assert_allclose(raw[:, :2, 2] * 80, burst.flows[1:].mean(axis=(2, 3)), atol=0.05)
    np.testing.assert_allclose(photos[0, :2, 2] * 160, (4, -2), atol=0.1)
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)


@pytest.mark.slow
def test_motion_of_a_real_clip_and_burst(shared):
    motion = measure_motion([shared / "data/live/iphone15.MOV", shared / "data/bursts/sony_handheld"])
    assert len(motion.trajectories) >= 3 and len(motion.trajectories[-1]) == 13
    assert all(1e-4 < np.abs(path[:, :2, 2]).max() < 0.2 for path in motion.trajectories)


def test_whole_trajectories_keep_their_order_and_independent_draws_do_not():
    paths, rng = [shifts(*((x / 100, y) for x in (1, 2, 3))) for y in (0, 0.1)], np.random.default_rng(0)
    whole = HandheldMotion(paths, whole_share=1).draw(rng, 7)
    assert (whole[:, 0, 2] * 100).tolist() == pytest.approx([0, 1, 2, 3, 2, 1, 2]) and np.ptp(whole[1:, 1, 2]) == 0
    assert np.ptp(HandheldMotion(paths, whole_share=0).draw(rng, 14)[1:, 1, 2]) > 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[1, 2", "not a file of"),
        (json.dumps({"format_version": 1, "trajectories": []}), "not a file of"),
        (json.dumps({"format_version": 1, "trajectories": [np.zeros((2, 3, 3)).tolist()]}), "not a file of"),
        (json.dumps({"format_version": 2}), "newer"),
    ],
)
def test_bad_motion_files_are_refused(tmp_path, content, message):
    (tmp_path / "m.json").write_text(content)
    with pytest.raises(BurstportError, match=message):
        load_motion(tmp_path / "m.json")
