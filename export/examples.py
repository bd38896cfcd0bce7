"""A user's example inputs: keywords and constants beside the tensors, and the same inputs at another size."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.imaging import Size

from .recognition import likely_picture

# A tensor, positional arguments, or keyword arguments. Whatever is not a tensor becomes a constant of the graph.
ExampleInputs = Tensor | Sequence[Any] | Mapping[str, Any]

MAX_INPUT_VALUES = 500_000_000


class Arguments(NamedTuple):
    """Example inputs of both kinds, as a `.pt2` file keeps them."""

    positional: Sequence[Any]
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class _Slot:
    """Stands for the tensor at this position of a flat list."""

    index: int


class Bound(nn.Module):
    """Takes only tensors, in a row, and calls `network` with them in their places among its other arguments."""

    def __init__(self, network: nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.network, self.arguments, self.training = network, arguments, network.training

    def forward(self, *tensors: Tensor) -> Any:
        positional, keywords = _map_leaves(
            tuple(self.arguments), lambda x: tensors[x.index] if isinstance(x, _Slot) else x
        )
        return self.network(*positional, **keywords)


def flatten_examples(module: nn.Module, examples: ExampleInputs) -> tuple[nn.Module, tuple[Tensor, ...], list[str]]:
    """Return a module that takes a row of tensors, the examples of those, and their names."""
    tensors: list[Tensor] = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray):
            return leaf
        tensors.append(_checked(leaf, len(tensors)))
        return _Slot(len(tensors) - 1)

    given = [examples] if isinstance(examples, Tensor | np.ndarray) else examples
    if not isinstance(given, Arguments):
        given = Arguments((), given) if isinstance(given, Mapping) else Arguments(given, {})
    arguments = Arguments(*_map_leaves((list(given.positional), dict(given.keywords)), take))
    names = [f"input_{at}" for at in range(len(tensors))]
    if not arguments.keywords and all(isinstance(x, _Slot) for x in arguments.positional):
        return module, tuple(tensors), names
    if not tensors:
        raise BurstportError("No example input is a tensor. Give tensors of the sizes to export.")
    for keyword, slot in arguments.keywords.items():
        if isinstance(slot, _Slot):
            names[slot.index] = keyword
    return Bound(module, arguments), tuple(tensors), names


def _map_leaves(item: Any, function: Callable[[Any], Any]) -> Any:
    if type(item) is dict:
        return {key: _map_leaves(part, function) for key, part in item.items()}
    if type(item) in (list, tuple):
        return type(item)(_map_leaves(part, function) for part in item)
    return function(item)


def _checked(example: Tensor | np.ndarray, at: int) -> Tensor:
    x = torch.as_tensor(example).detach()
    if x.is_floating_point() and x.dtype != torch.float32:
        raise BurstportError(f"Example input {at} is {x.dtype}. Export from float32, and choose a precision.")
    if x.device.type != "cpu":
        raise BurstportError(f"Example input {at} is on {x.device}. Move the network and its inputs to the CPU.")
    return x.contiguous()


def at_size(examples: Sequence[Tensor], specs: Sequence[TensorSpec], size: Size) -> tuple[Tensor, ...]:
    """The examples with their first picture at `size`. Maps of its size, or a whole fraction of it, keep in step."""
    if len(size) != 2 or not all(isinstance(side, int) and side > 0 for side in size):
        raise BurstportError(f"A size is a height and a width in pixels, such as (256, 256); not {size!r}.")
    pictures = [(spec, picture) for spec in specs if (picture := likely_picture(spec))]
    if not pictures:
        raise BurstportError("No input is a picture, so there is no size to change. Declare one with a Signature.")
    height, width = pictures[0][1].planes_shape(pictures[0][0].shape)[-2:]

    def resized(example: Tensor, spec: TensorSpec) -> Tensor:
        picture, shape = likely_picture(spec), list(spec.shape)
        sides = slice(-3, -1) if picture and picture.layout == "NHWC" else slice(-2, None)
        if len(shape) < 3 and not picture:
            return example
        rows, columns = shape[sides]
        if rows < 2 or height % rows or rows * width != columns * height:
            return example
        shape[sides] = (-(-side * rows // height) for side in size)
        return repeated_to(example, tuple(shape))

    return tuple(map(resized, examples, specs, strict=True))


def repeated_to(example: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Repeat or crop the example along each axis, which keeps its values in their range."""
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise BurstportError(f"An input may hold {MAX_INPUT_VALUES:,} values, and {shape} is more. Export a tile.")
    for axis in sorted(range(len(shape)), key=lambda axis: shape[axis] / example.shape[axis]):
        example = example.index_select(axis, torch.arange(shape[axis]) % example.shape[axis])
    return example
