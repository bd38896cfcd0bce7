"""What holds for every kind of capture, and how `run` chooses among them."""

import sys
import threading
import types
from dataclasses import replace

import numpy as np
import pytest
from live_files import motion_photo, movie, still
from raw_helpers import AveragingEngine, make_burst, write_burst

from burstport.errors import BurstportError
from burstport.media.photo import Photo
from burstport.models import MODELS, load_model
from burstport.runtime import run
from burstport.runtime.devices import Host
from burstport.runtime.engine import open_engine
from burstport.runtime.pipeline import PIPELINES, Pipeline, pipeline_for
from burstport.runtime.report.showcase import make_showcase
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.runtime.tiling import TileJob, plan_tiles, run_tiles


class Watched:
    """A real network, whose tiles are counted and can be spoilt."""

    def __init__(self, model, poison=0.0):
        self.engine, self.poison, self.tiles = TorchEngine(load_model(model)), poison, 0
        self.description = self.engine.description

    def __getitem__(self, entry_point):
        return self.forward if entry_point == "forward" else self.engine[entry_point]

    def forward(self, *inputs):
        self.tiles += 1
        return [self.engine["forward"](*inputs)[0] + np.float32(self.poison)]


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    write_burst(folder / "burst", make_burst(192, 256, frames=2))
    return {"mfsr-gan:tiny": folder / "burst", "lpenet:tiny": motion_photo(folder / "a.jpg")}


BOTH = pytest.mark.parametrize("model", ["mfsr-gan:tiny", "lpenet:tiny"])


@BOTH
@pytest.mark.parametrize(("poison", "threads"), [(np.nan, 1), (np.inf, 2)])
def test_a_network_that_overflows_makes_no_photo(captures, tmp_path, model, poison, threads):
    with pytest.raises(BurstportError, match="NaN or infinite"):
        run(captures[model], tmp_path / "out.jpg", model=Watched(model, poison), threads=threads)
    assert not list(tmp_path.iterdir())


@BOTH
def test_tiles_are_counted_rightly_and_a_crop_runs_only_its_own(captures, model):
    whole, part = Watched(model), Watched(model)
    run(captures[model], model=whole)
    run(captures[model], model=part, crop=(100, 100, 20, 10))
    assert whole.tiles == pipeline_for(whole.description).tile_count(192, 256) > 4
    trials = len(plan_tiles(192, 256, whole.description)) * whole.description.gated  # the strength's, whatever the crop
    assert part.tiles == 1 + trials


@BOTH
def test_a_second_thread_changes_no_pixel(captures, model):
    alone, overlapped = (run(captures[model], model=Watched(model), threads=threads).pixels for threads in (1, 2))
    assert np.array_equal(alone, overlapped)


def test_the_host_works_on_the_tiles_before_and_after_while_the_network_runs():
    description, caller = AveragingEngine().description, threading.current_thread()
    tiles = plan_tiles(48, 200, description)
    made, stored = ([threading.Event() for _ in tiles] for _ in range(2))

    def inputs(tile):
        made[tiles.index(tile)].set()
        return (np.array(tiles.index(tile)),)

    def forward(index):
        assert threading.current_thread() is caller
        assert all(event.wait(5) for event in (*stored[:index], *made[: index + 2]))
        assert not any(event.is_set() for event in made[index + 2 :])  # memory stays bounded
        return [np.full((1, 1, 48, 48), index, np.float32)]

    def store(tile, kept):
        assert (kept == tiles.index(tile)).all()
        stored[tiles.index(tile)].set()

    run_tiles({"forward": forward}, TileJob("Testing", tiles, inputs), store, overlap=True)
    assert all(event.is_set() for event in stored)


def test_a_device_takes_only_a_bundle(captures):
    with pytest.raises(BurstportError, match="burstport export"):
        run(captures["mfsr-gan:tiny"], device=Host())


def test_a_live_photos_crop_is_that_part_of_the_whole(captures):
    engine, path = Watched("lpenet:tiny"), captures["lpenet:tiny"]
    whole = run(path, model=engine).pixels
    assert np.array_equal(run(path, model=engine, crop=(61, 35, 120, 90)).pixels, whole[35:125, 61:181])


@pytest.mark.parametrize("model", MODELS)
def test_calibration_samples_fit_the_entry_points(model):
    network = load_model(f"{model}:tiny")
    entry = network.entry_points()["forward"]
    sample = pipeline_for(network.description).calibration_samples(entry.make_inputs, with_truth=True)[0]
    assert TorchEngine(network)["forward"](*sample.inputs)[0].shape == sample.truth.shape


def test_a_network_for_another_capture_is_refused(captures):
    for files, model, cause in (("lpenet:tiny", "mfsr-gan:tiny", "Live"), ("mfsr-gan:tiny", "lpenet:tiny", "RAW")):
        with pytest.raises(BurstportError, match=f"{model} does not take {cause}"):
            run(captures[files], model=Watched(model))


@pytest.mark.parametrize("frame", ["IMG_1.dng", "other.dng"])
@pytest.mark.parametrize("pair", [False, True])
def test_a_live_photo_beside_a_raw_frame_needs_a_choice(tmp_path, frame, pair):
    write_burst(tmp_path, make_burst(32, 32, frames=1), [frame])
    (tmp_path / "IMG_1.JPG").write_bytes(still() + (b"" if pair else movie()))
    if pair:
        (tmp_path / "IMG_1.MOV").write_bytes(movie())
    with pytest.raises(BurstportError, match=f"mixes RAW bursts .{frame}. and Live"):
        run(tmp_path)
    assert run(tmp_path, model=AveragingEngine()).pixels.shape == (64, 64, 3)
    assert run(tmp_path, model=Watched("lpenet:tiny"), crop=(0, 0, 9, 9)).sources[0].name == "IMG_1.JPG"


def test_motion_photos_saved_with_each_raw_frame_are_twins(tmp_path):
    for path in write_burst(tmp_path, make_burst(32, 32, frames=2)):
        motion_photo(path.with_suffix(".MP.jpg"))
    assert run(tmp_path).sources[0].name == "IMG_1.dng"


def test_a_folder_does_not_take_a_built_in_networks_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mfsr-gan").mkdir()
    assert open_engine("mfsr-gan").description.name == "mfsr-gan:mobile"
    with pytest.raises(BurstportError, match="manifest"):
        open_engine("./mfsr-gan")


def test_a_new_kind_of_capture_is_one_class_and_one_line(tmp_path, monkeypatch):
    class ArrayPipeline(Pipeline):
        capture, title = "array", "arrays"
        prepare = calibration_samples = before_and_after = host_steps = None

        @staticmethod
        def select(files):
            return [path for path in files if path.suffix == ".npy"]

        @classmethod
        def read(cls, files, options):
            return np.load(files[0]), files

        def make_photo(self, engine, capture, options, progress):
            return Photo(255 - capture)

    monkeypatch.setitem(sys.modules, "burstport.runtime.array_pipeline", types.SimpleNamespace(Arrays=ArrayPipeline))
    monkeypatch.setitem(PIPELINES, "array", "array_pipeline:Arrays")
    np.save(tmp_path / "a.npy", np.zeros((8, 8, 3), np.uint8))
    engine = types.SimpleNamespace(description=replace(AveragingEngine().description, capture="array"))
    assert np.array_equal(run(tmp_path, model=engine, size=4).pixels, np.full((4, 4, 3), 255))
    with pytest.raises(BurstportError, match="--at is for Live"):
        run(tmp_path, model=engine, at=0)


@pytest.mark.parametrize("model", ["mfsr-gan", "lpenet"])
def test_the_shipped_networks_beat_the_classical_method_on_the_demos_photograph(model):
    assert make_showcase(open_engine(model)).gain > 0.5
