"""From a registered burst to a network's arguments for one tile."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.noise import Noise
from burstport.burst.shading import Shading
from burstport.burst.statistics import burst_statistics
from burstport.description import Description

GAIN_TARGET, GAIN_PERCENTILE, MAX_GAIN = 0.8, 99, 64.0
CLIPPED = 0.98  # of the sensor's white


@dataclass(frozen=True)
class View:
    """A registered frame: its samples, its flow from the base frame, and its relative exposure."""

    frame: Frame
    flow: Flow  # in cells
    brightness: float = 1.0  # the factor that brings it to the base frame's exposure


@dataclass(frozen=True)
class RegisteredBurst:
    views: list[View]  # the base frame first
    noise: Noise  # of a typical view at the base frame's exposure, before the gain
    gain: float
    notes: tuple[str, ...] = ()  # sentences on frames that were left out

    @property
    def shape(self) -> tuple[int, int]:
        return self.views[0].frame.shape

    @property
    def shading(self) -> Shading | None:
        """The base frame's, which every gathered sample is given, and which the network's output still has."""
        return self.views[0].frame.shading


def exposure_gain(base: Frame) -> float:
    """The factor that puts a dark scene in the range where the networks were trained and quantized."""
    bright = float(np.percentile(base.sample(), GAIN_PERCENTILE))
    return float(np.clip(GAIN_TARGET / max(bright, 1e-6), 1, MAX_GAIN))


def network_inputs(
    burst: RegisteredBurst, description: Description, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The network's arguments, with a batch of one, for the base frame's cells at `rows` × `columns`."""
    views = burst.views[: description.frames]
    frames = np.empty((description.frames, 4, len(rows), len(columns)), np.float32)
    motion = np.zeros((description.frames, 3, len(rows), len(columns)), np.float32)
    shading = burst.shading
    unshade = None if shading is None else 1 / shading.plane_gains(rows, columns)
    for index, view in enumerate(views):
        flow = view.flow.at(rows, columns) if description.registered else _one_shift(view.flow, rows, columns)
        whole = np.rint(flow)
        x, y = whole[0] + columns.astype("f4"), whole[1] + rows.astype("f4")[:, None]
        cells, usable = _gather(view, burst.gain, x, y)
        if shading is not None:
            cells *= view.frame.shading_gains(x, y, shading)
            cells *= unshade
        cv2.split(cells, list(frames[index]))
        np.subtract(flow, whole, out=motion[index, :2])
        motion[index, 2] = 1
        if not usable.all():
            np.copyto(frames[index], frames[0], where=~usable)
            np.copyto(motion[index], 0, where=~usable)
    if not description.registered:
        return (frames[np.arange(description.frames) % len(views)][None],)
    frames[len(views) :] = frames[0]
    noise = burst.noise.amplified(burst.gain)
    return frames[None], motion[None], burst_statistics(noise.shot, noise.read, len(views))[None]


def _one_shift(flow: Flow, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The flow at the tile's centre, for the whole tile."""
    centre = flow.at(rows.mean(keepdims=True), columns.mean(keepdims=True))
    return np.broadcast_to(centre, (2, len(rows), len(columns)))


def _gather(view: View, gain: float, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The view's (h, w, 4) cells at the whole positions (x, y), and (h, w) which of them are real samples."""
    cells, usable = view.frame.fetch(x, y, gain * view.brightness)
    if view.brightness < CLIPPED:  # a brighter frame clips where the base frame still has detail
        usable &= np.maximum.reduce(cv2.split(cells)) < CLIPPED * gain * view.brightness
    elif view.brightness > 1:  # a darker one must clip where the base frame does, or highlights would be tinted
        np.minimum(cells, gain, out=cells)
    return cells, usable
