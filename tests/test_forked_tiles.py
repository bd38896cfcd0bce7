"""ExecuTorch's tiles in forked processes."""

import multiprocessing
import os

import numpy as np
import pytest
import torch
from torch import nn

from burstport.errors import BurstportError
from burstport.export import export
from burstport.runtime import load
from burstport.runtime.forked import CAN_FORK, map_in_workers
from burstport.runtime.tiling import TileJob, plan_tiles, run_tiles

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="only Linux forks")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1))
    return export(network, (torch.rand(1, 3, 128, 128),), tmp_path_factory.mktemp("forked") / "bundle")


def restore(engine, picture):
    """The result, and the most processes that were seen at work."""
    result, children = np.empty_like(picture), []

    def store(tile, kept):
        result[:, tile.rows.in_picture(), tile.columns.in_picture()] = kept
        children.append(len(multiprocessing.active_children()))

    job = TileJob("", plan_tiles(*picture.shape[1:], engine.description), lambda tile: (tile.cut(picture)[None],))
    run_tiles(engine, job, store, overlap=engine.threads > 1)
    return result, children[0]


@pytest.mark.parametrize(("threads", "workers"), [(2, 2), (8, 4)])
def test_the_picture_is_that_of_one_thread(bundle, threads, workers):
    picture = np.random.default_rng(0).random((3, 500, 600), np.float32)
    (expected, alone), (actual, seen) = (restore(load(bundle, count), picture) for count in (1, threads))
    assert (alone, seen, multiprocessing.active_children()) == (0, workers, [])
    np.testing.assert_array_equal(actual, expected)


def test_no_process_outlives_a_failure(bundle):
    with pytest.raises(BurstportError, match="NaN or infinite"):
        restore(load(bundle, 2), np.full((3, 500, 600), np.float32(np.inf)))
    assert multiprocessing.active_children() == []


def test_a_worker_that_dies_is_reported():
    with pytest.raises(BurstportError, match="--threads 1"):
        list(map_in_workers(lambda: lambda _: os._exit(1), 2, [], [], [[]] * 8))
