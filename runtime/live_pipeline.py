"""A Live or Motion Photo in, one of its moments out at the cover's size and quality."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from burstport.description import Description
from burstport.errors import BurstportError
from burstport.imaging import Size, luma, resize, size_of, to_bytes, to_unit
from burstport.live.choice import Choice, choose_frames
from burstport.live.contact_sheet import contact_sheet
from burstport.live.moment import Moment, prepare, prepare_clip
from burstport.media.photo import Photo

from .engine import Engine
from .live_steps import host_steps
from .tiling import Progress, Tile, plan_tiles, spread, tracked

if TYPE_CHECKING:  # reading needs av, which running on arrays does not
    from burstport.media.live import LivePhoto

__all__ = ["contact_sheet", "enhance_clip", "enhance_live_photo", "host_steps", "record_inputs"]

MIN_LIKENESS = 0.3
MAX_PIXELS_IN_ONE_PASS = 26_000_000


class Job(NamedTuple):
    size: Size
    tiles: list[Tile]
    inputs: Callable[[Tile], tuple[np.ndarray, ...]]  # for the "forward" entry point
    surveyed: tuple[np.ndarray, ...] = ()  # what the "survey" entry point was given
    unguided_strength: float = 1.0  # the share of the network's change that is kept where the cover is not trusted


def enhance_live_photo(
    engine: Engine, live: "LivePhoto", at: float | None = None, progress: Progress | None = None
) -> Photo:
    """The frame nearest to `at` seconds, or the sharpest, with the cover's size, orientation and colour profile."""
    report = progress or (lambda *_: None)
    report("Registering", 0, 1)
    choice = choose_frames(live, at)
    job = _live_job(engine, live, choice)
    report("Registering", 1, 1)
    note = f"Used the {'sharpest frame,' if at is None else 'frame'} at {live.video.times[choice.target]:.3f} s."
    pixels = _run(engine, job, np.uint8, progress)
    return Photo(pixels, live.cover.profile, live.cover.exif, notes=(note,), sources=live.sources)


def enhance_clip(engine: Engine, frames: np.ndarray, cover: np.ndarray, progress: Progress | None = None) -> np.ndarray:
    """The middle one of any number of (F, h, w, 3) frames, at the size of the (H, W, 3) cover: float32 in [0, 1].

    Both are RGB, as uint8 or as floats in [0, 1].
    """
    description, frames, cover = _described(engine), to_bytes(np.asarray(frames)), to_bytes(cover)
    if description.registered:
        job = _registered_job(description, prepare_clip(engine["survey"], frames, cover))
    else:
        places = np.arange(description.frames) - description.frames // 2 + len(frames) // 2
        job = _published_job(engine, list(frames[places.clip(0, len(frames) - 1)]), cover)
    return _run(engine, job, np.float32, progress)


def record_inputs(engine: Engine, live: "LivePhoto", most: int) -> dict[str, list[tuple[np.ndarray, ...]]]:
    """What each entry point is given for this capture: up to `most` tiles from all over the picture."""
    job = _live_job(engine, live, choose_frames(live, None))
    tiles = {"forward": [job.inputs(tile) for tile in spread(job.tiles, most)]}
    return {"survey": [job.surveyed], **tiles} if job.surveyed else tiles


def _described(engine: Engine) -> Description:
    description = engine.description
    if description is None or description.capture != "live-photo":
        name = description.name if description else "This network"
        raise BurstportError(f"{name} does not take Live or Motion Photos. Use lpenet.")
    return description


def _live_job(engine: Engine, live: "LivePhoto", choice: Choice) -> Job:
    from burstport.media.live import wrong_video

    description = _described(engine)
    if not description.registered:
        places = choice.target + np.arange(description.frames) - description.frames // 2
        usable = [choice.target, *choice.neighbours]
        order = places.clip(min(usable), max(usable)).tolist()
        frames = dict(live.frames(order))
        return _published_job(engine, [live.in_cover_colours(frames[index]) for index in order], live.cover.pixels)

    frames = {}
    for index, frame in live.frames([choice.target, *choice.neighbours]):
        frame = live.in_cover_colours(frame)
        frames[index] = frame if index == choice.target else luma(frame)
    target, *neighbours = (frames[index] for index in (choice.target, *choice.neighbours))
    anchor = None if choice.anchor == choice.target else live.frame(choice.anchor)
    moment = prepare(engine["survey"], target, neighbours, live.cover.pixels, anchor)
    if moment.likeness >= MIN_LIKENESS:
        return _registered_job(description, moment)
    if live.cover_time is None:
        raise wrong_video(live, "they show different scenes")
    del moment
    live = replace(live, cover_time=None)  # the file's word on the cover's time may be all that is wrong
    return _live_job(engine, live, choice._replace(anchor=choose_frames(live, 0).anchor))


def _registered_job(description: Description, moment: Moment) -> Job:
    def inputs(tile: Tile) -> tuple[np.ndarray, ...]:
        window = (tile.rows.start, tile.columns.start, tile.rows.size, tile.columns.size)
        return tuple(array[None] for array in (*moment.tile(*window), moment.tile_guidance(*window)))

    # A video as large as its cover has lost nothing to reduction, so sharpening it unguided would only add halos.
    unguided_strength = float(np.clip(2 * (moment.size[0] / len(moment.frame) - 1), 0, 1))
    return Job(moment.size, plan_tiles(*moment.size, description), inputs, moment.thumbnails, unguided_strength)


def _published_job(engine: Engine, frames: Sequence[np.ndarray], cover: np.ndarray) -> Job:
    """The `paper` preset does its own matching and colour, so it gets the pictures as they are."""
    description, (height, width) = _described(engine), size_of(cover)
    (tile, *_) = tiles = plan_tiles(height, width, description)
    if hasattr(engine, "network"):  # PyTorch takes any size, and this network pools over all that it sees
        if height * width > MAX_PIXELS_IN_ONE_PASS:
            raise BurstportError(
                f"{description.name} takes the whole picture at once, up to {MAX_PIXELS_IN_ONE_PASS // 10**6} MP. "
                "Use lpenet:mobile for this one."
            )
        rows, columns = (
            replace(span, size=max(64, span.length + -span.length % 4), keep=range(span.length))
            for span in (tile.rows, tile.columns)
        )
        tiles = [Tile(rows, columns)]
    halves = [resize(frame, (-(-height // 2), -(-width // 2))) for frame in frames]
    return Job((height, width), tiles, partial(_published_inputs, halves, cover))


def _published_inputs(halves: Sequence[np.ndarray], cover: np.ndarray, tile: Tile) -> tuple[np.ndarray, ...]:
    rows, columns = tile.rows.positions[::2, None] // 2, tile.columns.positions[::2] // 2
    frames = np.stack([half[rows, columns] for half in halves]).transpose(0, 3, 1, 2)
    return tuple(to_unit(np.ascontiguousarray(each))[None] for each in (frames, tile.cut(cover.transpose(2, 0, 1))))


def _run(engine: Engine, job: Job, dtype: type, progress: Progress | None) -> np.ndarray:
    forward = engine["forward"]
    picture: np.ndarray = np.empty((*job.size, 3), dtype)
    for tile in tracked(job.tiles, "Enhancing", progress):
        inputs = job.inputs(tile)
        image = forward(*inputs)[0][0]
        if job.unguided_strength < 1:
            frame, trust = inputs[0][0], resize(inputs[2][0, 0], size_of(image[0]))
            image = frame + np.maximum(trust, job.unguided_strength) * (image - frame)
        kept = np.clip(tile.trim(image), 0, 1)
        planes = to_bytes(kept) if dtype is np.uint8 else kept
        picture[tile.rows.in_picture(), tile.columns.in_picture()] = cv2.merge(list(planes))
    return picture
