"""Making sure that a wrong trace or conversion never becomes a bundle."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.fx import GraphModule

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.vectors import Case

from ..runtime.engine import thread_count
from ..runtime.runners import find_runner, target_runtime
from .eager import run
from .targets.target import ConversionJob

GROSS_ERROR = 0.05  # relative; anything finer is for `verify` to judge
GROSS_ROUNDED_ERROR = 0.5


def check_trace(program: GraphModule, specs: list[TensorSpec], case: Case) -> None:
    """Refuse a captured graph that does not compute what the module does on a case that it was not traced with."""
    if name := _wrong_output(specs, run(program, [torch.tensor(array) for array in case.inputs]), case.outputs):
        raise BurstportError(
            f"Cannot export: the traced graph does not compute {name} as PyTorch does. The network keeps state between "
            "calls, or writes its input into a parameter. Take that state as an input, and return its new value."
        )


def run_once(target: str, job: ConversionJob, case: Case, simulation: GraphModule | None = None) -> None:
    """Refuse an artifact that does not load or run here, or that is plainly not the network.

    In reduced precision that means far from both PyTorch and the `simulation` of its rounding.
    """
    if not target_runtime(target).checked_at_export:
        return
    results = find_runner(target)(job.path, thread_count(None))(case.inputs)
    name = _wrong_output(job.outputs, results, case.outputs, GROSS_ROUNDED_ERROR if simulation else GROSS_ERROR)
    if name and simulation:
        simulated = run(simulation, [torch.tensor(array) for array in case.inputs])
        name = _wrong_output(job.outputs, results, simulated, GROSS_ROUNDED_ERROR)
    if name:
        raise BurstportError(
            f"Cannot export: {target} does not compute {name} as PyTorch does, so no bundle was written. "
            "Try another target, or export the network's parts one by one to find the cause."
        )


def _wrong_output(
    specs: list[TensorSpec], results: Sequence[np.ndarray], wanted: Sequence[np.ndarray], limit: float = GROSS_ERROR
) -> str | None:
    for spec, actual, expected in zip(specs, results, wanted, strict=True):
        if actual.shape != expected.shape:
            return spec.name
        if (
            expected.dtype.kind == "f"
            and not _norm(np.subtract(actual, expected, dtype=float)) <= limit * _norm(expected) + 1e-6
        ):
            return spec.name
    return None


def _norm(array: np.ndarray) -> float:
    return float(np.linalg.norm(array.astype(float)))
