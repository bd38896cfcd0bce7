"""Which frames of a clip to use."""

from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from burstport.errors import BurstportError
from burstport.imaging import luma, outline

if TYPE_CHECKING:  # reading needs av, which choosing does not
    from burstport.media.live import LivePhoto

NEIGHBOURS = 8
PREVIEW_SIDE = 720
MAX_NEIGHBOUR_SECONDS = 0.35  # across a longer gap the scene has moved on


class Choice(NamedTuple):
    target: int
    neighbours: list[int]  # nearest in time first
    anchor: int  # the frame taken with the cover


def choose_frames(live: "LivePhoto", at: float | None) -> Choice:
    """The frame nearest to `at` seconds, or the sharpest one."""
    video = live.video
    end = max(video.duration, live.cover_time or 0)
    if at is not None and not 0 <= at <= end + 0.005:
        raise BurstportError(f"The clip runs from 0 to {end:.2f} s, so --at {at:g} is outside it.")
    sharpnesses, distances = [], []
    if at is None or live.cover_time is None:
        cover = outline(live.cover.pixels)
        for _, preview in video.frames(range(len(video.times)), PREVIEW_SIDE):
            sharpnesses.append(sharpness(preview))
            distances.append(np.abs(outline(preview) - cover).mean())
    target = int(np.argmax(sharpnesses)) if at is None else video.nearest(at)
    anchor = int(np.argmin(distances)) if live.cover_time is None else video.nearest(live.cover_time)
    return Choice(target, nearest_in_time(video.times, target), anchor)


def nearest_in_time(times: np.ndarray, target: int) -> list[int]:
    """The indices of the target frame's neighbours, nearest first."""
    gaps = np.abs(times - times[target]).round(4)
    order = np.argsort(gaps, kind="stable")[1 : NEIGHBOURS + 1]
    return [int(index) for index in order if gaps[index] <= MAX_NEIGHBOUR_SECONDS]


def sharpness(preview: np.ndarray) -> float:
    """Gradient energy over the frame's variance. It is taken in the weakest direction, since shake blurs along one."""
    plane = luma(preview).astype(np.float32)
    across, down = cv2.Sobel(plane, -1, 1, 0), cv2.Sobel(plane, -1, 0, 1)
    mixed = np.mean(across * down)
    weakest = np.linalg.eigvalsh([[np.mean(across * across), mixed], [mixed, np.mean(down * down)]])[0]
    return float(weakest / (plane.var() + 25))
