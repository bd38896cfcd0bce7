"""The inputs that int8 ranges and losses are measured on. They are never random numbers."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from burstport.bundle import TensorSpec, describe_tensors
from burstport.description import Description
from burstport.errors import BurstportError
from burstport.models import EntryPoint, Network

from ...runtime.engine import conform
from ...runtime.pipeline import pipeline_for, record_inputs
from ...runtime.runners.pytorch import TorchEngine
from ..golden import SCENES, TRACED
from ..subject import Subject

# Each item is a capture, an .npz file, a folder of those files, or the arguments of one call.
Calibration = Iterable[str | os.PathLike[str] | Sequence[Tensor | np.ndarray] | Tensor | np.ndarray] | str | Path

TILES_PER_CAPTURE = 8
TRUTH = "truth"


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Tensor, ...]
    truth: np.ndarray | None = None  # what the first output would ideally be


def gather_samples(
    module: nn.Module, subject: Subject, calibration: Calibration | None, precision: str, max_drop: float | None
) -> tuple[dict[str, list[Sample]], str | None]:
    """Return the calibration samples for each entry point, and a phrase for the manifest that says what they are."""
    description, needed = subject.description, precision == "int8" or max_drop is not None
    if needed and description is None and calibration is None:
        what = "int8" if precision == "int8" else "--max-drop"
        raise BurstportError(
            f"{what} needs calibration data for your own network: real inputs, since example ones may be random. "
            "Pass --calibration with .npz files of arrays named input_0, input_1 and so on (`calibration=` in "
            "Python), or choose fp16 or int8-weights alone, which need none."
        )
    samples: dict[str, list[Sample]] = {name: [] for name in subject.entry_points}
    sources = []
    if calibration is not None:
        entry = subject.entry_points["forward"]
        samples |= _own_samples(module, calibration, entry.inputs, entry.make_inputs(SCENES[TRACED]))
        sources.append(f"{len(samples['forward'])} of your inputs")
    # Also beside a user's captures, so that a scene unlike theirs is not clipped.
    if needed and description is not None:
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


def _own_samples(
    module: nn.Module, calibration: Calibration, names: Sequence[str], examples: Sequence[Tensor]
) -> dict[str, list[Sample]]:
    """Read the user's calibration data, by entry point. `names` and `examples` are those of "forward"."""
    specs = describe_tensors(names, [x.numpy() for x in examples])
    samples: dict[str, list[Sample]] = {"forward": []}
    alone = isinstance(calibration, str | os.PathLike | Tensor | np.ndarray)
    items: Any = [calibration] if alone else calibration
    for item in items:
        if not isinstance(item, str | os.PathLike):
            samples["forward"].append(_sample(specs, item if isinstance(item, list | tuple) else [item], "an input"))
        elif files := _array_files(Path(item)):
            samples["forward"] += [_read_sample(file, specs) for file in files]
        elif isinstance(module, Network):
            for name, tiles in record_inputs(TorchEngine(module), [Path(item)], TILES_PER_CAPTURE).items():
                samples.setdefault(name, []).extend(Sample(tuple(map(torch.tensor, tile))) for tile in tiles)
        else:
            raise BurstportError(f"{item} is not an .npz file or a folder of them, which your own network needs.")
    if not samples["forward"]:
        raise BurstportError("The calibration data is empty. Give at least one real input.")
    return samples


def _array_files(path: Path) -> list[Path]:
    if not path.exists():
        raise BurstportError(f"There is no calibration file or folder {path}.")
    files = sorted(file for file in path.iterdir() if not file.name.startswith(".")) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() == ".npz"]


def _read_sample(path: Path, specs: list[TensorSpec]) -> Sample:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            inputs, truth = [arrays[spec.name] for spec in specs], arrays.get(TRUTH)
    except (ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
        names = ", ".join(spec.name for spec in specs)
        raise BurstportError(f"{path} must be an .npz file of plain arrays named {names}.") from error
    return _sample(specs, inputs, str(path), truth)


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
