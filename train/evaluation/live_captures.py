"""LPENet on a user's own Live and Motion Photos, which have no ground truth.

The cover is the truth for the one frame that was taken with it. At other moments the result is searched for blemishes.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from burstport.errors import BurstportError
from burstport.imaging import blur, luma, pixel_grid, resize, sample, size_of, to_bytes, to_unit
from burstport.live.blemishes import find_blemishes
from burstport.live.choice import choose_frames
from burstport.live.moment import Moment
from burstport.media.folders import list_files, live_photos
from burstport.media.live_container import VIDEO_SUFFIXES

from ...runtime.engine import Engine
from ...runtime.live_pipeline import LivePipeline
from ...runtime.pipeline import RunOptions
from ...runtime.tiling import Tile, plan_tiles, run_tiles, spread
from .protocols import Judge
from .scoreboard import NETWORK, Scoreboard, Scores

if TYPE_CHECKING:
    from burstport.media.live import LivePhoto

log = logging.getLogger(__name__)

WITHOUT_COVER, WITHOUT_NEIGHBOURS, WITH_COVER = "without the cover", "without cover or neighbours", "with the cover"
MATCHED = "colour-matched bicubic"
TILES = 16  # of the cover's frame that are scored
MIN_SERVED = 0.02  # of its own frame, for the cover to count as its truth
MAX_CHANGE = 0.08  # in blurred luma; a larger difference from the frame is motion or a watermark


def find_captures(folder: Path) -> list[Path]:
    """The Live and Motion Photos in a folder, each by its still."""
    if not folder.is_dir() or not any(path.is_file() and not path.name.startswith(".") for path in folder.iterdir()):
        return []
    return [path for path in live_photos(list_files([folder])) if path.suffix.lower() not in VIDEO_SUFFIXES]


def score_captures(engine: Engine, paths: Iterable[Path], judge: Judge) -> dict[str, Any]:
    """The report, with an entry in `captures` for each file that could be read."""
    from burstport.media.live import read_live_photo

    board, captures = Scoreboard("The frame taken with the cover, against the registered cover"), []
    for path in paths:
        try:
            captures.append({"file": path.name} | _score_capture(engine, read_live_photo(path), judge, board))
        except BurstportError as error:
            log.warning("Left out: %s", error)
    if not captures:
        raise BurstportError("None of the Live Photos can be read. Mend the files named above, or give others.")
    return board.report() | {"captures": captures}


def _score_capture(engine: Engine, live: LivePhoto, judge: Judge, board: Scoreboard) -> dict[str, Any]:
    pipeline, times = LivePipeline.for_engine(engine), live.video.times
    default, last = choose_frames(live, None), len(times) - 1
    covers_own, moments = pipeline.moment_at(engine, live, default.anchor, default.anchor), []
    chosen = {"first": 0, "early": last // 4, "default": default.target, "late": 3 * last // 4, "last": last}
    for name, index in () if judge.quick else chosen.items():
        moment = pipeline.moment_at(engine, live, index, default.anchor)
        job = pipeline.job_for_moment(engine, moment, lambda: covers_own)
        result = pipeline.enhance(engine, job, np.uint8, RunOptions(), None)
        found = find_blemishes(
            result, resize(live.frame(index), moment.size, cv2.INTER_CUBIC), registered_cover(moment)
        )
        moments.append({"moment": name, "seconds": float(times[index]), "served": moment.served} | found._asdict())

    scores = score_covers_frame(engine, covers_own, live.frame(default.anchor), judge)
    if not scores:
        log.warning("%s has no PSNR: its cover is lit differently or shows something else.", live.sources[0].name)
        return {"moments": moments}
    for (case, method), each in scores.items():
        board.add(case, method, each)
    board.compare(WITHOUT_COVER, WITHOUT_NEIGHBOURS)
    ours = scores[WITHOUT_COVER, NETWORK]["psnr"]
    others = {"over_bicubic": (WITHOUT_COVER, MATCHED), "from_neighbours": (WITHOUT_NEIGHBOURS, NETWORK)}
    return {name: ours - scores[key]["psnr"] for name, key in others.items()} | {"moments": moments}


def score_covers_frame(
    engine: Engine, moment: Moment, frame: np.ndarray, judge: Judge
) -> dict[tuple[str, str], Scores]:
    """Scores by case and method, on tiles from all over the picture where it stood still. Empty if there are none."""
    pipeline, truth = LivePipeline.for_engine(engine), registered_cover(moment)
    changed = np.abs(blur(luma(to_unit(resize(truth, size_of(moment.frame))) - moment.frame), 4)) > MAX_CHANGE
    changed = resize(changed.astype(np.uint8), moment.size) | _outside(moment)
    tiles = plan_tiles(*moment.size, pipeline.description)
    tiles = spread([tile for tile in tiles if _kept(changed, tile).mean() < 0.01], TILES)
    if not tiles or moment.served < MIN_SERVED:
        return {}
    strength = pipeline.unguided_strength(engine, moment)  # before the cover is taken away

    def strip(pieces: Iterable[np.ndarray]) -> np.ndarray:
        """The tiles one below another, cut to one width."""
        pieces = list(pieces)
        width = int(np.median([piece.shape[1] for piece in pieces]))
        return np.concatenate([piece[:, :width] for piece in pieces if piece.shape[1] >= width])

    def enhanced(given: Moment) -> np.ndarray:
        job, pieces = replace(pipeline.job_at_strength(given, strength), tiles=tiles), []
        run_tiles(engine, job, lambda tile, kept: pieces.append(np.moveaxis(kept, 0, -1)))
        return strip(pieces)

    def enlarged(picture: np.ndarray) -> np.ndarray:
        whole = resize(picture, moment.size, cv2.INTER_CUBIC)
        return to_unit(to_bytes(strip(_kept(whole, tile) for tile in tiles)))

    alone = replace(moment, trust=np.zeros_like(moment.trust))
    pictures = {
        (WITHOUT_COVER, NETWORK): enhanced(alone),
        (WITHOUT_COVER, MATCHED): enlarged(moment.frame),
        (WITHOUT_NEIGHBOURS, NETWORK): enhanced(replace(alone, neighbours=[])),
    }
    if not judge.quick:
        pictures |= {(WITH_COVER, NETWORK): enhanced(moment), (WITH_COVER, "bicubic"): enlarged(frame)}
    wanted = to_unit(strip(_kept(truth, tile) for tile in tiles))
    return {key: judge.display(picture, wanted) for key, picture in pictures.items()}


def registered_cover(moment: Moment) -> np.ndarray:
    return sample(moment.cover, _in_cover(moment), cv2.INTER_CUBIC)


def _in_cover(moment: Moment) -> np.ndarray:
    return pixel_grid(moment.size) + resize(moment.flow, moment.size)


def _outside(moment: Moment) -> np.ndarray:
    return cv2.inRange(_in_cover(moment), np.zeros(2), np.array(moment.size[::-1], float) - 1) == 0


def _kept(picture: np.ndarray, tile: Tile) -> np.ndarray:
    return picture[tile.rows.in_picture(), tile.columns.in_picture()]
