"""From a Live or Motion Photo to one of its moments, at the cover's size and quality."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from burstport.description import Description
from burstport.errors import BurstportError
from burstport.host_step import HostStep
from burstport.imaging import Size, ordered_dither, resize, size_of, to_bytes, to_unit
from burstport.live import strength
from burstport.live.baselines import bicubic_with_best_colour
from burstport.live.choice import Choice, choose_frames, nearest_in_time
from burstport.live.contact_sheet import contact_sheet
from burstport.live.host_steps import registered_steps, unregistered_steps
from burstport.live.limiter import limit_change
from burstport.live.moment import MIN_LIKENESS, Moment, prepare_clip, prepare_live_photo
from burstport.live.simulation import scene_clip, simulate_clip
from burstport.media.folders import live_files, live_photos
from burstport.media.photo import Photo
from burstport.metrics import psnr
from burstport.progress import Progress
from burstport.scenes import Scene

from .engine import Engine
from .pipeline import FIRST_CALIBRATION_SEED, BeforeAndAfter, CalibrationSample, MakeInputs, Pipeline, RunOptions
from .tiling import Arrays, Tile, TileJob, plan_tiles, run_tiles, spread, tiles_within

if TYPE_CHECKING:  # reading needs av, which running on arrays does not
    from burstport.media.live import LivePhoto

MAX_PIXELS_IN_ONE_PASS = 26_000_000
CALIBRATION_STOPS_UNDER = (0, 0, 2, 4)
UNGATED = (
    "These weights are from release 0.1.0, and can leave marks on smooth surfaces. "
    "Use the shipped lpenet, or export or fine-tune that."
)


@dataclass(frozen=True, kw_only=True)
class LiveJob(TileJob):
    """Its tiles are not cross-faded: these networks see no further than their halo."""

    size: Size
    notes: tuple[str, ...] = ()


class LivePipeline(Pipeline["LivePhoto"]):
    """For a network that is given the neighbouring frames and the cover already registered and colour-matched."""

    capture = "live-photo"
    title = "Live or Motion Photos"
    default_model = "lpenet"
    own_options = ("at",)

    @classmethod
    def for_description(cls, description: Description) -> LivePipeline:
        return (LivePipeline if description.registered else UnregisteredLivePipeline)(description)

    @staticmethod
    def select(files: Sequence[Path]) -> list[Path]:
        return live_files(files)

    @classmethod
    def recognize(cls, files: Sequence[Path]) -> list[Path]:
        return live_photos(files)

    @classmethod
    def read(cls, files: Sequence[Path], options: RunOptions) -> tuple[LivePhoto, Sequence[Path]]:
        from burstport.media.live import read_live_photo

        live = read_live_photo(live_files(files) or files)  # a file of another name is judged by its content
        if options.crop is not None:
            options.crop.within(*size_of(live.cover.pixels))
        return live, live.sources

    @classmethod
    def contact_sheet(cls, files: Sequence[Path]) -> Photo:
        return contact_sheet(cls.read(files, RunOptions())[0])

    def prepare(self, engine: Engine, capture: LivePhoto) -> TileJob:
        return self.job_for_files(engine, capture, choose_frames(capture, None))

    def make_photo(self, engine: Engine, capture: LivePhoto, options: RunOptions, progress: Progress | None) -> Photo:
        report = progress or (lambda *_: None)
        report("Registering", 0, 1)
        choice = choose_frames(capture, options.at)
        job = self.job_for_files(engine, capture, choice)
        report("Registering", 1, 1)
        pixels = self.enhance(engine, job, np.uint8, options, progress)
        which = "sharpest frame that the cover can serve," if options.at is None else "frame"
        note = f"Used the {which} at {capture.video.times[choice.target]:.3f} s."
        return Photo(
            pixels, capture.cover.profile, capture.cover.exif, notes=(note, *job.notes), sources=capture.sources
        )

    def job_for_files(self, engine: Engine, live: LivePhoto, choice: Choice) -> LiveJob:
        moment = self.moment_at(engine, live, choice.target, choice.anchor)
        note = f"The cover served {moment.served:.0%} of the picture. The rest is from the video alone."
        if moment.likeness < MIN_LIKENESS:
            note = "The cover shows something other than the video, so the photo is made from the video alone."
        covers_own = partial(self.moment_at, engine, live, choice.anchor, choice.anchor)
        job = self.job_for_moment(engine, moment, None if choice.target == choice.anchor else covers_own)
        return replace(job, notes=(note,) if self.description.gated else (note, UNGATED))

    def job_for_arrays(self, engine: Engine, frames: np.ndarray, cover: np.ndarray) -> LiveJob:
        """`frames` and `cover` are uint8 RGB, and the middle frame is the target."""
        return self.job_for_moment(engine, prepare_clip(engine["survey"], frames, cover, gated=self.description.gated))

    def moment_at(self, engine: Engine, live: LivePhoto, target: int, anchor: int) -> Moment:
        choice = Choice(target, nearest_in_time(live.video.times, target), anchor)
        return prepare_live_photo(engine["survey"], live, choice, gated=self.description.gated)

    def job_for_moment(self, engine: Engine, moment: Moment, covers_own: Callable[[], Moment] | None = None) -> LiveJob:
        return self.job_at_strength(moment, self.unguided_strength(engine, moment, covers_own))

    def enhance(
        self, engine: Engine, job: LiveJob, dtype: type, options: RunOptions, progress: Progress | None
    ) -> np.ndarray:
        """Run the tiles that the crop needs. Returns (H, W, 3) RGB, as uint8 or as float32 in [0, 1]."""
        rows, columns = options.crop.within(*job.size) if options.crop else map(range, job.size)
        picture: np.ndarray = np.empty((len(rows), len(columns), 3), dtype)

        def store(tile: Tile, image: np.ndarray) -> None:
            if self.description.gated and dtype is np.uint8:  # plain rounding would draw contours on a smooth surface
                image += ordered_dither(tile.rows.keep, tile.columns.keep)
            planes = to_bytes(image) if dtype is np.uint8 else np.clip(image, 0, 1)
            top, left = tile.rows.keep.start - rows.start, tile.columns.keep.start - columns.start
            picture[top : top + image.shape[1], left : left + image.shape[2]] = cv2.merge(list(planes))

        run_tiles(
            engine, replace(job, tiles=tiles_within(job.tiles, rows, columns)), store, progress, overlap=options.overlap
        )
        return picture

    def calibration_samples(self, make_inputs: MakeInputs, *, with_truth: bool) -> list[CalibrationSample]:
        side, samples = self.description.tile, []
        for seed, stops in enumerate(CALIBRATION_STOPS_UNDER, FIRST_CALIBRATION_SEED):
            scene = Scene(seed, stops_under=stops)
            truth = np.moveaxis(scene_clip(scene, side, side).truth, -1, 0)[None] if with_truth else None
            samples.append(CalibrationSample(tuple(map(np.asarray, make_inputs(scene))), truth))
        return samples

    def before_and_after(self, engine: Engine, picture: np.ndarray) -> BeforeAndAfter:
        clip = simulate_clip(picture, seed=7, codec=None, things=0)
        results = [bicubic_with_best_colour(clip.frames, clip.truth), enhance_clip(engine, clip.frames, clip.cover)]
        shown = [to_bytes(image) for image in (*results, clip.truth)]
        return BeforeAndAfter("colour-matched bicubic", shown, [psnr(image, clip.truth) for image in results])

    def host_steps(self) -> dict[str, HostStep]:
        return registered_steps(gated=self.description.gated)

    def unguided_strength(
        self, engine: Engine, moment: Moment, covers_own: Callable[[], Moment] | None = None
    ) -> float:
        """The share of the network's change to keep where the cover is no help. It runs a few tiles without it.

        A moment that the cover serves nowhere takes the strength of `covers_own`, the frame taken with the cover.
        """
        # A video as large as its cover has lost nothing to reduction, so sharpening it unguided would only add halos.
        most = float(np.clip(2 * (moment.size[0] / len(moment.frame) - 1), 0, 1))
        if not (most and self.description.gated):
            return most

        def trial(tile: Tile) -> tuple[np.ndarray, ...]:
            frame, detail, trust, *others = _tile_inputs(moment, tile)
            image = engine["forward"](frame, np.zeros_like(detail), np.zeros_like(trust), *others)[0]
            return tuple(map(tile.trim, (image[0] - frame[0], detail[0], resize(trust[0, 0], size_of(frame[0, 0])))))

        served = [region for region in strength.regions(moment.size) if strength.is_served(moment, region)]
        if not served and covers_own and moment.likeness >= MIN_LIKENESS:
            return self.unguided_strength(engine, covers_own())
        return min(most, strength.measure_strength(map(trial, self._trial_tiles(moment.size, served))))

    def tile_count(self, height: int, width: int) -> int:
        """With the trials that measure the strength, as for a cover that serves everywhere."""
        trials = self._trial_tiles((height, width), strength.regions((height, width))) if self.description.gated else []
        return super().tile_count(height, width) + len(trials)

    def _trial_tiles(self, size: Size, regions: list[strength.Region]) -> list[Tile]:
        chosen = spread(regions, strength.REGIONS)
        return [tile for region in chosen for tile in plan_tiles(*size, self.description, region)]

    def job_at_strength(self, moment: Moment, unguided_strength: float) -> LiveJob:
        def refine(tile: Tile, given: Arrays, image: np.ndarray) -> np.ndarray:
            frame, trust = given[0][0], given[2][0, 0]
            change = image - frame
            if unguided_strength < 1:
                change *= np.maximum(resize(trust, size_of(frame[0])), unguided_strength)
            return frame + (limit_change(frame, change, moment.tile_limits(*tile.window)) if gated else change)

        gated = moment.limits is not None
        tiles, surveyed = plan_tiles(*moment.size, self.description), {"survey": moment.thumbnails}
        inputs = partial(_tile_inputs, moment)
        return LiveJob("Enhancing", tiles, inputs, earlier_calls=surveyed, refine=refine, size=moment.size)


def _tile_inputs(moment: Moment, tile: Tile) -> Arrays:
    return tuple(array[None] for array in (*moment.tile(*tile.window), moment.tile_guidance(*tile.window)))


class UnregisteredLivePipeline(LivePipeline):
    """For a network that does its own matching and colour, and pools over all that it sees."""

    def job_for_files(self, engine: Engine, live: LivePhoto, choice: Choice) -> LiveJob:
        usable = [choice.target, *choice.neighbours]
        order = self._around(choice.target, min(usable), max(usable))
        frames = dict(live.frames(order))
        return self._plain_job([live.in_cover_colours(frames[index]) for index in order], live.cover.pixels)

    def job_for_arrays(self, engine: Engine, frames: np.ndarray, cover: np.ndarray) -> LiveJob:
        return self._plain_job(list(frames[self._around(len(frames) // 2, 0, len(frames) - 1)]), cover)

    def enhance(
        self, engine: Engine, job: LiveJob, dtype: type, options: RunOptions, progress: Progress | None
    ) -> np.ndarray:
        """In one pass over the whole picture, where the engine takes any size."""
        if not engine.fixed_size:
            if job.size[0] * job.size[1] > MAX_PIXELS_IN_ONE_PASS:
                raise BurstportError(
                    f"{self.description.name} takes the whole picture at once, up to "
                    f"{MAX_PIXELS_IN_ONE_PASS // 10**6} MP. Use lpenet:mobile for this one."
                )
            rows, columns = (
                replace(span, size=max(64, span.length + -span.length % 4), keep=range(span.length))
                for span in (job.tiles[0].rows, job.tiles[0].columns)
            )
            job = replace(job, tiles=[Tile(rows, columns)])
        return super().enhance(engine, job, dtype, options, progress)

    def host_steps(self) -> dict[str, HostStep]:
        return unregistered_steps()

    def _around(self, target: int, first: int, last: int) -> list[int]:
        """The indices of consecutive frames centred on `target`, repeating `first` and `last` at the ends."""
        count = self.description.frames
        return (target + np.arange(count) - count // 2).clip(first, last).tolist()

    def _plain_job(self, frames: Sequence[np.ndarray], cover: np.ndarray) -> LiveJob:
        height, width = size_of(cover)
        halves = [resize(frame, (-(-height // 2), -(-width // 2))) for frame in frames]

        def inputs(tile: Tile) -> Arrays:
            rows, columns = tile.rows.positions[::2, None] // 2, tile.columns.positions[::2] // 2
            clip = np.stack([half[rows, columns] for half in halves]).transpose(0, 3, 1, 2)
            return tuple(to_unit(np.ascontiguousarray(x))[None] for x in (clip, tile.cut(cover.transpose(2, 0, 1))))

        return LiveJob("Enhancing", plan_tiles(height, width, self.description), inputs, size=(height, width))


def enhance_live_photo(
    engine: Engine, live: LivePhoto, at: float | None = None, progress: Progress | None = None
) -> Photo:
    """The frame nearest to `at` seconds, or the default, with the cover's size, orientation and colour profile."""
    return LivePipeline.for_engine(engine).make_photo(engine, live, RunOptions(at=at), progress)


def enhance_clip(engine: Engine, frames: np.ndarray, cover: np.ndarray, progress: Progress | None = None) -> np.ndarray:
    """The middle one of any number of (F, h, w, 3) frames, at the size of the (H, W, 3) cover: float32 in [0, 1].

    Both are RGB, as uint8 or as floats in [0, 1].
    """
    pipeline = LivePipeline.for_engine(engine)
    job = pipeline.job_for_arrays(engine, to_bytes(np.asarray(frames)), to_bytes(cover))
    return pipeline.enhance(engine, job, np.float32, RunOptions(), progress)
