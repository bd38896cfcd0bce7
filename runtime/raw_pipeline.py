"""From a RAW burst to a photo, never holding more of the picture in floating point than one tile."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from burstport.burst.baselines import align_and_merge
from burstport.burst.colour import develop, finish, to_uint16
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, network_inputs
from burstport.burst.host_steps import host_steps
from burstport.burst.selection import register_burst
from burstport.burst.simulate import simulate_burst
from burstport.description import Description
from burstport.errors import BurstportError
from burstport.host_step import HostStep
from burstport.media.folders import base_first, raw_frames
from burstport.media.framing import fitted_size
from burstport.media.limits import check_output_size
from burstport.media.photo import Photo
from burstport.media.raw_burst import RawBurst
from burstport.media.raw_exif import read_raw_exif
from burstport.media.tiff import check_tiff_size
from burstport.metrics import psnr
from burstport.progress import Progress
from burstport.scenes import Scene

from .engine import Engine
from .pipeline import FIRST_CALIBRATION_SEED, BeforeAndAfter, CalibrationSample, MakeInputs, Pipeline, RunOptions
from .tiling import Arrays, Span, Tile, TileJob, blending_note, plan_tiles, run_tiles, tiling_step, wired_job

FADE = 2  # cells over which a tile takes over from its neighbour
# A tripod piles every frame on the same positions, and a short or noisy burst leaves more to each frame.
CALIBRATION_BURSTS: tuple[dict[str, Any], ...] = (
    {},
    {"shot": 5e-5},
    {"shot": 2e-4, "stops_under": 5, "lamps": True, "defocus": 0.6},
    {"stops_under": 4},
    {"shift": 0, "degrees": 0},
    {"frames": 2},
    {"moving_object": True, "shot": 6e-3},
)


class RawPipeline(Pipeline[RawBurst]):
    capture = "raw-burst"
    title = "RAW bursts"
    default_model = "mfsr-gan"
    own_options = ("base", "linear")
    pixels_per_position = 2
    linear_light = True

    @property
    def fade(self) -> int:
        if wiring := self.description.wiring:
            return 0 if wiring.local else self.description.halo
        return min(FADE, self.description.halo // 2)

    @staticmethod
    def select(files: Sequence[Path]) -> list[Path]:
        return raw_frames(files)

    @classmethod
    def read(cls, files: Sequence[Path], options: RunOptions) -> tuple[RawBurst, Sequence[Path]]:
        frames = raw_frames(files)
        if not frames:
            raise BurstportError(f"This network takes RAW frames, and {files[0]} is not one. Give a RAW burst.")
        burst = RawBurst.open(base_first(frames, options.base))
        burst.output_size(1, options.crop)  # a crop outside the picture is refused before a model is loaded
        return burst, burst.paths

    def prepare(self, engine: Engine, capture: RawBurst) -> TileJob:
        return self.tile_job(capture.decode(self.description.frames).registered)

    def tile_job(self, burst: RegisteredBurst, region: tuple[range, range] | None = None) -> TileJob:
        """The tiles that cover the burst's cells, or those in the rows and columns of `region`."""

        def inputs(tile: Tile) -> Arrays:
            return network_inputs(burst, self.description, tile.rows.positions, tile.columns.positions)

        if self.description.wiring:
            return wired_job("Merging", self.description, burst.shape, region, lambda tile: inputs(tile)[0][0])
        tiles = plan_tiles(*burst.shape, self.description, region)
        return TileJob("Merging", tiles, inputs, scale=2 * self.description.scale, fade=self.fade)

    def make_photo(self, engine: Engine, capture: RawBurst, options: RunOptions, progress: Progress | None) -> Photo:
        """The upright photo: sRGB, or 16-bit camera RGB for `linear` and for a DNG."""
        scale = self.description.scale
        linear, deep = options.linear or options.format == "DNG", options.format in ("TIFF", "DNG")
        size = capture.output_size(scale, options.crop)
        if deep:
            check_tiff_size(*fitted_size(*size, options.size))
        check_output_size(*size)
        decoded = capture.decode(self.description.frames, progress, keep_base=options.base is not None)
        burst, colour, header = decoded.registered, decoded.colour, decoded.files.header

        # What is wanted of the RGGB mosaic, in sensor pixels, and the cells that cover it.
        rows, columns = (
            range(wanted.start + offset, wanted.stop + offset)
            for wanted, offset in zip(
                header.orientation.on_sensor(options.crop, *header.size), decoded.corner, strict=True
            )
        )
        region = (range(rows.start // 2, (rows.stop + 1) // 2), range(columns.start // 2, (columns.stop + 1) // 2))
        dtype = np.uint16 if linear or deep else np.uint8
        pixels = np.empty((*decoded.files.output_size(scale, options.crop), 3), dtype)
        canvas = header.orientation.as_on_sensor(pixels)

        def store(tile: Tile, planes: np.ndarray) -> None:
            from_rows, to_rows = _overlap(tile.rows, rows, scale)
            from_columns, to_columns = _overlap(tile.columns, columns, scale)
            part = _scene_light(burst, tile, planes, 2 * scale)[from_rows, from_columns]
            canvas[to_rows, to_columns] = to_uint16(part) if linear else develop(part, colour, dtype)

        job = self.tile_job(burst, region)
        step = run_tiles(engine, job, store, progress, overlap=options.overlap)
        notes = (*decoded.notes, *blending_note(self.description, job, step))
        exif = read_raw_exif(decoded.files.paths[0])
        return Photo(pixels, exif=exif, camera=colour if linear else None, notes=notes, sources=capture.paths)

    def calibration_samples(self, make_inputs: MakeInputs, *, with_truth: bool) -> list[CalibrationSample]:
        description, samples = self.description, []
        scale, cells = description.scale if with_truth else 2, np.arange(description.tile)
        for seed, conditions in enumerate(CALIBRATION_BURSTS, FIRST_CALIBRATION_SEED):
            picture = Scene(seed).draw(*[2 * scale * description.tile] * 2)
            settings: dict[str, Any] = {"frames": description.frames, **conditions}
            simulated = simulate_burst(picture, scale=scale, seed=seed, **settings)
            burst = simulated.registered()
            truth = simulated.truth[None] * np.float32(burst.gain) if with_truth else None
            samples.append(CalibrationSample(network_inputs(burst, description, cells, cells), truth))
        return samples

    def before_and_after(self, engine: Engine, picture: np.ndarray) -> BeforeAndAfter:
        scale = self.description.scale
        burst = simulate_burst(picture, frames=self.description.frames, scale=scale)
        results = [align_and_merge(burst.frames, scale), merge_burst(engine, burst.frames)]
        shown = [finish(linear, burst.colour) for linear in (*results, burst.truth)]
        return BeforeAndAfter("align-and-merge", shown, [psnr(linear, burst.truth) for linear in results])

    def host_steps(self) -> dict[str, HostStep]:
        return host_steps(self.description, tiling_step(self.description, self.fade))


def merge_burst(engine: Engine, frames: np.ndarray, progress: Progress | None = None) -> np.ndarray:
    """Merge (F, 4, H, W) linear RGGB planes onto the first frame, as (3, 2·scale·H, 2·scale·W) linear camera RGB."""
    description = raw_description(engine)
    if frames.ndim != 4 or frames.shape[1] != 4 or not frames.size or not np.isfinite(frames).all():
        raise BurstportError(f"A burst is finite numbers of shape (frames, 4, height, width); this is {frames.shape}.")
    burst = register_burst(map(Frame.from_planes, frames), description.frames, refuse_other_scenes=False)
    return merge_registered(engine, burst, progress)


def merge_registered(engine: Engine, burst: RegisteredBurst, progress: Progress | None = None) -> np.ndarray:
    """`merge_burst` for a burst whose motion and noise are known."""
    job = RawPipeline.for_engine(engine).tile_job(burst)
    merged = np.empty((3, job.scale * burst.shape[0], job.scale * burst.shape[1]), np.float32)

    def store(tile: Tile, planes: np.ndarray) -> None:
        light = _scene_light(burst, tile, planes, job.scale)
        merged[:, tile.rows.in_picture(job.scale), tile.columns.in_picture(job.scale)] = light.transpose(2, 0, 1)

    run_tiles(engine, job, store, progress)
    return merged


def raw_description(engine: Engine) -> Description:
    """The engine's description. Raises unless its network takes RAW bursts."""
    return RawPipeline.for_engine(engine).description


def _scene_light(burst: RegisteredBurst, tile: Tile, planes: np.ndarray, zoom: int) -> np.ndarray:
    """A tile's kept output as (h, w, 3) linear camera RGB: without the exposure gain, and with shading corrected."""
    light = cv2.merge(list(planes))
    light /= burst.gain
    if burst.shading:
        light *= burst.shading.output_gains(tile.rows.in_picture(zoom), tile.columns.in_picture(zoom), zoom)
    return light


def _overlap(span: Span, wanted: range, scale: int) -> tuple[slice, slice]:
    """The output pixels that a tile's kept cells share with the wanted sensor pixels: in the tile, and in the photo."""
    first = 2 * span.keep.start
    start, stop = max(first, wanted.start), min(2 * span.keep.stop, wanted.stop)
    return (
        slice(scale * (start - first), scale * (stop - first)),
        slice(scale * (start - wanted.start), scale * (stop - wanted.start)),
    )
