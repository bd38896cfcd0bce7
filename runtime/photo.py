"""`burstport run` in Python: from what a camera saved to a finished photo."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError
from burstport.files import check_destination
from burstport.media.folders import base_first, list_files, live_files, raw_frames
from burstport.media.framing import Crop, fitted_size, shrink
from burstport.media.photo import Photo, output_format
from burstport.media.tiff import check_tiff_size

from .engine import Engine, open_engine
from .raw_photo import RawBurst, merge_raw_burst
from .raw_pipeline import raw_description
from .tiling import Progress

DEFAULT_MODELS = {"raw-burst": "mfsr-gan", "live-photo": "lpenet"}
Inputs = str | Path | Sequence[str | Path]


def run(
    inputs: Inputs,
    output: str | Path | None = None,
    *,
    model: str | Path | Engine | None = None,
    weights: str | Path | None = None,
    at: float | None = None,
    linear: bool = False,
    base: int | str | Path | None = None,
    crop: tuple[int, int, int, int] | None = None,
    size: int | None = None,
    keep_location: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Photo:
    """Make a photo from a folder or list of RAW frames, or a Live or Motion Photo, and save it if `output` is given.

    `model` is a name, a checkpoint, a bundle folder or an open engine; by default it follows from the input.
    `at` is a Live Photo's moment in seconds. `base` is a burst's base frame, by name or by number from 1.
    `linear` gives a burst's 16-bit camera RGB. `crop` is left, top, width and height in pixels of the upright
    capture, and `size` is the most that the result's longer side may be.
    """
    files, named = _find(inputs)
    kind = _check_output(output, named, linear=linear, overwrite=overwrite)
    if size is not None and size < 1:
        raise BurstportError(f"A size of {size} leaves no picture. Give the longer side in pixels, such as 4000.")
    window = None if crop is None else Crop(*crop)

    def engine_for(capture: str) -> Engine:
        if model is None or isinstance(model, str | Path):
            return open_engine(model or DEFAULT_MODELS[capture], Path(weights) if weights else None, threads)
        return model

    if frames := raw_frames(files):
        if at is not None:
            raise BurstportError("--at picks a moment of a Live Photo, and these are RAW frames. Pick one with --base.")
        burst = RawBurst.open(base_first(frames, base))
        burst.output_size(1, window)  # a crop outside the picture is refused before a model is loaded
        engine, deep = engine_for("raw-burst"), kind in ("TIFF", "DNG")
        if deep:
            check_tiff_size(*fitted_size(*burst.output_size(raw_description(engine).scale, window), size))
        dtype = np.uint16 if deep else np.uint8
        photo = merge_raw_burst(
            engine, burst, crop=window, linear=linear or kind == "DNG", dtype=dtype, progress=progress
        )
    else:
        if linear or base is not None:
            raise BurstportError(f"--linear and --base are for RAW frames, and {files[0]} is not one. Leave them out.")
        from burstport.media.live import read_live_photo

        from .live_pipeline import enhance_live_photo

        live = read_live_photo(live_files(files))
        _check_output(output, live.sources, overwrite=overwrite)
        kept = np.s_[:] if window is None else window.slices(*live.cover.pixels.shape[:2])
        photo = enhance_live_photo(engine_for("live-photo"), live, at, progress)
        photo = replace(photo, pixels=photo.pixels[kept])

    photo = replace(photo, pixels=shrink(photo.pixels, size), sources=(*photo.sources, *named))
    if output is not None:
        photo.save(output, overwrite=overwrite, keep_location=keep_location)
    return photo


def make_contact_sheet(inputs: Inputs, output: str | Path | None = None, *, overwrite: bool = False) -> Photo:
    """A Live or Motion Photo's frames with their times, to choose `at` from."""
    from burstport.media.live import read_live_photo

    from .live_pipeline import contact_sheet

    files, named = _find(inputs)
    _check_output(output, named, overwrite=overwrite)
    if raw_frames(files):
        raise BurstportError("A contact sheet shows a Live or Motion Photo, and these are RAW frames. Use --base.")
    live = read_live_photo(live_files(files))
    sheet = replace(contact_sheet(live), sources=tuple(live.sources))
    if output is not None:
        sheet.save(output, overwrite=overwrite)
    return sheet


def _find(inputs: Inputs) -> tuple[list[Path], list[Path]]:
    """All the files, and those that are certainly inputs: the ones named outright, and RAW frames."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    files = list_files(paths)
    return files, [*filter(Path.is_file, paths), *raw_frames(files)]


def _check_output(output: str | Path | None, inputs: Sequence[Path], *, overwrite: bool, linear: bool = False) -> str:
    """The output's format, or "" where nothing is to be written."""
    if output is None:
        return ""
    kind = output_format(Path(output), linear=linear)
    check_destination(Path(output), overwrite=overwrite, inputs=inputs)
    folder = next(parent for parent in Path(output).absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise BurstportError(f"{output} cannot be written, since {folder} is not a writable folder. Choose another.")
    return kind
