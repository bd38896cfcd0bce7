"""How far a recurrent network's artifact drifts from PyTorch when each is fed its own state."""

from collections.abc import Callable, Iterator

import numpy as np

from burstport.bundle import Bundle
from burstport.vectors import Case

from ..results import Check, Gate
from .gates import judge
from .reference import load_reference

STEPS = 30


def run_steps(
    bundle: Bundle, entry_point: str, case: Case, run: Callable[[list[np.ndarray]], list[np.ndarray]], gate: Gate
) -> Iterator[list[Check]]:
    """Yield the checks of each step. The state starts as the example's, and the pictures of `case` pan by a pixel."""
    entry = bundle.entry(entry_point)
    reference = load_reference(bundle.path(entry.reference))
    # For each input that is state, the position of the output that supplies it.
    supplies = {entry.feedback[spec.name]: at for at, spec in enumerate(entry.outputs) if spec.name in entry.feedback}
    example = bundle.golden(entry_point, next(iter(entry.golden))).inputs

    def inputs(step: int, earlier: list[np.ndarray]) -> list[np.ndarray]:
        arrays = []
        for spec, first, array in zip(entry.inputs, example, case.inputs, strict=True):
            if spec.name in supplies:
                array = earlier[supplies[spec.name]].astype(spec.dtype) if earlier else first
            elif picture := spec.as_picture():
                array = np.roll(array, step, -2 if picture.layout == "NHWC" else -1)
            arrays.append(array)
        return arrays

    expected, actual = list[np.ndarray](), list[np.ndarray]()
    for step in range(STEPS):
        expected, actual = reference(*inputs(step, expected)), run(inputs(step, actual))
        checks = judge(entry_point, entry.outputs, Case(f"step {step + 1}", [], expected), actual, gate)
        yield checks
        if any(check.problems and not check.figures for check in checks):  # NaN, or a shape that cannot be fed back
            return
