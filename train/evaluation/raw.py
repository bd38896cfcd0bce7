"""RAW networks on bursts simulated from ordinary photos."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from burstport.burst.baselines import align_and_merge, bicubic
from burstport.burst.simulate import simulate_burst

from ...runtime.engine import Engine
from ...runtime.raw_pipeline import merge_burst, raw_description
from .protocols import Judge
from .scoreboard import NETWORK, Options, Scoreboard

MARGIN = 24
BURST = "burst"


def raw_methods(engine: Engine) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The network through the real pipeline, and the classical baselines. Each takes (F, 4, H, W)."""
    scale = raw_description(engine).scale
    return {
        NETWORK: partial(merge_burst, engine),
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
                if source.moving.any():  # a ghost would hide in the whole picture's score
                    board.add(
                        "moving object's path", name, brief.linear(result, source.truth, source.colour, source.moving)
                    )
        board.compare(BURST, "base frame repeated")
    return board
