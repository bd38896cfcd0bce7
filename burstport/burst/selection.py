"""Registering a burst, and keeping the frames that will help."""

from collections.abc import Iterable
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from burstport.burst.clipping import MIN_SATURATION
from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.gather import CLIPPED, RegisteredBurst, View, exposure_gain
from burstport.burst.noise import Noise, estimate_noise
from burstport.burst.registration import MIN_SIDE, Registrar, Registration
from burstport.errors import BurstportError

OTHER_SCENE_LIKENESS, MIN_LIKENESS = 0.25, 0.35
MIN_SHARPNESS = 0.6
MAX_STOPS_DARKER = 2.2  # beyond this a frame brings more noise than it takes away
MATCHES_PER_STRAY = 3  # with fewer, the strays are more likely another burst
BLACK_SHARE, MIN_VISIBLE_LIGHT = 0.01, 0.002  # a black frame has under this share of another's mean light
MAX_EXTRA_CLIPPING, MIN_BASE_BRIGHTNESS = 0.005, 0.9  # for a frame that is recommended as the base frame


class OtherSceneError(BurstportError):
    """Too many frames show something other than the base frame."""

    def __init__(self, base: str, stray: str, *, base_is_alone: bool) -> None:
        super().__init__(f"{stray} does not show the same scene as {base}. Give the frames of one burst only.")
        self.base_is_alone = base_is_alone  # no frame matched it, so it may be the stray itself


def register_burst(
    frames: Iterable[Frame], max_frames: int, *, noise: Noise | None = None, refuse_other_scenes: bool = True
) -> RegisteredBurst:
    """Register the others to the first frame, and keep the best, up to `max_frames` in all.

    No more than that stay in memory. `noise` is the first frame's, and is measured if it is not given. A few frames of
    another scene are left out with a note; more raise OtherSceneError.
    """
    others = iter(frames)
    base = next(others)
    noise, registrar, base_levels = noise or estimate_noise(base), None, _Levels.of(base)
    kept: list[tuple[Frame, Registration]] = []
    strays: list[str] = []
    notes, matching, usable, sharpest = [], 1, 1, (1 / MIN_SHARPNESS, "")
    for frame in others:
        levels = _Levels.of(frame)
        if min(base.shape) < MIN_SIDE or levels.is_black_beside(base_levels):
            state = "too small to register" if min(base.shape) < MIN_SIDE else "black"
            notes.append(f"Left out {frame.name}: it is {state}.")
            continue
        registrar = registrar or Registrar(base, noise)
        found = registrar.register(frame)
        if found.likeness < OTHER_SCENE_LIKENESS or base_levels.is_black_beside(levels):
            notes.append(f"Left out {frame.name}: it does not show the same scene.")
            strays.append(frame.name)
            if refuse_other_scenes and len(strays) > matching + 1:
                break  # a folder of unrelated pictures is refused without reading them all
            continue
        matching += 1
        if flaw := _flaw(found):
            notes.append(f"Left out {frame.name}: {flaw}.")
            continue
        usable += 1
        # Clipping steepens edges, which passes for sharpness.
        if levels.clipped <= base_levels.clipped + MAX_EXTRA_CLIPPING and found.brightness > MIN_BASE_BRIGHTNESS:
            sharpest = max(sharpest, (found.sharpness, frame.name))
        kept.append((frame, found))
        if len(kept) >= max_frames:
            del kept[int(np.argmin([_merit(found) for _, found in kept]))]
    if refuse_other_scenes and strays and (matching == 1 or len(strays) > max(1, matching // MATCHES_PER_STRAY)):
        raise OtherSceneError(base.name, strays[0], base_is_alone=matching == 1)
    if sharpest[1]:
        notes.append(f"{sharpest[1]} is sharper than the base frame. Passing it as --base may give a better photo.")
    if usable > max_frames:
        notes.append(f"The network takes {max_frames} frames, so the best {max_frames} of {usable} were merged.")
    views = [View(base, Flow.constant()), *(View(frame, found.flow, found.brightness) for frame, found in kept)]
    typical = np.mean([astuple(each) for each in (noise, *(found.noise for _, found in kept))], axis=0)
    return RegisteredBurst(views, Noise(*typical.tolist()), exposure_gain(base), tuple(notes))


class _Levels(NamedTuple):
    mean: float  # linear light
    clipped: float  # the share of samples

    @classmethod
    def of(cls, frame: Frame) -> _Levels:
        light = frame.sample(10_000)
        top = max(float(light.max()), MIN_SATURATION)  # a sensor can clip below its declared white
        return cls(float(light.mean()), float(np.mean(light >= CLIPPED * top)))

    def is_black_beside(self, other: _Levels) -> bool:
        return other.mean > MIN_VISIBLE_LIGHT and self.mean < BLACK_SHARE * other.mean


def _flaw(found: Registration) -> str | None:
    if found.likeness < MIN_LIKENESS:
        return "too little of it matches the base frame"
    if found.brightness > 2**MAX_STOPS_DARKER:
        return f"it is {np.log2(found.brightness):.1f} stops darker than the base frame"
    return "it is blurred" if found.sharpness < MIN_SHARPNESS else None


def _merit(found: Registration) -> float:
    """Highest for a sharp frame that matches the base frame, in its exposure too."""
    return found.sharpness * found.likeness * min(found.brightness, 1 / found.brightness)
