"""Making sure that what cannot be exported is reported, and never becomes a wrong bundle."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch.fx import GraphModule

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError, describe_error
from burstport.vectors import Case

from ..runtime.engine import thread_count
from ..runtime.runners import find_runner, target_runtime
from .eager import run
from .graph import OperatorRefused, calls, describe_origin, operator_name
from .targets.target import ConversionJob

GROSS_ERROR = 0.05  # relative; anything finer is for `verify` to judge
GROSS_ROUNDED_ERROR = 0.5


@contextmanager
def explained(program: GraphModule, target: str, *, by_node_name: bool = False) -> Iterator[None]:
    """Turn a converter's failure into the module and source line of the operator that it names.

    `by_node_name` is for a converter that is given this very graph, and quotes its nodes.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | MemoryError | OperatorRefused) or (
            isinstance(error, BurstportError) and not error.__cause__
        ):
            raise
        cause = error
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        summary = describe_error(cause)
        words = set(re.findall(r"\w+", summary))
        names = {node: node.name if by_node_name else operator_name(node).split(".")[0] for node in calls(program)}
        node = next((node for node, name in names.items() if name in words), None)
        if node is None and by_node_name:
            raise
        if node is None:
            raise BurstportError(
                f"Cannot export for {target}: {summary}. Export the network's parts one by one to find the cause, "
                "or try another target."
            ) from error
        raise OperatorRefused(
            f"Cannot export: {target} cannot take {operator_name(node)} in {describe_origin(node.meta['custom'])}: "
            f"{summary}. Write that step with other operators, move it out of the network, or try another target."
        ) from error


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
