"""The golden cases of a bundle: its inputs, and what PyTorch makes of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from burstport.bundle import TRACED, TensorSpec
from burstport.models import EntryPoint
from burstport.scenes import Scene
from burstport.vectors import Case, Rounding, round_input, write_case

from ..runtime.parity.gates import is_eight_bit, may_be_numbers
from ..runtime.parity.ties import index_tolerances
from ..runtime.results import Gate
from .eager import run

SCENES = {
    TRACED: Scene(seed=0),
    "other": Scene(seed=101),
    "dark": Scene(seed=102, stops_under=4),
    "gradient": Scene(seed=103, kind="gradient"),
}
# How far the noise of a packed picture lies below the gate. fp32's is the least, since its pictures cost the most
# bytes: there it takes half a decibel from an artifact at the gate, and only where PyTorch is not installed.
MIN_ROUNDING_MARGIN_DB, MIN_ROUNDING_PSNR = 10, 80
# What a network may raise on an input that it was not made for, such as an index out of range.
REJECTIONS = (RuntimeError, ValueError, LookupError, ArithmeticError, AssertionError)


def golden_cases(entry: EntryPoint, *, exact_example: bool = False) -> list[Case]:
    """Return the traced case, and then each other scene that differs from those before it and that the network takes.

    Large inputs are rounded so that they pack well. `exact_example` exempts the traced ones, which are the user's.
    """
    cases: list[Case] = []
    for name, scene in SCENES.items():
        inputs = [x.contiguous().numpy() for x in entry.make_inputs(scene)]
        if name != TRACED or not exact_example:
            inputs = list(map(round_input, inputs))
        if any(all(map(np.array_equal, inputs, earlier.inputs, strict=True)) for earlier in cases):
            continue
        try:
            outputs = run(entry.module, [torch.from_numpy(x) for x in inputs])
        except REJECTIONS:
            if name == TRACED:
                raise
            continue
        if name == TRACED or all(np.isfinite(output).all() for output in outputs):
            cases.append(Case(name, inputs, outputs))
    return cases


def write_golden(
    folder: Path, entry_point: str, cases: Sequence[Case], outputs: list[TensorSpec], reference: Path, gate: Gate
) -> dict[str, str]:
    """Save the cases in a bundle's `folder`, and return each one's relative path."""
    paths = {case.name: f"golden/{entry_point}-{case.name}.npz" for case in cases}
    # Rounding to n levels leaves noise of 1 / (n √12) of the peak.
    levels = math.ceil(10 ** (max(gate.psnr + MIN_ROUNDING_MARGIN_DB, MIN_ROUNDING_PSNR) / 20) / math.sqrt(12))
    (folder / "golden").mkdir(exist_ok=True)
    for case in cases:
        roundings = [_rounding(spec, array, levels) for spec, array in zip(outputs, case.outputs, strict=True)]
        tolerances = index_tolerances(reference, case.inputs, outputs, gate.relative_error)
        write_case(replace(case, tolerances=tolerances), folder / paths[case.name], roundings)
    return paths


def _rounding(spec: TensorSpec, array: np.ndarray, levels: int) -> Rounding | None:
    """Only what is judged by PSNR alone is rounded."""
    picture = spec.as_picture()
    if picture is None or picture.is_normalized or may_be_numbers(spec) or is_eight_bit(picture.to_planes(array)):
        return None
    return Rounding(levels, picture.black_and_white[0], square_root=picture.linear)
