"""`burstport run` in Python: from what a camera saved to a finished photo."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from burstport.errors import BurstportError
from burstport.files import check_destination, check_writable
from burstport.media.folders import list_files
from burstport.media.framing import Crop, shrink
from burstport.media.photo import Photo, output_format
from burstport.progress import Progress

from .devices import Device, DeviceEngine
from .engine import Engine, LoadedBundle, is_bundle, open_engine, thread_count
from .pipeline import NOT_WIRED, PIPELINES, Pipeline, RunOptions, pipeline_class

Inputs = str | Path | Sequence[str | Path]
Kind = type[Pipeline]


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
    device: Device | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Photo:
    """Make a photo from a folder or list of RAW frames, or a Live or Motion Photo, and save it if `output` is given.

    With the bundle of a user's network as `model`, the input may also be an ordinary photo, or the frames of a clip.
    `model` is a name, a checkpoint, a bundle folder or an open engine; by default it follows from the input.
    `at` is a Live Photo's moment in seconds. `base` is a burst's base frame, by name or by number from 1.
    `linear` gives a burst's 16-bit camera RGB. `crop` is left, top, width and height in pixels of the upright
    capture, and `size` is the most that the result's longer side may be. With a `device`, the model is a bundle, whose
    tiles run there; `timeout` is the seconds after which its runner gives up.
    """
    files, found, protected = _find(inputs)
    file_format = _check_output(output, protected, linear=linear, overwrite=overwrite)
    if size is not None and size < 1:
        raise BurstportError(f"A size of {size} leaves no picture. Give the longer side in pixels, such as 4000.")
    window, overlap = None if crop is None else Crop(*crop), device is not None or thread_count(threads) > 1
    options = RunOptions(window, size, file_format, overlap, at, base, linear or None)

    def read(kind: Kind) -> object:
        _check_options(kind, options)
        capture, sources = kind.read(files, options)
        _check_output(output, sources, overwrite=overwrite)
        return capture

    # Where the files leave no doubt they are read first, so that bad input is refused before PyTorch is loaded.
    expected, capture = None, None
    if model is None or (len(found) == 1 and isinstance(model, str | Path) and not is_bundle(model)):
        expected = _kind_of_files(found, options)
        capture = read(expected)
        model = model or expected.default_model
    assert model is not None
    with _opened(model, weights, threads, device, timeout) as (engine, engine_notes):
        if engine.description is None:
            raise BurstportError(NOT_WIRED)
        kind = pipeline_class(engine.description.capture)
        if kind is not expected:
            if found and not kind.select(files):
                raise next(iter(found)).wrong_network(engine.description)
            capture = read(kind)
        photo = kind.for_engine(engine).make_photo(engine, capture, options, progress)
        photo = replace(photo, notes=(*photo.notes, *engine_notes()))
    alpha = None if photo.alpha is None else shrink(photo.alpha, size)
    photo = replace(photo, pixels=shrink(photo.pixels, size), alpha=alpha, sources=(*photo.sources, *protected))
    if output is not None:
        photo.save(output, overwrite=overwrite, keep_location=keep_location)
    return photo


def make_contact_sheet(inputs: Inputs, output: str | Path | None = None, *, overwrite: bool = False) -> Photo:
    """A Live or Motion Photo's frames with their times, to choose `at` from."""
    files, found, protected = _find(inputs)
    _check_output(output, protected, overwrite=overwrite)
    sheet = _kind_of_files(found, RunOptions(at=0)).contact_sheet(files)
    if output is not None:
        sheet.save(output, overwrite=overwrite)
    return sheet


@contextmanager
def _opened(
    model: str | Path | Engine,
    weights: str | Path | None,
    threads: int | None,
    device: Device | None,
    timeout: float | None,
) -> Iterator[tuple[Engine, Callable[[], list[str]]]]:
    """Yield the engine, and a function that says afterwards what the network ran on, where users need to know."""
    if device is None:
        if isinstance(model, str | Path):
            model = open_engine(model, Path(weights) if weights else None, threads)
        yield model, model.caveats if isinstance(model, LoadedBundle) else list
    elif isinstance(model, str | Path) and is_bundle(model, weights):
        with DeviceEngine(model, device, threads, timeout) as engine:
            yield engine, lambda: [engine.summary()]
    else:
        raise BurstportError("A device runs only bundles. Make one with `burstport export`, and pass it as --model.")


def _kinds() -> list[Kind]:
    return [pipeline_class(capture) for capture in PIPELINES]


def _find(inputs: Inputs) -> tuple[list[Path], dict[Kind, list[Path]], list[Path]]:
    """All the files; those that each pipeline recognizes; and those that an output must never replace."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    files = list_files(paths)
    found = {kind: own for kind in _kinds() if (own := kind.recognize(files))}
    return files, found, [*filter(Path.is_file, paths), *(path for own in found.values() for path in own)]


def _kind_of_files(found: dict[Kind, list[Path]], options: RunOptions) -> Kind:
    """The one kind of capture that was found, or the one of several whose options were given."""
    if not found:  # this one's reader says what the files are instead
        return [kind for kind in _kinds() if kind.default_model][-1]
    chosen = [kind for kind in found if _given(kind, options)] or list(found)
    if len(chosen) > 1:
        kinds = " and ".join(f"{kind.title} ({found[kind][0].name})" for kind in chosen)
        raise BurstportError(f"The input mixes {kinds}. Name the files of one capture, or choose one with --model.")
    return chosen[0]


def _given(kind: Kind, options: RunOptions) -> list[str]:
    return [name for name in kind.own_options if getattr(options, name) is not None]


def _check_options(kind: Kind, options: RunOptions) -> None:
    """Refuse an option that only another kind of capture takes."""
    for other in _kinds():
        for name in _given(other, options):
            if name not in kind.own_options:
                instead = " and ".join(f"--{own}" for own in kind.own_options) or "no such option"
                raise BurstportError(f"--{name} is for {other.title}, and {kind.title} take {instead}. Leave it out.")


def _check_output(
    output: str | Path | None, inputs: Sequence[Path], *, overwrite: bool, linear: bool = False
) -> str | None:
    """Refuse an output that cannot or may not be written. Returns its format."""
    if output is None:
        return None
    file_format = output_format(Path(output), linear=linear)
    check_destination(Path(output), overwrite=overwrite, inputs=inputs)
    check_writable(Path(output))
    return file_format
