"""LPENet on Live2K, and on clips simulated from ordinary photos."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from burstport.imaging import size_of
from burstport.live.baselines import bicubic, bicubic_with_best_colour
from burstport.live.hardships import draw_hardships
from burstport.live.simulation import Codec, simulate_clip

from ...runtime.engine import Engine
from ...runtime.live_pipeline import enhance_clip
from ..data.published import read_live2k
from .protocols import Judge
from .scoreboard import NETWORK, Options, Scoreboard

CLIP = "clip"
CODECS: tuple[Codec, ...] = ("h264", "hevc")


def score_simulated_clips(engine: Engine, photos: Iterable[np.ndarray], judge: Judge, options: Options) -> Scoreboard:
    board = Scoreboard("Live2K's protocol on simulated clips, one in H.264 and one in HEVC from each photo")
    for index, photo in enumerate(photos):
        for number, codec in enumerate(CODECS):
            rng = np.random.default_rng([options.seed, index, number])
            clip = simulate_clip(photo, rng, codec, hardships=draw_hardships(rng))
            _score_clip(board, engine, judge, clip.frames, clip.cover, clip.truth)
    return board


def score_live2k(engine: Engine, items: Iterable[Path], judge: Judge) -> Scoreboard:
    board = Scoreboard("Live2K")
    for item in items:
        _score_clip(board, engine, judge, *read_live2k(item))
    return board


def _score_clip(
    board: Scoreboard, engine: Engine, judge: Judge, frames: np.ndarray, cover: np.ndarray, truth: np.ndarray
) -> None:
    enlarged = bicubic(frames, size_of(truth))
    board.add(CLIP, NETWORK, judge.display(enhance_clip(engine, frames, cover), truth))
    board.add(CLIP, "bicubic, best colour", judge.display(bicubic_with_best_colour(frames, truth), truth))
    board.add(CLIP, "bicubic", judge.display(enlarged, truth))
    if judge.quick:
        return
    alone = frames[[len(frames) // 2] * len(frames)]
    for case, inputs in {"target as cover": (frames, enlarged), "target as neighbours": (alone, cover)}.items():
        board.add(case, NETWORK, replace(judge, quick=True).display(enhance_clip(engine, *inputs), truth))
        board.compare(CLIP, case)
