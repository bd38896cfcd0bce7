"""Which elements of an integer output may differ from PyTorch's, because the scores behind them tie.

An integer output comes from decisions on floats: a ranking, a comparison or a rounding. The reference graph is run
again with the close decisions taken the other way, and whatever changes in the output is allowed to differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.torch_internals import operator_schema

from .reference import Alternative, Step, StoredGraph, read_graph

RANKINGS = {"argmax", "argmin", "argsort", "sort", "topk"}
POOLINGS = {"max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d"}
ROUNDINGS = {"ceil", "floor", "floor_divide", "round", "sign", "trunc"}
THRESHOLDS = {"_to_copy", "bucketize", "eq", "ge", "gt", "le", "lt", "ne"} | ROUNDINGS
MASKED_SCORE = -1e4  # at or below this, a score is a mask, and says nothing of the others' size
POOLING_TRIALS = 8

_Trial = tuple[Mapping[str, Alternative], bool]  # the steps to take another way, and whether they are rankings


def index_tolerances(
    reference: Path, inputs: Sequence[np.ndarray], specs: Sequence[TensorSpec], relative_error: float
) -> dict[int, np.ndarray]:
    """For each index output, by position: how far each element may be off if scores err by `relative_error`.

    It is 0 where nothing ties, and infinite where a ranking does, since any of the tied candidates may then win.
    """
    wanted = [at for at, spec in enumerate(specs) if spec.kind == "index"]
    if not wanted:
        return {}
    graph = read_graph(reference)
    expected = graph.run(inputs)
    tolerances = {at: np.zeros(expected[at].shape, np.float32) for at in wanted}
    for alternatives, is_ranking in _trials(graph, wanted, relative_error):
        with suppress(BurstportError):  # a position rounded the other way may lie outside its table
            outputs = graph.run(inputs, instead=alternatives)
            for at, tolerance in tolerances.items():
                change = np.abs(np.subtract(outputs[at], expected[at], dtype=np.float64))
                np.maximum(tolerance, np.where(change > 0, np.inf, 0) if is_ranking else change, out=tolerance)
    return tolerances


def _trials(graph: StoredGraph, outputs: list[int], error: float) -> Iterator[_Trial]:
    """Yield the steps to take another way in each run. Rankings go one at a time, since two swaps can cancel."""
    steps = graph.ancestors([graph.steps[-1].args[0][at]["node"] for at in outputs])
    after_rounding = any(_packet(step) in ROUNDINGS for step in steps)
    if thresholds := [step.name for step in steps if _packet(step) in THRESHOLDS]:
        for sign in (-1, 1):
            yield dict.fromkeys(thresholds, partial(_shifted, sign * error, after_rounding)), False
    for step in steps:
        if _packet(step) in RANKINGS or step.op in ("aten.max.dim", "aten.min.dim"):
            yield from (({step.name: partial(_reranked, _packet(step), x, error)}, True) for x in range(4))
        elif _packet(step) in POOLINGS:
            yield from (({step.name: partial(_jittered, seed, error)}, True) for seed in range(POOLING_TRIALS))


def _packet(step: Step) -> str:
    return step.op.split(".")[1] if "." in step.op else step.op


def _margin(scores: Any, error: float) -> Any:
    """How far each score may be off. A small one inherits the errors of the larger terms that it was summed from."""
    sizes = scores.double().abs().nan_to_num(0, 0, 0)
    unmasked = sizes[scores > MASKED_SCORE].numpy()
    return error * sizes.clamp(min=float(np.quantile(unmasked, 0.9)) if unmasked.size else 0.0)


def _shifted(error: float, after_rounding: bool, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    x, result = args[0], function(*args, **kwargs)
    is_cast = "dtype" in kwargs
    if not x.is_floating_point() or (is_cast and result.is_floating_point()):
        return result
    if is_cast and after_rounding and bool((x == x.round()).all()):  # the rounding has made the decision
        return result
    moved = x + _margin(x, error).to(x.dtype)
    if is_cast:  # past its range, a narrow integer would wrap around
        moved = moved.clamp(min(x.min(), 0), x.max())
    return function(moved, *args[1:], **kwargs)


def _jittered(seed: int, error: float, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    x = args[0]
    noise = np.random.default_rng(seed // 2).uniform(-1, 1, x.shape) * (-1) ** seed
    _, indices = function(x + (_margin(x, error) * x.new_tensor(noise)).to(x.dtype), *args[1:], **kwargs)
    return function(*args, **kwargs)[0], indices


def _reranked(packet: str, choice: int, error: float, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Give each place to one of the candidates that tie for it: the first, its own, the next or the last."""
    import torch

    result = function(*args, **kwargs)
    indices = result if packet.startswith("arg") else result[1]
    schema = operator_schema(function).arguments
    named = {x.name: x.default_value for x in schema} | dict(zip((x.name for x in schema), args, strict=False)) | kwargs
    scores, dim = (args[0].flatten(), 0) if named["dim"] is None or not args[0].ndim else (args[0], named["dim"])
    scores = scores.movedim(dim, -1)
    margin = _margin(scores, error if scores.is_floating_point() else 0)
    descending = packet.endswith("max") or named.get("largest") or named.get("descending")
    ranked, order = (scores.double() * (-1 if descending else 1)).contiguous().sort(stable=True)

    count = named.get("k", ranked.shape[-1] if packet.endswith("sort") else 1)
    best, margin = ranked[..., :count], margin.gather(-1, order[..., :count])
    first = torch.searchsorted(ranked, best - margin)
    last = torch.searchsorted(ranked, best + margin, right=True) - 1
    own = torch.arange(count).expand_as(first)
    places = (first, own, torch.minimum(own + 1, last), last)[choice].clamp(0, ranked.shape[-1] - 1)
    chosen = order.gather(-1, places).movedim(-1, dim).reshape(indices.shape)
    return chosen if packet.startswith("arg") else (result[0], chosen)
