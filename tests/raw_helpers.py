"""Bursts on disk, and a stand-in for a network, for the tests of the RAW pipeline."""

import cv2
import numpy as np

from burstport.burst.baselines import bicubic
from burstport.burst.camera import XYZ_TO_CAMERAS
from burstport.burst.colour import CameraColour, camera_to_srgb
from burstport.burst.frame import unpack
from burstport.burst.simulate import simulate_burst
from burstport.description import Description
from burstport.media.raw_writer import write_raw
from burstport.scenes import Scene

COLOUR = CameraColour(np.array([2.0, 1.0, 1.6]), camera_to_srgb(XYZ_TO_CAMERAS[3]))


class AveragingEngine:
    """Stands in for a network: the weighted mean of the gathered frames, demosaicked. It sees 3 cells around."""

    def __init__(self, frames=4, scale=2, tile=48, halo=4):
        self.description = Description("mean", "test", "raw-burst", frames, scale, 4, tile, halo, registered=True)
        self.calls = 0

    def __getitem__(self, entry_point):
        return self.forward

    def forward(self, frames, motion, statistics):
        assert frames.shape == (1, self.description.frames, 4, self.description.tile, self.description.tile)
        self.calls += 1
        weights = motion[0, :, 2:]
        mean = (frames[0] * weights).sum(axis=0) / weights.sum(axis=0)
        return [bicubic(mean[None], self.description.scale)[None]]


def make_burst(height=128, width=160, scene=0, **options):
    """Sizes are in sensor pixels."""
    return simulate_burst(Scene(scene).draw(2 * height + 32, 2 * width + 32), margin=16, **{"frames": 3, **options})


def mosaic_of(planes):
    return unpack(np.moveaxis(planes, 0, -1))


def write_burst(folder, burst, names=None, **options):
    paths = [folder / name for name in names or [f"IMG_{index + 1}.dng" for index in range(len(burst.frames))]]
    for path, planes in zip(paths, burst.frames, strict=True):
        write_raw(path, mosaic_of(planes), burst.colour, **options)
    return paths


def smooth_picture(height, width, seed=0):
    """(height, width, 3) linear light that any demosaicking recovers."""
    coarse = np.random.default_rng(seed).uniform(0.1, 0.5, (3, 3, 3)).astype(np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def sample_mosaic(picture, pattern=("RG", "GB")):
    channels = np.array([["RGB".index(letter) for letter in row] for row in pattern])
    rows, columns = np.indices(picture.shape[:2])
    return picture[rows, columns, channels[rows % len(channels), columns % len(channels)]]
