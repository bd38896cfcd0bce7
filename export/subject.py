"""What is exported: a built-in network or a user's module, as entry points with inputs to judge them on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from burstport.bundle import TensorSpec, describe_tensors
from burstport.description import Description
from burstport.errors import BurstportError, describe_error
from burstport.models import EntryPoint, Network
from burstport.signature import Signature
from burstport.vectors import Case

from .golden import REJECTIONS, golden_cases
from .recognition import describe_inputs, describe_outputs
from .variation import vary_inputs


@dataclass(frozen=True)
class Interface:
    """One entry point's tensors, and its golden cases, the traced one first."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    cases: list[Case]


@dataclass(frozen=True)
class Subject:
    name: str
    entry_points: dict[str, EntryPoint]
    description: Description | None = None
    trained: bool | None = None
    inferred: dict[str, Interface] = field(default_factory=dict)  # of a user's module, which does not describe itself

    def interface(self, entry_point: str) -> Interface:
        if entry_point in self.inferred:
            return self.inferred[entry_point]
        entry = self.entry_points[entry_point]
        cases = golden_cases(entry)
        outputs = [replace(x, kind=entry.outputs[x.name]) for x in describe_tensors(entry.outputs, cases[0].outputs)]
        return Interface(describe_tensors(entry.inputs, cases[0].inputs), outputs, cases)


def describe(
    module: nn.Module, example_inputs: Sequence[Tensor] | Tensor | None, signature: Signature | None = None
) -> Subject:
    """A built-in network brings its own entry points, unless it is given inputs of another size."""
    if not isinstance(signature, Signature | None):
        raise BurstportError(f"A signature is a burstport.export.Signature, not {type(signature).__name__}.")
    given = None if example_inputs is None else _as_tensors(example_inputs)
    if isinstance(module, Network) and (given is None or _shapes(given) == _shapes(module.example_inputs())):
        if signature is not None:
            raise BurstportError(f"{module.description.name} describes its own tensors. Leave the signature out.")
        return Subject(module.description.name, module.entry_points(), module.description, module.trained)
    if given is None:
        raise BurstportError("Your own network needs example inputs: a tuple of tensors of the sizes to export.")
    return _describe_own(module, given, signature or Signature())


def _describe_own(module: nn.Module, examples: tuple[Tensor, ...], signature: Signature) -> Subject:
    inputs = describe_inputs([x.numpy() for x in examples], signature.inputs)
    entry = EntryPoint(module, tuple(spec.name for spec in inputs), {}, partial(vary_inputs, examples, inputs))
    try:
        cases = golden_cases(entry, exact_example=True)
    except (*REJECTIONS, TypeError, AttributeError) as error:
        raise BurstportError(
            f"The network does not run on the example inputs: {describe_error(error)}. Call it on them to see where."
        ) from error
    if not all(np.isfinite(output).all() for output in cases[0].outputs):
        raise BurstportError("The network gives NaN or infinity on the example inputs, so nothing could be verified.")
    # Shapes that depend on the data are left for the capture to refuse, which can name the line.
    alike = [case.outputs for case in cases if _shapes(case.outputs) == _shapes(cases[0].outputs)]
    outputs = describe_outputs(alike, signature.outputs)
    entry = replace(entry, outputs={spec.name: spec.kind for spec in outputs})
    return Subject(type(module).__name__, {"forward": entry}, inferred={"forward": Interface(inputs, outputs, cases)})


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


def _shapes(tensors: Sequence[Tensor | np.ndarray]) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in tensors]
