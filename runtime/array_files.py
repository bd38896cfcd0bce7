"""A network's inputs as users store them: .npz files of named arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.media.folders import list_files

from .engine import conform, entry_point_for

TRUTH = "truth"


class StoredCall(NamedTuple):
    entry_point: str
    inputs: list[np.ndarray]
    truth: np.ndarray | None  # what the picture would ideally be


def split_array_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The .npz files that `paths` name or hold, and those of `paths` that have none."""
    arrays, others = [], []
    for path in paths:
        found = [file for file in (list_files([path]) if path.is_dir() else [path]) if file.suffix.lower() == ".npz"]
        arrays += found
        others += [] if found else [path]
    return arrays, others


def read_call(path: Path, sizes: Mapping[str, list[TensorSpec]]) -> StoredCall:
    """Read arrays that are named like the inputs, or input_0 and so on. `sizes` holds each entry point's inputs."""
    names = [spec.name for spec in sizes["forward"]]
    try:
        with np.load(path, allow_pickle=False) as arrays:
            inputs = [arrays[name if name in arrays else f"input_{at}"] for at, name in enumerate(names)]
            truth = arrays.get(TRUTH)
    except OSError as error:
        raise BurstportError(f"Cannot read {path} ({error.strerror}). Give an .npz file.") from error
    except (ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
        raise BurstportError(
            f"{path} must be an .npz file of plain arrays named {', '.join(names)}, such as `burstport vectors` writes."
        ) from error
    entry_point = entry_point_for(sizes, inputs)
    try:
        return StoredCall(entry_point, conform(sizes[entry_point], inputs), truth)
    except BurstportError as error:
        raise BurstportError(f"Cannot use {path}. {error}") from error
