"""The inputs that int8 ranges and losses are measured on. They are never random numbers."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from burstport.bundle import TensorSpec, describe_tensors, is_forward
from burstport.description import Description
from burstport.errors import BurstportError
from burstport.media.folders import list_files
from burstport.media.still import photo_files
from burstport.models import EntryPoint

from ...runtime.array_files import TRUTH, read_call, split_array_files
from ...runtime.engine import conform, entry_point_for
from ...runtime.pipeline import pipeline_for, record_inputs
from ..eager import EagerEngine
from ..golden import SCENES, TRACED
from ..subject import Subject
from .reduced_photos import reduced_tiles

# Each item is a capture, a photo, an .npz file, a folder of those files, or the arguments of one call.
Calibration = Iterable[str | os.PathLike[str] | Sequence[Tensor | np.ndarray] | Tensor | np.ndarray] | str | Path

TILES_PER_CAPTURE, MAX_REDUCED_TILES = 8, 32


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Tensor, ...]
    truth: np.ndarray | None = None  # what the first output would ideally be
    photo: Path | None = None  # that it was reduced from. The tiles of one photo are scored as one picture


def gather_samples(
    subject: Subject, calibration: Calibration | None, precision: str, max_drop: float | None
) -> tuple[dict[str, list[Sample]], str | None]:
    """Return the calibration samples for each entry point, and a phrase for the manifest that says what they are."""
    description, needed = subject.description, precision == "int8" or max_drop is not None
    if needed and subject.inferred and calibration is None:
        what = "int8" if precision == "int8" else "--max-drop"
        raise BurstportError(
            f"{what} needs calibration data for your own network: real inputs, since example ones may be random. "
            f"Pass --calibration with {'photos, RAW frames or ' * bool(description)}.npz files of arrays named like "
            "its inputs (`calibration=` in Python), or choose fp16 or int8-weights alone, which need none."
        )
    samples: dict[str, list[Sample]] = {name: [] for name in subject.entry_points}
    sources = []
    if calibration is not None:
        samples |= _own_samples(subject, calibration)
        sources.append(f"{sum(x.photo is None for x in samples['forward'])} of your inputs")
    # Also beside a user's captures, so that a scene unlike theirs is not clipped.
    if needed and description is not None and not subject.inferred:
        for name, entry in subject.entry_points.items():
            generated = generated_samples(description, entry, with_truth=max_drop is not None)
            samples[name] += generated
        sources.append(f"{len(generated)} generated scenes")
    return samples, " and ".join(sources) or None


def generated_samples(description: Description, entry: EntryPoint, *, with_truth: bool) -> list[Sample]:
    """Seeded scenes from the network's pipeline, captured in ways that stretch the ranges of its activations."""
    picture = with_truth and bool({"linear", "display"} & set(entry.outputs.values()))
    samples = pipeline_for(description).calibration_samples(entry.make_inputs, with_truth=picture)
    return [Sample(tuple(map(torch.from_numpy, inputs)), truth) for inputs, truth in samples]


def _own_samples(subject: Subject, calibration: Calibration) -> dict[str, list[Sample]]:
    """Read the user's calibration data, by entry point."""
    sizes = {
        name: describe_tensors(entry.inputs, [x.numpy() for x in entry.make_inputs(SCENES[TRACED])])
        for name, entry in subject.entry_points.items()
        if is_forward(name)
    }
    engine = EagerEngine({name: entry.module for name, entry in subject.entry_points.items()}, subject.description)
    samples: dict[str, list[Sample]] = {name: [] for name in subject.entry_points}
    alone = isinstance(calibration, str | os.PathLike | Tensor | np.ndarray)
    items: Any = [calibration] if alone else calibration
    for item in items:
        if not isinstance(item, str | os.PathLike):
            arrays: Any = item if isinstance(item, list | tuple) else [item]
            name = entry_point_for(sizes, arrays)
            samples[name].append(_sample(sizes[name], arrays, "an input"))
            continue
        if not Path(item).exists():
            raise BurstportError(f"There is no calibration file or folder {item}.")
        array_files, captures = split_array_files([Path(item)])
        for file in array_files:
            name, inputs, truth = read_call(file, sizes)
            samples[name].append(_sample(sizes[name], inputs, str(file), truth))
        for name, tiles in record_inputs(engine, captures, TILES_PER_CAPTURE).items() if captures else ():
            samples[name] += [Sample(tuple(map(torch.tensor, tile))) for tile in tiles]
        for description in subject.description.sizes if subject.description and captures else ():
            name = description.wiring.entry_point if description.wiring else "forward"
            samples[name] += _reduced_samples(description, photo_files(list_files(captures)))
    for name in sizes:
        if not samples[name]:
            cause = f"has no input of the size of {name}" if any(samples.values()) else "is empty"
            raise BurstportError(f"The calibration data {cause}. Give at least one real input.")
    return samples


def _reduced_samples(description: Description, photos: Sequence[Path]) -> list[Sample]:
    photos = photos[:: math.ceil(len(photos) / MAX_REDUCED_TILES) or 1]
    return [
        Sample(tuple(map(torch.tensor, inputs)), truth, photo)
        for photo in photos
        for inputs, truth in reduced_tiles(description, photo, min(TILES_PER_CAPTURE, MAX_REDUCED_TILES // len(photos)))
    ]


def _sample(specs: list[TensorSpec], arrays: Sequence[Any], name: str, truth: np.ndarray | None = None) -> Sample:
    try:
        inputs = conform(specs, [x.numpy(force=True) if isinstance(x, Tensor) else x for x in arrays])
    except BurstportError as error:
        raise BurstportError(f"Cannot calibrate on {name}. {error}") from error
    if truth is not None and truth.dtype.kind != "f":
        raise BurstportError(f"Cannot calibrate on {name}: its {TRUTH} is {truth.dtype}. Scale it like the output.")
    if not all(np.isfinite(x).all() for x in (*inputs, *([] if truth is None else [truth]))):
        raise BurstportError(f"Cannot calibrate on {name}: it holds NaN or infinity. Leave it out.")
    return Sample(tuple(map(torch.tensor, inputs)), truth)
