"""From an ordinary photo, or a few frames of a clip, to the picture that a user's network makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from burstport.errors import BurstportError
from burstport.host_step import HostStep
from burstport.imaging import from_unit, linear_to_srgb, size_of, srgb_to_linear, to_unit
from burstport.media.folders import base_first
from burstport.media.framing import fitted_size
from burstport.media.limits import check_output_size
from burstport.media.paging import empty_picture, page_out
from burstport.media.photo import Photo
from burstport.media.raw_exif import is_own_output
from burstport.media.still import photo_files, read_still
from burstport.media.tiff import check_tiff_size
from burstport.progress import Progress

from .engine import Engine
from .pipeline import Pipeline, RunOptions
from .tiling import Tile, TileJob, blending_note, run_tiles, tiling_step, wired_job

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601


@dataclass(frozen=True)
class Clip:
    """Photos in order, which are decoded once the network has said how many it takes. Usually there is just one."""

    paths: list[Path]
    target: int


class ImagePipeline(Pipeline[Clip]):
    capture = "image"
    title = "ordinary photos"
    own_options = ("base",)

    @staticmethod
    def select(files: Sequence[Path]) -> list[Path]:
        photos = photo_files(files)
        return [path for path in photos if not is_own_output(path)] or photos

    @classmethod
    def recognize(cls, files: Sequence[Path]) -> list[Path]:
        return []  # no built-in network takes these

    @classmethod
    def read(cls, files: Sequence[Path], options: RunOptions) -> tuple[Clip, Sequence[Path]]:
        paths = cls.select(files) or list(files[:1])  # a file of another name is judged by its content
        target = len(paths) // 2 if options.base is None else paths.index(base_first(paths, options.base)[0])
        return Clip(paths, target), paths

    def split(self, files: Sequence[Path]) -> list[Sequence[Path]]:
        photos, count = photo_files(files) or files[:1], self.description.frames
        return [photos[at : at + count] for at in range(0, len(photos), count)]

    def prepare(self, engine: Engine, capture: Clip) -> TileJob:
        return self._job([photo.pixels for photo in self._decode(capture)])

    def make_photo(self, engine: Engine, capture: Clip, options: RunOptions, progress: Progress | None) -> Photo:
        """The photo keeps its profile, its transparency, and 16 bits where the format has them."""
        if self.description.frames == 1 and len(capture.paths) > 1 and options.base is None:
            raise BurstportError(
                f"{self.description.name} takes one photo, and there are {len(capture.paths)}. "
                f"Name one, such as {capture.paths[0]}."
            )
        photos, scale = self._decode(capture), self.description.scale
        photo = photos[len(photos) // 2]
        size = size_of(photo.pixels)
        rows, columns = options.crop.within(*size) if options.crop else map(range, size)
        height, width = scale * len(rows), scale * len(columns)
        check_output_size(height, width)
        if deep := options.format in ("TIFF", "DNG"):
            check_tiff_size(*fitted_size(height, width, options.size))
        dtype = np.uint16 if deep else photo.pixels.dtype if options.format in (None, "PNG") else np.uint8
        frames = [each.pixels for each in photos]
        pixels, notes = self.restore(engine, frames, dtype, (rows, columns), progress, overlap=options.overlap)
        alpha = photo.alpha
        if alpha is not None:
            alpha = alpha[rows.start : rows.stop, columns.start : columns.stop]
            alpha = cv2.resize(alpha, (width, height), interpolation=cv2.INTER_CUBIC)
        return replace(photo, pixels=pixels, alpha=alpha, notes=notes, sources=tuple(capture.paths))

    def restore(
        self,
        engine: Engine,
        frames: Sequence[np.ndarray],
        dtype: type | np.dtype,
        region: tuple[range, range] | None = None,
        progress: Progress | None = None,
        *,
        overlap: bool = False,
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """Run the network over (H, W, 3) RGB frames, or a region of them. Returns RGB in `dtype`, and notes."""
        wiring, scale, target = self.description.wiring, self.description.scale, frames[len(frames) // 2]
        assert wiring is not None and wiring.output.picture is not None
        is_linear, keeps_chroma = wiring.output.picture.linear, wiring.source.planes[1] == wiring.output.planes[1] == 1
        rows, columns = region or map(range, size_of(target))
        pixels = empty_picture((scale * len(rows), scale * len(columns), 3), dtype)

        def store(tile: Tile, planes: np.ndarray) -> None:
            part = np.moveaxis(linear_to_srgb(planes) if is_linear else planes, 0, -1)
            if keeps_chroma:
                part = part + _enlarged_chroma(target, tile, scale)
            top, left = scale * (tile.rows.keep.start - rows.start), scale * (tile.columns.keep.start - columns.start)
            pixels[top : top + part.shape[0], left : left + part.shape[1]] = from_unit(part, pixels.dtype)
            page_out(pixels)

        job = self._job(frames, (rows, columns))
        step = run_tiles(engine, job, store, progress, overlap=overlap)
        return pixels, blending_note(self.description, job, step)

    def host_steps(self) -> dict[str, HostStep]:
        wiring = self.description.wiring
        return {"tile": tiling_step(self.description, 0 if wiring and wiring.local else self.description.halo)}

    def _decode(self, clip: Clip) -> list[Photo]:
        """The network's frames, centred on the target, with the clip's first and last repeated where it ends."""
        count = self.description.frames
        order = (clip.target + np.arange(count) - count // 2).clip(0, len(clip.paths) - 1).tolist()
        photos = {at: read_still(clip.paths[at]) for at in sorted(set(order))}
        for at, photo in photos.items():
            if photo.pixels.shape != photos[clip.target].pixels.shape:
                raise BurstportError(
                    f"{clip.paths[at]} and {clip.paths[clip.target]} differ in size. "
                    f"{self.description.name} takes {count} frames of one clip."
                )
        return [photos[at] for at in order]

    def _job(self, frames: Sequence[np.ndarray], region: tuple[range, range] | None = None) -> TileJob:
        assert self.description.wiring is not None
        source = self.description.wiring.source

        def cut(tile: Tile) -> np.ndarray:
            parts = np.stack([to_unit(tile.cut(frame.transpose(2, 0, 1))) for frame in frames])
            if source.planes[1] == 1:
                parts = np.einsum("fchw,c->fhw", parts, LUMA)[:, None]
            return srgb_to_linear(parts) if source.picture and source.picture.linear else parts

        return wired_job("Restoring", self.description, size_of(frames[0]), region, cut)


def _enlarged_chroma(photo: np.ndarray, tile: Tile, scale: int) -> np.ndarray:
    """What the photo's colours add to its luma, in the tile's kept part, enlarged by bicubic."""
    margin = 2  # the bicubic kernel's reach
    rows, columns = (
        np.arange(span.keep.start - margin, span.keep.stop + margin).clip(0, span.length - 1)
        for span in (tile.rows, tile.columns)
    )
    part = to_unit(photo[rows[:, None], columns])
    chroma = cv2.resize(part - (part @ LUMA)[..., None], None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return chroma[scale * margin : -scale * margin, scale * margin : -scale * margin]
