"""Recognizing which of a user's tensors are pictures, and in what range and layout, unless a signature says."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.signature import Layout, Meaning, Picture

CHANNEL_COUNTS = (1, 3, 4)
MIN_SIDE = 8
OVERSHOOT = 0.25  # how far below black a network's picture may ring, as a share of white
MAX_UNIT_VALUE = 8  # a picture with a higher value is not in 0…1, even with highlights
MAX_LABELS = 32  # a grey uint8 picture whose values all stay below this is a map of classes

Range = tuple[float, float]


def describe_inputs(examples: Sequence[np.ndarray], declared: Sequence[Meaning]) -> list[TensorSpec]:
    """An input is a picture only if its example lies in a usual range, since scenes will be drawn in that range."""
    meanings = _one_each(declared, len(examples), "input")
    return [_describe(f"input_{at}", [x], meanings[at], _input_range) for at, x in enumerate(examples)]


def describe_outputs(cases: Sequence[Sequence[np.ndarray]], declared: Sequence[Meaning]) -> list[TensorSpec]:
    """`cases` holds the outputs of each golden case. Any float output with a picture's shape counts as one."""
    meanings = _one_each(declared, len(cases[0]), "output")
    specs = [_describe(f"output_{at}", x, meanings[at], _output_range) for at, x in enumerate(zip(*cases, strict=True))]
    for spec in specs:
        if spec.kind == "index" and np.dtype(spec.dtype).kind == "f":
            raise BurstportError(f'{spec.name} is {spec.dtype}, so it cannot be declared "index". Declare it "tensor".')
    return specs


def _one_each(declared: Sequence[Meaning], count: int, side: str) -> Sequence[Meaning]:
    if declared and len(declared) != count:
        raise BurstportError(
            f"The signature lists {len(declared)} {side}s, and the network has {count}. "
            "List each in order, with None for one that export should infer."
        )
    return declared or [None] * count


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
            span = declared.range or span or _output_range(np.dtype(np.float32), extremes)
        elif first.dtype == np.uint8 and layout and first.shape[layout.index("C") - 4] == 1:
            span = span if extremes[1] >= MAX_LABELS else None
    if declared is not None:
        picture = replace(declared, range=span, layout=declared.layout or layout or "NCHW")
        if span is None or not picture.fits(first.shape):
            raise BurstportError(
                f"{name} is {first.dtype} of shape {first.shape}, which is no {picture.layout} picture. "
                "Correct the signature."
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
