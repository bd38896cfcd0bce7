"""Recognizing which of a user's tensors are pictures, and in what range and layout, unless a signature says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.signature import Layout, Meaning, Meanings, Picture

CHANNEL_COUNTS = (1, 3, 4)
MIN_SIDE = 8
OVERSHOOT = 0.25  # how far below black a network's picture may ring, as a share of white
MAX_UNIT_VALUE = 8  # a picture with a higher value is not in 0…1, even with highlights
MAX_LABELS = 32  # a grey uint8 picture whose values all stay below this is a map of classes

Range = tuple[float, float]


def describe_inputs(examples: Sequence[np.ndarray], declared: Meanings, names: Sequence[str]) -> list[TensorSpec]:
    """An input is a picture only if its example lies in a usual range, since scenes will be drawn in that range."""
    meanings = named_meanings(declared, names, "input")
    return [_describe(name, [x], meanings[name], _input_range) for name, x in zip(meanings, examples, strict=True)]


def describe_outputs(cases: Sequence[Sequence[np.ndarray]], declared: Meanings) -> list[TensorSpec]:
    """`cases` holds the outputs of each golden case. Any float output with a picture's shape counts as one."""
    meanings = named_meanings(declared, [f"output_{at}" for at in range(len(cases[0]))], "output")
    specs = [_describe(name, x, meanings[name], _output_range) for name, *x in zip(meanings, *cases, strict=True)]
    for spec in specs:
        if spec.kind == "index" and np.dtype(spec.dtype).kind == "f":
            raise BurstportError(f'{spec.name} is {spec.dtype}, so it cannot be declared "index". Declare it "tensor".')
    return specs


def named_meanings(declared: Meanings, names: Sequence[str], side: str) -> dict[str, Meaning]:
    """Each tensor's name and declaration, in order. A dict that uses only `names` may leave some out."""
    if isinstance(declared, Mapping) and declared.keys() <= set(names):
        return {name: declared.get(name) for name in names}
    if declared and len(declared) != len(names):
        raise BurstportError(
            f"The signature lists {len(declared)} {side}s, and the network has {len(names)}. "
            "List each in order, with None for one that export should infer."
        )
    if not isinstance(declared, Mapping):
        return dict(zip(names, declared or [None] * len(names), strict=True))
    for name in declared:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise BurstportError(f"{name!r} cannot name a tensor. Use letters, digits and _, as in a Python name.")
    return dict(declared)


def find_feedback(
    declared: Mapping[str | int, str | int], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> dict[str, str]:
    """A signature's feedback, by name."""

    def find(key: str | int, specs: Sequence[TensorSpec]) -> TensorSpec:
        if spec := next((spec for at, spec in enumerate(specs) if key in (at, spec.name)), None):
            return spec
        known = ", ".join(spec.name for spec in specs)
        raise BurstportError(f"feedback goes from an output to an input, and {key!r} is none of {known}.")

    pairs = [(find(source, outputs), find(destination, inputs)) for source, destination in declared.items()]
    for source, destination in pairs:
        if (source.shape, source.dtype) != (destination.shape, destination.dtype):
            raise BurstportError(
                f"{source.name} is {source.dtype} {tuple(source.shape)}, so it cannot be fed back to "
                f"{destination.name}, which is {destination.dtype} {tuple(destination.shape)}. "
                "Give the state an example of its full size."
            )
    return {source.name: destination.name for source, destination in pairs}


def likely_picture(spec: TensorSpec) -> Picture | None:
    """An input's picture, or one in 0…1 if only its example's values are unusual, as those of `torch.randn` are."""
    layout = _layout(tuple(spec.shape)) if spec.assumed and spec.dtype == "float32" else None
    return spec.picture or (Picture(range=(0, 1), layout=layout) if layout else None)


def _describe(
    name: str, arrays: Sequence[np.ndarray], declared: Meaning, find_range: Callable[[np.dtype, Range], Range | None]
) -> TensorSpec:
    first = arrays[0]
    spec = TensorSpec(name, list(first.shape), first.dtype.name)
    if isinstance(declared, str):
        return replace(spec, kind=declared)
    layout, span = _layout(first.shape), None
    if first.size and first.dtype.kind in "fiu":
        extremes = min(float(x.min()) for x in arrays), max(float(x.max()) for x in arrays)
        span = find_range(first.dtype, extremes)
        if declared is not None:
            usual = (0, 1) if first.dtype.kind == "f" else _output_range(np.dtype(np.float32), extremes)
            span = declared.range or span or usual
        elif first.dtype == np.uint8 and layout and first.shape[layout.index("C") - 4] == 1:
            span = span if extremes[1] >= MAX_LABELS else None
    if declared is not None:
        picture = replace(declared, range=span, layout=declared.layout or layout or "NCHW")
        if span is None or not picture.fits(first.shape):
            raise BurstportError(
                f"{name} is {first.dtype} of shape {first.shape}, which is no {picture.layout} picture"
                + " with those channels, mean and std" * bool(picture.channels or picture.is_normalized)
                + ". Correct the signature."
            )
        return replace(spec, kind="linear" if picture.linear else "display", picture=picture)
    if layout and span:
        return replace(spec, kind="display", picture=Picture(range=span, layout=layout), assumed=True)
    return replace(spec, kind="index" if first.dtype.kind in "biu" else "tensor", assumed=True)


def _layout(shape: tuple[int, ...]) -> Layout | None:
    if len(shape) >= 3 and shape[-3] in CHANNEL_COUNTS and min(shape[-2:]) >= MIN_SIDE:
        return "NCHW"
    if len(shape) >= 3 and shape[-1] in CHANNEL_COUNTS and min(shape[-3:-1]) >= MIN_SIDE:
        return "NHWC"
    return None


def _input_range(dtype: np.dtype, extremes: Range) -> Range | None:
    low, high = extremes
    if dtype.kind != "f":
        return (0, 255) if dtype == np.uint8 else None
    if low >= -1 and high <= 1:
        return (0, 1) if low >= 0 else (-1, 1)
    return (0, 255) if low >= 0 and MAX_UNIT_VALUE < high <= 255 else None


def _output_range(dtype: np.dtype, extremes: Range) -> Range | None:
    low, high = extremes
    if dtype.kind != "f":
        return (0, 255) if dtype == np.uint8 else None
    if low >= -OVERSHOOT * (1 if 0.1 < high < 1 else max(high, 0)):
        return (0, 1 if high <= MAX_UNIT_VALUE else 255 if high <= 2 * 255 else high)
    return (-1, 1) if low >= -1.5 and high <= 1.5 else (low, max(high, 0))
