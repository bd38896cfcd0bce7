"""Finding the network that a command line names. A `.pt2` file and `file.py:function` run the user's own code."""

import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from burstport.errors import BurstportError, describe_error
from burstport.models import load_model
from burstport.signature import Signature
from burstport.torch_internals import map_tensors, tree_leaves

from .cpu_only import on_cpu
from .examples import Arguments, ExampleInputs, repeated_to


@dataclass(frozen=True)
class Program:
    module: nn.Module
    example_inputs: ExampleInputs | None = None  # None for a built-in network
    signature: Signature | None = None


def open_program(model: str, weights: Path | None, input_shapes: Sequence[tuple[int, ...]] = ()) -> Program:
    """Open a built-in network, a checkpoint or a user's program. `input_shapes` fix a .pt2 file's dynamic shapes."""
    file, _, function = model.rpartition(":")
    is_function, is_archive = file.lower().endswith(".py"), model.lower().endswith(".pt2")
    if model.lower().endswith(".py"):
        raise BurstportError(f"Name the function that returns (module, example_inputs), as in {model}:build.")
    if input_shapes and not is_archive:
        raise BurstportError("--input-shape is for a .pt2 file with dynamic shapes. Leave it out.")
    if not is_function and not is_archive:
        return Program(load_model(model, weights))
    path = Path(file if is_function else model)
    if not path.is_file():
        raise BurstportError(f"There is no file {path}.")
    if weights is not None:
        raise BurstportError(f"--weights is for the built-in networks. Load the weights in {path} itself.")
    return _call_function(path, function) if is_function else _load_archive(path, input_shapes)


@on_cpu()
def _call_function(path: Path, name: str) -> Program:
    sys.path.insert(0, str(path.resolve().parent))  # as when the file is run, it may import its neighbours
    function = runpy.run_path(str(path), run_name=path.stem).get(name)
    if not callable(function):
        raise BurstportError(f"{path} has no function {name!r}.")
    match function():
        case (nn.Module() as module, inputs):
            return Program(module, inputs)
        case (nn.Module() as module, inputs, Signature() as signature):
            return Program(module, inputs, signature)
        case nn.Module() as module if callable(make_inputs := getattr(module, "example_inputs", None)):
            return Program(module, make_inputs())
    raise BurstportError(f"{name} in {path} must return (module, example_inputs), or those and a Signature.")


def _load_archive(path: Path, shapes: Sequence[tuple[int, ...]]) -> Program:
    try:
        exported = torch.export.load(path)
    except Exception as error:
        raise BurstportError(f"{path} is not a program that torch.export.save wrote, or is damaged.") from error
    if not exported.example_inputs:
        raise BurstportError(f"{path} was saved without its example inputs. Export it again, and keep them.")
    module, arguments = exported.module(), Arguments(*exported.example_inputs)
    examples = [x for x in tree_leaves(exported.example_inputs) if isinstance(x, Tensor)]
    traced = (node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder"))
    is_dynamic = any(not isinstance(size, int) for x in traced if isinstance(x, Tensor) for size in x.shape)
    if not shapes and not is_dynamic:
        return Program(module, arguments)
    example = " ".join(f"--input-shape {'x'.join(map(str, x.shape))}" for x in examples if x.ndim)
    if [len(shape) for shape in shapes] != [x.ndim for x in examples if x.ndim]:
        cause = "needs one shape of the right rank for each input" if shapes else "has dynamic shapes"
        raise BurstportError(f"{path} {cause}, and a bundle has one fixed size. Choose it, as in: {example}.")
    supply = iter(shapes)
    inputs = map_tensors(lambda x: repeated_to(x, next(supply)) if x.ndim else x, arguments)
    try:
        positional, keywords = map_tensors(Tensor.clone, inputs)
        with torch.no_grad():
            module(*positional, **keywords)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise BurstportError(
            f"{path} does not take those shapes ({describe_error(error)}). Its example has: {example}."
        ) from error
    return Program(module, inputs)
