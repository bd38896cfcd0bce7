"""Registering a burst, and keeping the frames that will help."""

from collections.abc import Iterable
from dataclasses import astuple

import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, View, exposure_gain
from burstport.burst.noise import Noise, estimate_noise
from burstport.burst.registration import MIN_SIDE, Registrar, Registration
from burstport.errors import BurstportError

OTHER_SCENE_LIKENESS, MIN_LIKENESS = 0.25, 0.35
MIN_SHARPNESS = 0.6
MAX_STOPS_DARKER = 2.2  # beyond this a frame brings more noise than it takes away


def register_burst(frames: Iterable[Frame], max_frames: int, *, refuse_other_scenes: bool = True) -> RegisteredBurst:
    """The first frame, and the best of the others up to `max_frames` in all. No more than that stay in memory."""
    others = iter(frames)
    base = next(others)
    noise, registrar = estimate_noise(base), None
    kept: list[tuple[Frame, Registration]] = []
    notes, usable, sharpest = [], 1, (1 / MIN_SHARPNESS, "")
    for frame in others:
        if min(base.shape) < MIN_SIDE:
            notes.append(f"Left out {frame.name}: it is too small to register.")
            continue
        registrar = registrar or Registrar(base, noise)
        found = registrar.register(frame)
        if refuse_other_scenes and found.likeness < OTHER_SCENE_LIKENESS:
            raise BurstportError(
                f"{frame.name} does not show the same scene as {base.name}. Give the frames of one burst only."
            )
        if flaw := _flaw(found):
            notes.append(f"Left out {frame.name}: {flaw}.")
            continue
        usable, sharpest = usable + 1, max(sharpest, (found.sharpness, frame.name))
        kept.append((frame, found))
        if len(kept) >= max_frames:
            del kept[int(np.argmin([_merit(found) for _, found in kept]))]
    if sharpest[1]:
        notes.append(f"{sharpest[1]} is sharper than the base frame. Passing it as --base may give a better photo.")
    if usable > max_frames:
        notes.append(f"The network takes {max_frames} frames, so the best {max_frames} of {usable} were merged.")
    views = [View(base, Flow.constant()), *(View(frame, found.flow, found.brightness) for frame, found in kept)]
    typical = np.mean([astuple(each) for each in (noise, *(found.noise for _, found in kept))], axis=0)
    return RegisteredBurst(views, Noise(*typical.tolist()), exposure_gain(base), tuple(notes))


def _flaw(found: Registration) -> str | None:
    if found.likeness < MIN_LIKENESS:
        return "too little of it matches the base frame"
    if found.brightness > 2**MAX_STOPS_DARKER:
        return f"it is {np.log2(found.brightness):.1f} stops darker than the base frame"
    return "it is blurred" if found.sharpness < MIN_SHARPNESS else None


def _merit(found: Registration) -> float:
    """Highest for a sharp frame that matches the base frame, in its exposure too."""
    return found.sharpness * found.likeness * min(found.brightness, 1 / found.brightness)
