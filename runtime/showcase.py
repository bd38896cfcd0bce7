"""A before-and-after picture of a generated scene, through the same host steps as a real capture."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst import baselines as raw_baselines
from burstport.burst.colour import finish
from burstport.burst.simulate import simulate_burst
from burstport.live import baselines as live_baselines
from burstport.live.simulation import scene_clip
from burstport.metrics import psnr
from burstport.scenes import Scene

from .engine import Engine
from .live_pipeline import enhance_clip
from .raw_pipeline import merge_burst

SCENE, SIDE, CAPTION_HEIGHT = Scene(seed=7), 512, 28


@dataclass(frozen=True)
class Showcase:
    picture: np.ndarray  # uint8 RGB: the baseline, the network and the truth, side by side
    baseline: str
    gain: float  # decibels over the baseline


def make_showcase(engine: Engine) -> Showcase:
    description = engine.description
    assert description is not None
    if description.capture == "raw-burst":
        burst = simulate_burst(SCENE.draw(SIDE, SIDE), frames=description.frames, scale=description.scale)
        baseline, before = "align-and-merge", raw_baselines.align_and_merge(burst.frames, description.scale)
        images = [before, merge_burst(engine, burst.frames), burst.truth]
        shown = [finish(image, burst.colour) for image in images]
    else:
        clip = scene_clip(SCENE, SIDE, SIDE)
        baseline, before = "colour-matched bicubic", live_baselines.bicubic_with_best_colour(clip.frames, clip.truth)
        images = [before, enhance_clip(engine, clip.frames, clip.cover), clip.truth]
        shown = [np.rint(255 * image.clip(0, 1)).astype(np.uint8) for image in images]
    scores = [psnr(image, images[2]) for image in images[:2]]
    captions = [f"{baseline}: {scores[0]:.1f} dB", f"{description.model}: {scores[1]:.1f} dB", "the generated scene"]
    return Showcase(np.hstack(list(map(_captioned, shown, captions))), baseline, scores[1] - scores[0])


def _captioned(picture: np.ndarray, caption: str) -> np.ndarray:
    framed = np.pad(picture, ((CAPTION_HEIGHT, 0), (2, 2), (0, 0)))
    return cv2.putText(framed, caption, (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
