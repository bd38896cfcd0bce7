"""Scoring a user's picture-to-picture network against the truth: from pairs, or by reducing photos."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from burstport.bundle import TensorSpec
from burstport.description import Description, Wiring
from burstport.errors import BurstportError
from burstport.imaging import Size, linear_to_srgb, size_of, to_bytes, to_unit
from burstport.media.live_container import plain_name
from burstport.media.still import PHOTO_SUFFIXES, read_still

from ...runtime.array_files import TRUTH, read_call
from ...runtime.engine import Engine
from ...runtime.image_pipeline import ImagePipeline
from ..data.photos import list_files
from .protocols import Judge
from .scoreboard import Scoreboard

log = logging.getLogger(__name__)

INPUT_FOLDERS = ("input", "inputs", "lr", "lq", "low", "noisy", "blur")
TRUTH_FOLDERS = ("truth", "gt", "hr", "hq", "high", "target", "clean", "sharp")
MIN_SIDE, MAX_SIDE = 32, 1024  # of a photo that is reduced; a larger one gives its middle
SCORING = "PSNR and SSIM of 8-bit luma, without a border as wide as the scale"

Track = Callable[[list[Path]], Iterable[Path]]
Results = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]  # each engine's picture, the input, and the truth


def score_pictures(
    engines: Mapping[str, Engine],
    description: Description,
    sizes: Mapping[str, list[TensorSpec]],
    folder: Path,
    judge: Judge,
    track: Track,
) -> Scoreboard:
    """Score each of `engines`, and bicubic, on the pairs, .npz files or photos in `folder`."""
    pipeline, scale = ImagePipeline(description), description.scale

    def restored(given: np.ndarray, truth: np.ndarray) -> Results:
        frames = [given] * description.frames
        return {name: pipeline.restore(engine, frames, np.float32)[0] for name, engine in engines.items()}, given, truth

    results: Iterable[Results]
    if pairs := _find_pairs(folder):
        case, source = "pairs", "Pairs of input and truth"
        results = (restored(*_read_pair(path, pairs[path], scale)) for path in track(list(pairs)))
    elif files := list_files(folder, {".npz"}):
        case, source = "arrays", "Arrays with their truth"
        results = (_run_arrays(engines, description, sizes, path) for path in track(files))
    else:
        case, source = f"reduced ×{max(scale, 2)}", "Photos reduced by antialiased bicubic"
        source += ", and enlarged again; pairs suit a denoiser better" * (scale == 1)
        photos = (_read_middle(path, max(scale, 2)) for path in track(list_files(folder, PHOTO_SUFFIXES)))
        results = (restored(_reduced(photo, scale), photo) for photo in photos if photo is not None)

    board, inner = Scoreboard(f"{source}. {SCORING}"), np.s_[scale:-scale, scale:-scale]
    for pictures, given, truth in results:
        plain = to_unit(given) if scale == 1 else to_unit(_bicubic(to_bytes(to_unit(given)), size_of(truth)))
        pictures["the input" if scale == 1 and case != "reduced ×2" else "bicubic"] = plain
        for method, picture in pictures.items():
            board.add(case, method, judge.display(picture[inner], to_unit(truth)[inner]))
    if not board.scores:
        raise BurstportError(f"{folder} holds no photo to score. Each side needs {MIN_SIDE} pixels.")
    return board


def _find_pairs(folder: Path) -> dict[Path, Path]:
    """Each input's truth, if `folder` has a folder for both. Names match without a scale at the end, as in 01x4.png."""

    def photos_in(names: Sequence[str]) -> list[Path]:
        found = sorted(path for path in folder.glob("*/") if path.name.lower() in names)
        return list_files(found[0], PHOTO_SUFFIXES) if found else []

    def key(path: Path) -> tuple[str, ...]:
        folders = [part for part in path.relative_to(folder).parts[1:-1] if not re.fullmatch(r"[xX]\d", part)]
        return (*map(plain_name, folders), re.sub(r"(?<=.)[_-]?x[2-8]$", "", plain_name(path.stem)))

    inputs, truths = photos_in(INPUT_FOLDERS), {key(path): path for path in photos_in(TRUTH_FOLDERS)}
    for path in inputs if truths else ():
        if key(path) not in truths:
            raise BurstportError(f"{path} has no truth of the same name. Add it, or take the input away.")
    return {path: truths[key(path)] for path in inputs} if truths else {}


def _read_pair(input_path: Path, truth_path: Path, scale: int) -> tuple[np.ndarray, np.ndarray]:
    given, truth = read_still(input_path).pixels, read_still(truth_path).pixels
    if size_of(given) != tuple(side // scale for side in size_of(truth)):
        raise BurstportError(
            f"{truth_path} is {truth.shape[1]}×{truth.shape[0]}, and {input_path} is {given.shape[1]}×{given.shape[0]}."
            f" This network needs a truth that is {scale} times its input's size."
        )
    return given, truth[: scale * given.shape[0], : scale * given.shape[1]]


def _read_middle(path: Path, multiple: int) -> np.ndarray | None:
    try:
        photo = read_still(path).pixels
    except BurstportError as error:
        log.warning("%s It is left out.", error)
        return None
    if min(size_of(photo)) < MIN_SIDE:
        log.warning("%s is under %d pixels on a side. It is left out.", path, MIN_SIDE)
        return None
    top, left = (max(0, side - MAX_SIDE) // 2 for side in size_of(photo))
    height, width = (min(side, MAX_SIDE) // multiple * multiple for side in size_of(photo))
    return to_bytes(to_unit(photo[top : top + height, left : left + width]))


def _reduced(photo: np.ndarray, scale: int) -> np.ndarray:
    small = _bicubic(photo, (photo.shape[0] // max(scale, 2), photo.shape[1] // max(scale, 2)))
    return small if scale > 1 else _bicubic(small, size_of(photo))


def _bicubic(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Pillow's, which antialiases when it reduces. OpenCV's does not."""
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BICUBIC))


def _run_arrays(
    engines: Mapping[str, Engine], description: Description, sizes: Mapping[str, list[TensorSpec]], path: Path
) -> Results:
    entry_point, inputs, truth = read_call(path, sizes)
    wiring = next(x.wiring for x in description.sizes if x.wiring and x.wiring.entry_point == entry_point)
    if truth is None or truth.shape != wiring.output.shape:
        raise BurstportError(f"{path} needs an array named {TRUTH}, of the output's shape {wiring.output.shape}.")
    pictures = {name: _as_rgb(wiring, engine[entry_point](*inputs)) for name, engine in engines.items()}
    given = _as_rgb(Wiring((), wiring.source, wiring.inputs.index(wiring.source)), inputs)
    return pictures, to_bytes(given), to_bytes(_as_rgb(Wiring((), wiring.output, 0), [truth]))


def _as_rgb(wiring: Wiring, arrays: Sequence[np.ndarray]) -> np.ndarray:
    planes = wiring.decode(arrays)
    planes = linear_to_srgb(planes) if wiring.output.picture and wiring.output.picture.linear else planes
    return np.dstack(list(planes) * (3 // len(planes)))
