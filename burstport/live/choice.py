"""Which frames of a clip to use."""

from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from burstport.errors import BurstportError
from burstport.imaging import fit_within, luma, outline, pixel_grid, resize, sample, size_of, to_unit
from burstport.live.evidence import same_surface
from burstport.live.registration import dense_flow, match_histogram

if TYPE_CHECKING:  # reading needs av, which choosing does not
    from burstport.media.live import LivePhoto

NEIGHBOURS = 8
PREVIEW_SIDE = 720
SERVED_SIDE = 320
MIN_SERVED = 0.85  # of what the cover serves of its own frame, for a frame to be the default
MAX_NEIGHBOUR_SECONDS = 0.35  # across a longer gap the scene has moved on


class Choice(NamedTuple):
    target: int
    neighbours: list[int]  # nearest in time first
    anchor: int  # the frame taken with the cover


def choose_frames(live: LivePhoto, at: float | None) -> Choice:
    """The frame nearest to `at` seconds, or the sharpest of those that the cover can serve."""
    video = live.video
    end = max(video.duration, live.cover_time or 0)
    if at is not None and not 0 <= at <= end + 0.005:
        raise BurstportError(f"The clip runs from 0 to {end:.2f} s, so --at {at:g} is outside it.")
    sharpnesses, distances, planes = [], [], []
    if at is None or live.cover_time is None:
        cover = outline(live.cover.pixels)
        for _, preview in video.frames(range(len(video.times)), PREVIEW_SIDE):
            sharpnesses.append(sharpness(preview))
            distances.append(np.abs(outline(preview) - cover).mean())
            planes.append(luma(resize(preview, fit_within(size_of(preview), SERVED_SIDE))))
    anchor = int(np.argmin(distances)) if live.cover_time is None else video.nearest(live.cover_time)
    if at is None:
        reduced = luma(resize(live.cover.pixels, size_of(planes[0])))
        enough = MIN_SERVED * served(planes[anchor], reduced) - 0.02
        sharpest_first = np.argsort(np.negative(sharpnesses), kind="stable").tolist()
        target = next(index for index in sharpest_first if served(planes[index], reduced) >= enough)
    else:
        target = video.nearest(at)
    return Choice(target, nearest_in_time(video.times, target), anchor)


def served(plane: np.ndarray, cover: np.ndarray) -> float:
    """A quick estimate of the share of a frame that the cover would serve, from small uint8 luma planes."""
    cover = match_histogram(cover, plane)
    height, width = size_of(plane)
    positions = pixel_grid((height, width)) + dense_flow(plane, cover)
    inside = to_unit(cv2.inRange(positions, np.array([-1.0, -1.0]), np.array([width, height], float)))
    return float(same_surface(to_unit(plane), sample(to_unit(cover), positions), inside).mean())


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
