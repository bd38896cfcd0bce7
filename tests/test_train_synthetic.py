import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from training_support import blobs, misfit, request_for, save_photo, write_photos

from burstport.burst.camera import add_noise
from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.gather import MAX_GAIN, RegisteredBurst, View, network_inputs
from burstport.burst.noise import Noise
from burstport.burst.simulate import simulate_burst
from burstport.errors import BurstportError
from burstport.models import build_model
from burstport.models.blocks.alignment import warp
from burstport.train.data import optics, shards, synthetic
from burstport.train.data.conditions import draw_conditions
from burstport.train.data.delivery import line_up, registered_inputs
from burstport.train.data.engine import hold_out
from burstport.train.data.photos import find_photos, read_photo
from burstport.train.data.sources import open_engines
from burstport.train.data.synthetic import SyntheticBursts


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    return [save_photo(tmp_path_factory.mktemp("smooth") / "blobs.png", blobs(240))]


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    return SyntheticBursts(write_photos(folder), request_for("mfsr-gan:tiny", folder), "varied")


def conditions_with(monkeypatch, **changes):
    """Noise-free, perfectly registered bursts, apart from `changes`."""

    def draw(rng, count, frames, varied):
        drawn = draw_conditions(rng, count, frames, varied=False)
        return replace(drawn, **{"shot": 0 * drawn.shot, "read": 0 * drawn.read, "error": 0 * drawn.error, **changes})

    monkeypatch.setattr(synthetic, "draw_conditions", draw)


@pytest.mark.parametrize("model", ["mfsr-gan:tiny", "mca-ssm:tiny", "mfsr-gan:paper"])
def test_every_sample_is_the_target_at_the_place_that_its_motion_says(model, smooth, monkeypatch):
    conditions_with(monkeypatch)
    batch = SyntheticBursts(smooth, request_for(model, None), None).batch(1, np.random.default_rng(0), 0)
    frames, target = batch.inputs[0][0], batch.target[0]
    displacement = batch.inputs[1][0, :, :2] if batch.flow is None else warp(batch.flow[0], -batch.flow[0], "border")
    wrong = [misfit(frames, target, displacement + error) for error in (0.05, -0.05)]
    assert misfit(frames, target, displacement) < 0.5 * min(wrong)


def test_the_truth_shows_a_moving_object_where_the_base_frame_does(smooth, monkeypatch):
    conditions_with(monkeypatch, moving=np.arange(6))
    (frames, motion, _), target, *_ = SyntheticBursts(smooth, request_for("mfsr-gan:tiny", None), None).batch(
        6, np.random.default_rng(1), 0
    )
    base, last = (np.mean([misfit(frames[b, [f]], target[b], motion[b, [f], :2]) for b in range(6)]) for f in (0, 7))
    assert base < 0.003 and last > 5 * base


def test_lining_up_on_the_device_gives_what_the_host_gives():
    rng, description = np.random.default_rng(0), build_model("mfsr-gan:tiny").description
    frames, flows = rng.random((8, 4, 16, 16), np.float32), rng.uniform(-3, 3, (8, 2, 16, 16)).astype(np.float32)
    flows[0] = 0
    views = [View(Frame.from_planes(planes), Flow(flow)) for planes, flow in zip(frames[:5], flows, strict=False)]
    host = network_inputs(RegisteredBurst(views, Noise(2e-3, 1e-5), 1), description, np.arange(16), np.arange(16))
    drawn = draw_conditions(rng, 1, 8, varied=False)
    drawn = replace(drawn, used=np.array([5]), shot=np.array([2e-3]), read=np.array([1e-5]))
    ours = registered_inputs(
        *line_up(torch.tensor(frames)[None], torch.tensor(flows[:, 0] + 1j * flows[:, 1])[None]), drawn
    )
    for mine, theirs in zip(ours, host, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4)


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_any_batch_keeps_the_contract_and_depends_on_its_seed_alone(varied, seed, size):
    batch, again = (varied.batch(size, np.random.default_rng(seed), 0) for _ in range(2))
    assert all(map(torch.equal, (*batch.inputs, batch.target), (*again.inputs, again.target), strict=True))
    frames, motion, statistics = batch.inputs
    assert frames.shape == (size, 8, 4, 16, 16) and batch.target.shape == (size, 3, 64, 64)
    assert (
        frames.isfinite().all()
        and statistics.abs().max() < 1.5
        and 0 <= batch.target.min() <= batch.target.max() <= MAX_GAIN
    )
    assert motion[:, :, :2].abs().max() <= 0.5 and (motion[:, 0] == torch.tensor([0, 0, 1])[:, None, None]).all()
    missing = motion[:, :, 2:] == 0
    assert not (motion * missing).any() and not ((frames - frames[:, :1]) * missing).any()


def test_the_varied_mix_has_short_repeated_dark_and_bright_bursts(varied):
    (frames, motion, _), target, *_ = varied.batch(200, np.random.default_rng(0), 0)
    used = motion[:, :, 2].amax(dim=(2, 3)).sum(dim=1)
    repeated = (used == 8) & (frames == frames[:, :1]).flatten(1).all(dim=1)
    assert set(used.tolist()) == set(range(1, 9)) and 0.7 < (used == 8).float().mean() < 0.9 and repeated.any()
    peaks = target.amax(dim=(1, 2, 3))
    assert peaks.min() < 0.1 and peaks.max() > 2 and frames.min() < 0


def test_the_varied_mix_has_daylight_as_often_as_noise_and_lamps_at_night():
    drawn = draw_conditions(np.random.default_rng(0), 2000, 8, varied=True)
    assert 0.3 < np.mean(drawn.shot < 5e-4) < 0.5 and 0.3 < np.mean(drawn.shot > 2e-3) < 0.6
    night = torch.full((50, 3, 64, 64), 0.01)
    lit = optics.add_lights(night.clone(), np.full((50, 3), 0.01), 2, np.random.default_rng(0))
    stops = (lit / night).amax(dim=(1, 2, 3)).log2()
    assert stops.median() > 4 and lit.median() == 0.01


def test_defocus_keeps_the_light_and_spreads_it_by_up_to_three_pixels():
    point = torch.zeros(40, 3, 64, 64)
    point[..., 32, 32] = 1
    blurred = optics.defocus(point, 2, np.random.default_rng(0))[:, 1]
    wholly = blurred[(blurred.sum((1, 2)) - 1).abs() < 0.02]
    sigmas = (wholly.sum(1) @ (torch.arange(64.0) - 32) ** 2).sqrt() / 2
    assert 20 <= len(wholly) < 40 and 2 < sigmas.max() < 1.1 * optics.MAX_DEFOCUS and sigmas.min() < 0.5


@pytest.mark.parametrize("whole_area", [False, True])
def test_pixels_at_four_collect_from_half_or_all_of_their_width(smooth, monkeypatch, whole_area):
    def collected(truth):
        green = truth[1].reshape(len(truth[1]) // 4, 4, -1, 4)
        return (green if whole_area else green[:, 1:3, :, 1:3]).mean((1, 3))[0::2, 1::2]

    simulated = simulate_burst(blobs(96, 2), frames=1, scale=4, shot=0, read=0, whole_area=whole_area)
    np.testing.assert_allclose(simulated.frames[0, 1], collected(simulated.truth), atol=1e-5)
    conditions_with(monkeypatch, whole_area=np.arange(int(whole_area)))
    batch = SyntheticBursts(smooth, request_for("mca-ssm:tiny", None), None).batch(1, np.random.default_rng(0), 0)
    np.testing.assert_allclose(batch.inputs[0][0, 0, 1], collected(batch.target[0].numpy()), atol=2e-5)


def test_noise_has_the_stated_variance():
    light = torch.tensor([0.01, 0.5]).view(2, 1, 1, 1, 1).repeat(1, 4, 4, 64, 64)
    noisy = add_noise(
        light,
        *torch.tensor([[4e-3, 2e-3], [1e-4, 1e-5]]).view(2, 2, 1, 1, 1, 1),
        torch.randn(light.shape, generator=torch.Generator().manual_seed(0)),
    )
    assert (noisy - light).flatten(1).var(dim=1).tolist() == pytest.approx([1.4e-4, 1.01e-3], rel=0.03)


def test_zurich_gives_a_paper_preset_the_benchmarks_bursts_from_the_canon_photos(tmp_path):
    save_photo(tmp_path / "train/canon/0.jpg", blobs(120))
    (tmp_path / "train/huawei_raw").mkdir()
    Image.new("I;16", (120, 120)).save(tmp_path / "train/huawei_raw/0.png")
    engine = open_engines(request_for("mfsr-gan:paper", tmp_path)).training
    batch = engine.batch(16, np.random.default_rng(0), 0)
    assert batch.target.mean(dim=(1, 2, 3)).min() > 0.1 and batch.inputs[0].min() >= 0
    assert 2.5 < batch.flow.abs().max() < 3.3


def test_photos_as_users_save_them(tmp_path, caplog):
    picture = blobs(96)[:64]
    clean = save_photo(tmp_path / "a.png", picture)
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = save_photo(tmp_path / "Été [1]/b c.PNG", np.rot90(picture), exif=exif)
    Image.fromarray(np.full((40, 40), 16384, np.uint16)).save(grey := tmp_path / "grey.tif")
    save_photo(tmp_path / ".thumbnails/a.png", picture)
    save_photo(tmp_path / "icon.png", picture[:8, :8])
    (tmp_path / "cut.png").write_bytes(clean.read_bytes()[:2000])
    (tmp_path / "notes.txt").write_text("not a photo")
    with caplog.at_level(logging.WARNING):
        assert set(find_photos(tmp_path)) == {clean, turned, grey}
    assert "cut.png" in caplog.text and "icon.png" in caplog.text
    np.testing.assert_array_equal(read_photo(turned), read_photo(clean))
    np.testing.assert_allclose(read_photo(grey), np.full((40, 40, 3), 0.25), atol=1e-4)


@pytest.mark.parametrize("value", [0.25, 0.25 * 255, 0.25 * 65535])
def test_a_float_grey_tiff_is_read_in_any_usual_range(tmp_path, value):
    Image.fromarray(np.full((40, 40), value, np.float32)).save(tmp_path / "grey.tif")
    np.testing.assert_allclose(read_photo(tmp_path / "grey.tif"), np.full((40, 40, 3), 0.25), atol=1e-4)


def test_linked_folders_are_searched_once(tmp_path):
    save_photo(tmp_path / "elsewhere/a.png", blobs(48))
    (data := tmp_path / "data").mkdir()
    for name, target in {"linked": tmp_path / "elsewhere", "twice": tmp_path / "elsewhere", "loop": data}.items():
        (data / name).symlink_to(target)
    assert find_photos(data) == [data / "linked/a.png"]


def test_a_missing_or_empty_folder_is_refused(tmp_path):
    with pytest.raises(BurstportError, match="no folder"):
        find_photos(tmp_path / "absent")
    with pytest.raises(BurstportError, match="no readable photo"):
        find_photos(tmp_path)


@pytest.mark.parametrize("ahead", [False, True])
def test_shards_visit_everything_and_name_what_fails(tmp_path, caplog, ahead):
    def load(path):
        if path.name == "3":
            raise BurstportError(f"{path} vanished.")
        return int(path.name)

    walk = shards.Shards([tmp_path / str(n) for n in range(10)], load, per_shard=4, ahead=ahead)
    visits = [list(walk.at(n * shards.STEPS_PER_SHARD)) for n in range(4)]
    assert sorted(n for visit in visits[:3] for n in visit) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert visits[3] == visits[0] and max(map(len, visits)) <= 4 and "vanished" in caplog.text


@given(st.integers(2, 2000))
def test_held_out_items_are_few_and_never_trained_on(count):
    training, held = hold_out(list(range(count)))
    assert training and 1 <= len(held) <= 16 and sorted(training + held) == list(range(count))
