"""Finding the network that a command line names. A `.pt2` file and `file.py:function` run the user's own code."""

import runpy
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from burstport.errors import BurstportError
from burstport.models import load_model


def open_program(model: str, weights: Path | None) -> tuple[nn.Module, tuple[Tensor, ...] | None]:
    """The module, and its example inputs unless it is a built-in network."""
    file, _, function = model.rpartition(":")
    is_function, is_archive = file.lower().endswith(".py"), model.lower().endswith(".pt2")
    if model.lower().endswith(".py"):
        raise BurstportError(f"Name the function that returns (module, example_inputs), as in {model}:build.")
    if not is_function and not is_archive:
        return load_model(model, weights), None
    path = Path(file if is_function else model)
    if not path.is_file():
        raise BurstportError(f"There is no file {path}.")
    if weights is not None:
        raise BurstportError(f"--weights is for the built-in networks. Load the weights in {path} itself.")
    return _call_function(path, function) if is_function else _load_archive(path)


def _call_function(path: Path, name: str) -> tuple[nn.Module, tuple[Tensor, ...] | None]:
    sys.path.insert(0, str(path.resolve().parent))  # as when the file is run, it may import its neighbours
    function = runpy.run_path(str(path), run_name=path.stem).get(name)
    if not callable(function):
        raise BurstportError(f"{path} has no function {name!r}.")
    match function():
        case (nn.Module() as module, inputs):
            return module, inputs
        case nn.Module() as module if callable(make_inputs := getattr(module, "example_inputs", None)):
            return module, make_inputs()
    raise BurstportError(f"{name} in {path} must return (module, example_inputs).")


def _load_archive(path: Path) -> tuple[nn.Module, tuple[Tensor, ...]]:
    try:
        exported = torch.export.load(path)
    except Exception as error:
        raise BurstportError(f"{path} is not a program that torch.export.save wrote, or is damaged.") from error
    if not exported.example_inputs or exported.example_inputs[1]:
        raise BurstportError(f"{path} needs positional example inputs only. Export it again with those.")
    return exported.module(), exported.example_inputs[0]
