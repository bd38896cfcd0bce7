"""What is exported: a built-in network or a user's module, as entry points with inputs to judge them on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from burstport.description import Description, OutputKind
from burstport.errors import BurstportError
from burstport.models import EntryPoint, Network
from burstport.scenes import Scene

from .eager import run
from .golden import SCENES, TRACED


@dataclass(frozen=True)
class Subject:
    name: str
    entry_points: dict[str, EntryPoint]
    description: Description | None = None
    trained: bool | None = None


def describe(module: nn.Module, example_inputs: Sequence[Tensor] | Tensor | None) -> Subject:
    """A built-in network brings its own entry points, unless it is given inputs of another size."""
    given = None if example_inputs is None else _as_tensors(example_inputs)
    if isinstance(module, Network) and (given is None or _shapes(given) == _shapes(module.example_inputs())):
        return Subject(module.description.name, module.entry_points(), module.description, module.trained)
    if given is None:
        raise BurstportError("Your own network needs example inputs: a tuple of tensors of the sizes to export.")
    try:
        results = run(module, given)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise BurstportError(f"The network does not run on the example inputs: {error}") from error
    if not all(np.isfinite(result).all() for result in results):
        raise BurstportError("The network gives NaN or infinity on the example inputs, so nothing could be verified.")
    inputs = tuple(f"input_{at}" for at in range(len(given)))
    outputs = {f"output_{at}": _kind(result) for at, result in enumerate(results)}
    return Subject(type(module).__name__, {"forward": EntryPoint(module, inputs, outputs, partial(_vary, given))})


def _as_tensors(inputs: Sequence[Tensor] | Tensor) -> tuple[Tensor, ...]:
    tensors = []
    for at, x in enumerate([inputs] if isinstance(inputs, Tensor | np.ndarray) else inputs):
        if not isinstance(x, Tensor | np.ndarray):
            raise BurstportError(
                f"Example input {at} is {type(x).__name__}, not a tensor. Fix its value in the module."
            )
        x = torch.as_tensor(x).detach()
        if x.is_floating_point() and x.dtype != torch.float32:
            raise BurstportError(f"Example input {at} is {x.dtype}. Export from float32, and choose a precision.")
        if x.device.type != "cpu":
            raise BurstportError(f"Example input {at} is on {x.device}. Move the network and its inputs to the CPU.")
        tensors.append(x.contiguous())
    return tuple(tensors)


def _shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [x.shape for x in tensors]


def _looks_like_picture(x: np.ndarray) -> bool:
    return x.ndim >= 3 and x.shape[-3] in (1, 3, 4) and min(x.shape[-2:]) >= 8 and x.dtype.kind == "f"


def _kind(output: np.ndarray) -> OutputKind:
    if output.dtype.kind != "f":
        return "index"
    return "display" if _looks_like_picture(output) and output.min() > -0.25 and 0.1 < output.max() < 1.5 else "tensor"


def _vary(examples: tuple[Tensor, ...], scene: Scene) -> tuple[Tensor, ...]:
    """Pictures in [0, 1] become the scene. Other floats are shuffled, which keeps the range that they must be in."""
    if scene == SCENES[TRACED]:
        return examples
    rng = np.random.default_rng(scene.seed)

    def vary(x: np.ndarray) -> np.ndarray:
        if _looks_like_picture(x) and x.min() >= 0 and x.max() <= 1:
            picture = np.moveaxis(scene.draw(*x.shape[-2:]), -1, 0)[np.arange(x.shape[-3]) % 3]
            return (0.98 * picture + 0.02 * x) * np.float32(2**-scene.stops_under)
        return rng.permutation(x.ravel()).reshape(x.shape) if x.dtype.kind == "f" and scene.kind == "shapes" else x

    return tuple(torch.from_numpy(vary(x.numpy())) for x in examples)
