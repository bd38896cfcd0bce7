"""What is exported: a built-in network or a user's module, as entry points with inputs to judge them on."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from torch import Tensor, nn

from burstport.bundle import TensorSpec, describe_tensors
from burstport.description import Description, Port
from burstport.errors import BurstportError, describe_error
from burstport.imaging import Size
from burstport.models import EntryPoint, Network
from burstport.signature import Signature
from burstport.vectors import Case

from .eager import restoring_state
from .examples import ExampleInputs, at_size, flatten_examples
from .golden import REJECTIONS, golden_cases
from .receptive_field import describe_tiling
from .recognition import describe_inputs, describe_outputs, find_feedback, likely_picture, named_meanings
from .tile_size import with_tile
from .variation import vary_inputs, without_noise
from .wiring import NotWired, find_encodings, find_wiring


@dataclass(frozen=True)
class Interface:
    """One entry point's tensors, and its golden cases, the traced one first."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    cases: list[Case]
    feedback: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Subject:
    name: str
    entry_points: dict[str, EntryPoint]
    description: Description | None = None
    trained: bool | None = None
    inferred: dict[str, Interface] = field(default_factory=dict)  # of a user's module, which does not describe itself
    notes: list[str] = field(default_factory=list)

    def interface(self, entry_point: str) -> Interface:
        if entry_point in self.inferred:
            return self.inferred[entry_point]
        entry = self.entry_points[entry_point]
        cases = golden_cases(entry)
        outputs = [replace(x, kind=entry.outputs[x.name]) for x in describe_tensors(entry.outputs, cases[0].outputs)]
        return Interface(describe_tensors(entry.inputs, cases[0].inputs), outputs, cases)


def describe(
    module: nn.Module,
    example_inputs: ExampleInputs | None,
    signature: Signature | None = None,
    *,
    tile: int | None = None,
    sizes: Sequence[Size] = (),
    replace_noise: bool = False,
) -> Subject:
    """A built-in network brings its own entry points, unless it is given inputs of another size.

    `tile` replaces the size of the pictures, and `sizes` add entry points. With `replace_noise`, a network that makes a
    picture from pictures is traced and judged on a scene where its example is random numbers.
    """
    if not isinstance(signature, Signature | None):
        raise BurstportError(f"A signature is a burstport.export.Signature, not {type(signature).__name__}.")
    flat, examples, names = (module, None, []) if example_inputs is None else flatten_examples(module, example_inputs)
    if isinstance(module, Network) and (examples is None or _shapes(examples) == _shapes(module.example_inputs())):
        if signature is not None or sizes:
            raise BurstportError(
                f"{module.description.name} describes its own tensors. Leave the signature and the sizes out."
            )
        if tile is not None:
            with_tile(module := copy.copy(module), tile)
        return Subject(module.description.name, module.entry_points(), module.description, module.trained)
    if examples is None:
        raise BurstportError("Your own network needs example inputs: a tuple of tensors of the sizes to export.")

    own = _OwnNetwork(flat, type(module).__name__, names, signature or Signature(), replace_noise)
    specs = describe_inputs([x.numpy() for x in examples], own.signature.inputs, names)
    first = examples if tile is None else at_size(examples, specs, (tile, tile))
    subject = own.describe(first, "forward")
    for size in sizes:
        resized = at_size(examples, specs, size)
        name = f"forward_{size[0]}x{size[1]}"
        if _shapes(resized) != _shapes(first) and name not in subject.entry_points:
            subject = _joined(subject, own.describe(resized, name))
    return subject


@dataclass(frozen=True)
class _OwnNetwork:
    module: nn.Module
    name: str
    input_names: list[str]
    signature: Signature
    replace_noise: bool

    def describe(self, examples: tuple[Tensor, ...], entry_point: str) -> Subject:
        """The network at the size of `examples`, as one entry point."""
        arrays = [x.numpy() for x in examples]
        entry, found = self._interface(examples, describe_inputs(arrays, self.signature.inputs, self.input_names))
        try:
            wiring = find_wiring(arrays, found.inputs, found.outputs, {*found.feedback, *found.feedback.values()})
            declared_inputs = named_meanings(self.signature.inputs, self.input_names, "input")
            declared_outputs = named_meanings(self.signature.outputs, [x.name for x in found.outputs], "output")
            # The probes are still scenes. BasicVSR++ takes one for a mirrored clip, and from then on every other.
            with restoring_state(self.module):
                wiring, confirmed = find_encodings(
                    self.module,
                    replace(wiring, entry_point=entry_point),
                    source=list(declared_inputs.values())[wiring.inputs.index(wiring.source)],
                    result=list(declared_outputs.values())[wiring.output_index],
                )
                description = describe_tiling(self.module, self.name, wiring)
        except NotWired as reason:
            has_picture = any(map(likely_picture, found.inputs))
            notes = [f"It cannot be run on photos: {reason}."] * has_picture
            return Subject(self.name, {entry_point: entry}, inferred={entry_point: found}, notes=notes)

        notes, inputs = [], found.inputs
        if confirmed:
            inputs = [_holding(spec, port) for spec, port in zip(inputs, wiring.inputs, strict=True)]
        traced = without_noise(examples, inputs) if self.replace_noise else examples
        if any(x is not y for x, y in zip(traced, examples, strict=True)):
            notes.append("The example picture is random numbers, so a generated scene stands in for it.")
        if notes or inputs != found.inputs:
            entry, found = self._interface(traced, inputs)
        if confirmed:
            found.outputs[wiring.output_index] = _holding(found.outputs[wiring.output_index], wiring.output)
        return Subject(self.name, {entry_point: entry}, description, inferred={entry_point: found}, notes=notes)

    def _interface(self, examples: tuple[Tensor, ...], inputs: list[TensorSpec]) -> tuple[EntryPoint, Interface]:
        names = tuple(spec.name for spec in inputs)
        entry = EntryPoint(self.module, names, {}, partial(vary_inputs, examples, inputs))
        try:
            cases = golden_cases(entry, exact_example=True)
        except (*REJECTIONS, TypeError, AttributeError) as error:
            shapes = ", ".join(map(str, _shapes(examples)))
            raise BurstportError(
                f"The network does not run on the example inputs: {describe_error(error)}. "
                f"Call it on them to see where; their shapes are {shapes}."
            ) from error
        if not all(np.isfinite(output).all() for output in cases[0].outputs):
            raise BurstportError(
                "The network gives NaN or infinity on the example inputs, so nothing could be verified."
            )
        # Shapes that depend on the data are left for the capture to refuse, which can name the line.
        alike = [case.outputs for case in cases if _shapes(case.outputs) == _shapes(cases[0].outputs)]
        outputs = describe_outputs(alike, self.signature.outputs)
        if shared := set(names) & {spec.name for spec in outputs}:
            raise BurstportError(f"{min(shared)} names both an input and an output. Give each tensor its own name.")
        feedback = find_feedback(self.signature.feedback, inputs, outputs)
        return replace(entry, outputs={x.name: x.kind for x in outputs}), Interface(inputs, outputs, cases, feedback)


def _holding(spec: TensorSpec, port: Port) -> TensorSpec:
    """`spec`, with the picture that the wiring found in it, if any."""
    if port.picture is None:
        return spec
    return replace(spec, kind="linear" if port.picture.linear else "display", picture=port.picture)


def _joined(subject: Subject, other: Subject) -> Subject:
    description = subject.description
    if description and description.wiring and other.description:
        sizes = (*description.wiring.other_sizes, other.description)
        description = replace(description, wiring=replace(description.wiring, other_sizes=sizes))
    entry_points, inferred = subject.entry_points | other.entry_points, subject.inferred | other.inferred
    return replace(subject, entry_points=entry_points, description=description, inferred=inferred)


def _shapes(tensors: Sequence[Tensor | np.ndarray]) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in tensors]
