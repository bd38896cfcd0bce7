"""Registering a burst, and keeping the frames that will help."""

from collections.abc import Iterable

import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, View, exposure_gain
from burstport.burst.noise import Noise, estimate_noise
from burstport.burst.registration import SMALLEST_SIDE, Registrar
from burstport.errors import BurstportError

LEAST_LIKENESS = 0.35
LEAST_SHARPNESS = 0.6
MOST_STOPS_DARKER = 2.2  # beyond this a frame brings more noise than it takes away


def register_burst(frames: Iterable[Frame], most: int, *, refuse_other_scenes: bool = True) -> RegisteredBurst:
    """The first frame, and the best of the others up to `most` in all. No more than that stay in memory."""
    others = iter(frames)
    base = next(others)
    noise, registrar = estimate_noise(base), None
    ranked: list[tuple[float, View]] = []
    notes, spare = [], 0
    for frame in others:
        if min(base.shape) < SMALLEST_SIDE:
            notes.append(f"Left out {frame.name}: it is too small to register.")
            continue
        registrar = registrar or Registrar(base, noise)
        found = registrar.register(frame)
        if found.likeness < LEAST_LIKENESS:
            if refuse_other_scenes:
                raise BurstportError(
                    f"{frame.name} does not show the same scene as {base.name}. Give the frames of one burst only."
                )
            notes.append(f"Left out {frame.name}: it does not match the base frame.")
        elif found.brightness > 2**MOST_STOPS_DARKER:
            notes.append(
                f"Left out {frame.name}: it is {np.log2(found.brightness):.1f} stops darker than the base frame."
            )
        elif found.sharpness < LEAST_SHARPNESS:
            notes.append(f"Left out {frame.name}: it is blurred.")
        else:
            if found.sharpness > 1 / LEAST_SHARPNESS and found.brightness < 1.5:
                notes.append(f"{frame.name} is sharper than the base frame, and may make a better one.")
            merit = found.sharpness * found.likeness / max(found.brightness, 1)
            ranked.append((merit, View(frame, found.flow, found.brightness)))
            if len(ranked) >= most:
                del ranked[int(np.argmin([merit for merit, _ in ranked]))]
                spare += 1
    if spare:
        notes.append(f"The network takes {most} frames, so the best {most} of {most + spare} were merged.")
    views = [View(base, Flow.constant()), *(view for _, view in ranked)]
    brightness = np.array([view.brightness for view in views])
    typical = Noise(noise.shot * float(brightness.mean()), noise.read * float(np.mean(brightness**2)))
    return RegisteredBurst(views, typical, exposure_gain(base), tuple(notes))
