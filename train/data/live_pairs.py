"""Training pairs from real Live Photos, as LPENet's authors make them.

A cover is the answer for the frame taken with it. The guide is the cover of another Live Photo of the same scene.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from burstport.errors import BurstportError
from burstport.imaging import fit_within, luma, resize, size_of, to_unit
from burstport.live.simulation import FRAMES, Clip
from burstport.media.live_container import STILL_SUFFIXES, VIDEO_SUFFIXES, claims_video, partner
from burstport.media.live_cover import decode_cover

SIFT_SIDE = 800
MIN_MATCHES = 40
MAX_GUIDES_TRIED = 6  # shots of one scene are taken in a row, so they lie close in name order


class Features(NamedTuple):
    points: np.ndarray  # (N, 2), as shares of the picture's sides
    descriptors: np.ndarray


def has_video(path: Path) -> bool:
    return path.suffix.lower() in STILL_SUFFIXES and bool(
        partner(path, VIDEO_SUFFIXES) or claims_video(path.read_bytes())
    )


def real_pair(path: Path, photos: Sequence[Path]) -> Clip:
    """The pair for the Live Photo at `path`, with a guide from among `photos`, which are in name order."""
    from burstport.media.live import read_live_photo  # needs av, which Live2K does not

    live = read_live_photo(path)
    cover, features = live.cover.pixels, _features(live.cover.pixels)
    guide = _find_guide(path, photos, features, cover)

    count = len(live.video.times)
    views = {index: _match(features, _features(frame)) for index, frame in live.frames(range(count), SIFT_SIDE)}
    best = max(views, key=lambda index: views[index][1])
    view, matches = views[best]
    if matches < MIN_MATCHES:
        raise BurstportError(f"No frame of {path} matches its cover.")
    order = (best + np.arange(FRAMES) - FRAMES // 2).clip(0, count - 1).tolist()
    frames = {index: live.in_cover_colours(frame) for index, frame in live.frames(order)}

    height, width = size_of(cover)
    to_pixels = np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])
    view = to_pixels @ view @ np.linalg.inv(to_pixels)
    truth = cv2.warpPerspective(cover, view, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    covered = cv2.warpPerspective(np.ones((height, width), np.uint8), view, (width, height), flags=cv2.INTER_NEAREST)
    return Clip(np.stack([frames[index] for index in order]), guide, to_unit(truth), covered.astype(bool))


def _find_guide(path: Path, photos: Sequence[Path], features: Features, cover: np.ndarray) -> np.ndarray:
    place = photos.index(path)
    nearest = sorted(range(len(photos)), key=lambda index: abs(index - place))[1 : MAX_GUIDES_TRIED + 1]
    for other in (photos[index] for index in nearest):
        if other.stem == path.stem or other.suffix.lower() not in STILL_SUFFIXES:  # a twin would be the answer itself
            continue
        guide = decode_cover(other.read_bytes(), other).pixels
        same_shape = abs(guide.shape[0] * cover.shape[1] / (guide.shape[1] * cover.shape[0]) - 1) < 0.02
        if same_shape and _match(features, _features(guide))[1] >= MIN_MATCHES:
            return resize(guide, size_of(cover), cv2.INTER_CUBIC)
    raise BurstportError(f"No photo next to {path} shows the same scene, so nothing can guide it.")


def _features(picture: np.ndarray) -> Features:
    plane = luma(resize(picture, fit_within(size_of(picture), SIFT_SIDE)))
    points, descriptors = cv2.SIFT.create(2000, enable_precise_upscale=True).detectAndCompute(plane, None)
    return Features((np.array([point.pt for point in points]).reshape(-1, 2) + 0.5) / plane.shape[::-1], descriptors)


def _match(first: Features, second: Features) -> tuple[np.ndarray, int]:
    """The homography from one picture to the other, in shares of their sides, and how many matches agree with it."""
    if min(len(first.points), len(second.points)) < MIN_MATCHES:
        return np.eye(3), 0
    candidates = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, k=2)
    clear = [(best.queryIdx, best.trainIdx) for best, other in candidates if best.distance < 0.75 * other.distance]
    if len(clear) < MIN_MATCHES:
        return np.eye(3), 0
    ours, theirs = np.array(clear).T
    view, agreeing = cv2.findHomography(first.points[ours], second.points[theirs], cv2.RANSAC, 1.5 / SIFT_SIDE)
    return (np.eye(3), 0) if view is None else (view, int(agreeing.sum()))
