"""RAW networks on bursts simulated from ordinary photos, and on the published sets."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from burstport.burst.baselines import align_and_merge, bicubic
from burstport.burst.simulate import simulate_burst
from burstport.errors import BurstportError

from ...runtime.engine import Engine
from ...runtime.raw_pipeline import merge_burst, raw_description
from ..alignment import find_alignment
from ..data.published import read_burstsr, read_synthetic_burst_val
from .float_network import float_network
from .protocols import BORDER, Judge
from .scoreboard import NETWORK, Options, Scoreboard

MARGIN = 24
BURST = "burst"
DAYLIGHT_SHOT = 5e-5


def raw_methods(engine: Engine) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The network through the real pipeline, and the classical baselines. Each takes (F, 4, H, W)."""
    scale = raw_description(engine).scale
    return {
        **{name: partial(merge_burst, each) for name, each in ({NETWORK: engine} | float_network(engine)).items()},
        "align-and-merge": partial(align_and_merge, scale=scale),
        "bicubic": partial(bicubic, scale=scale),
    }


def score_simulated_bursts(engine: Engine, photos: Iterable[np.ndarray], judge: Judge, options: Options) -> Scoreboard:
    description, methods = raw_description(engine), raw_methods(engine)
    board = Scoreboard(
        f"SyntheticBurst with centred pixels, shot noise {options.shot:g}, {options.stops_under:g} stops under"
    )
    brief = replace(judge, quick=True)
    for index, photo in enumerate(photos):
        simulate = partial(
            simulate_burst,
            photo,
            frames=description.frames,
            scale=description.scale,
            seed=options.seed + index,
            shot=options.shot,
            stops_under=options.stops_under,
            margin=MARGIN,
        )
        burst = simulate()
        for name, method in methods.items():
            board.add(BURST, name, judge.linear(method(burst.frames), burst.truth, burst.colour))
        if options.quick:
            continue
        cameras = {"daylight": simulate(shot=DAYLIGHT_SHOT, stops_under=0)}
        if description.scale > 2:  # at ×2 SyntheticBurst's pixels already collect from their whole area
            cameras["whole-area pixels"] = simulate(whole_area=True)
        for case, source in cameras.items():
            for name in (NETWORK, "align-and-merge"):
                board.add(case, name, brief.linear(methods[name](source.frames), source.truth, source.colour))
        still, moving = simulate(shift=0, degrees=0), simulate(moving_object=True)
        cases = {
            "base frame repeated": (burst, burst.frames[:1].repeat(description.frames, axis=0)),
            "one frame": (burst, burst.frames[:1]),
            "no motion": (still, still.frames),
            "moving object": (moving, moving.frames),
        }
        for case, (source, frames) in cases.items():
            for name in (NETWORK, "bicubic"):
                result = methods[name](frames)
                board.add(case, name, brief.linear(result, source.truth, source.colour))
                if source.moving[BORDER:-BORDER, BORDER:-BORDER].any():  # a ghost hides in the whole picture's score
                    on_path = brief.linear(result, source.truth, source.colour, source.moving)
                    board.add("moving object's path", name, on_path)
        board.compare(BURST, "base frame repeated")
    return board


def score_synthetic_burst_val(engine: Engine, items: Iterable[Path], judge: Judge) -> Scoreboard:
    board, methods = Scoreboard("SyntheticBurstVal"), _methods_at_four(engine)
    for frames, truth in map(read_synthetic_burst_val, items):
        for name, method in methods.items():
            board.add(BURST, name, judge.linear(_to_published_grid(method(frames)), truth))
    return board


def score_burstsr(engine: Engine, items: Iterable[Path], judge: Judge) -> Scoreboard:
    board, methods = Scoreboard("BurstSR, aligned by DIS flow and a colour matrix"), _methods_at_four(engine)
    for item in items:
        frames, truth = read_burstsr(item)
        for name, method in methods.items():
            result = method(frames)
            alignment = find_alignment(result, truth, frames[0])
            board.add(BURST, name, judge.linear(alignment.apply(result), truth, valid=alignment.valid))
    return board


def _methods_at_four(engine: Engine) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    if (description := raw_description(engine)).scale != 4:
        raise BurstportError(f"This data set is for ×4, and {description.name} is ×{description.scale}. Use mca-ssm.")
    return raw_methods(engine)


def _to_published_grid(picture: np.ndarray) -> np.ndarray:
    """Results have centred pixels; the published truth lies 1.5 pixels up and to the left of that."""
    shift, size = np.array([[1, 0, -1.5], [0, 1, -1.5]]), picture.shape[:0:-1]
    return np.stack([cv2.warpAffine(plane, shift, size, flags=cv2.INTER_LANCZOS4) for plane in picture])
