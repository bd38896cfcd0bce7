"""Sorting, order statistics and running reductions, from top-k and elementwise operators."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import arguments, aten, only_first_result_used, shape
from .rewriting import Lowering, by_formula, lowering, only, trace_in
from .windows import resized

MAX_INT32_SORT = 46_340  # the square of a longer axis does not fit Core ML's integers
MAX_COMPARISONS = 2**26  # of every value with every boundary


def _sort(node: Node) -> list[Node]:
    """Top-k leaves ties in any order, and PyTorch keeps theirs. A second top-k sorts each run of ties by index."""
    given = arguments(node)

    def by_top_k(x: Tensor) -> list[Tensor]:
        axis, size = given["dim"], x.shape[given["dim"]] if x.dim() else 1
        if size == 1:
            return [x, torch.zeros(x.shape, dtype=torch.long)]
        values, indices = (x.int() if x.dtype == torch.bool else x).topk(size, axis, given["descending"])
        differs = (values.narrow(axis, 1, size - 1) != values.narrow(axis, 0, size - 1)).long()
        runs = torch.cat([differs.new_zeros(resized(x.shape, axis, 1)), differs], axis).cumsum(axis) * size
        return [values.to(x.dtype), (runs + indices).topk(size, axis, largest=False).values - runs]

    return trace_in(node, by_top_k, node.args[:1])


sort = Lowering("sort", (aten.sort.default, aten.sort.stable), _sort)
short_sort = only(sort, lambda node: (shape(node.args[0]) or [1])[arguments(node)["dim"]] <= MAX_INT32_SORT)


def _kth_value(x: Tensor, k: int, axis: int, keep: bool) -> list[Tensor]:
    parts = (part.narrow(axis, k - 1, 1) for part in x.topk(k, axis, largest=False))
    return [part if keep else part.squeeze(axis) for part in parts]


def _flat_position(pick: Any) -> Callable[..., Tensor]:
    return lambda x, _, keep: pick(x.flatten(), 0).reshape([1] * x.dim() * keep)


order_statistics = by_formula(
    "order-statistics",
    {
        aten.kthvalue.default: _kth_value,
        aten.median.dim: lambda x, axis, keep: _kth_value(x, (x.shape[axis] + 1) // 2, axis, keep),
        aten.median.default: lambda x: _kth_value(x.flatten(), (x.numel() + 1) // 2, 0, False)[0],
        aten.max.default: lambda x: x.flatten().amax(0),
        aten.min.default: lambda x: x.flatten().amin(0),
        aten.var_mean.correction: lambda x, axes, correction, keep: [
            x.var(axes, correction=correction, keepdim=keep),
            x.mean(axes or list(range(x.dim())), keep),
        ],
    },
)
# Core ML's converter takes a missing axis for the last one.
flat_position = only(
    by_formula("flat-position", {op: _flat_position(op) for op in (aten.argmax.default, aten.argmin.default)}),
    lambda node: arguments(node)["dim"] is None,
)


def _running(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A running reduction, in steps whose reach doubles."""
    size, reach = x.shape[axis], 1
    while reach < size:
        later = combine(x.narrow(axis, reach, size - reach), x.narrow(axis, 0, size - reach))
        x, reach = torch.cat([x.narrow(axis, 0, reach), later], axis), 2 * reach
    return x


def _product(x: Tensor, axis: int, keep: bool, dtype: torch.dtype | None) -> Tensor:
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.long))
    while (size := x.shape[axis]) > 1:
        left, right, odd = x.split([size // 2, size // 2, size % 2], axis)
        x = torch.cat([left * right, odd], axis)
    return x if keep else x.squeeze(axis)


products = by_formula(
    "products",
    {aten.prod.dim_int: _product, aten.prod.default: lambda x, dtype: _product(x.flatten(), 0, False, dtype)},
)
running_reductions = only(
    by_formula(
        "running-reductions",
        {
            aten.cumprod.default: lambda x, axis, dtype: _running(
                x.to(dtype or (x.dtype if x.is_floating_point() else torch.long)), axis, torch.mul
            ),
            aten.logcumsumexp.default: lambda x, axis: _running(x, axis, torch.logaddexp),
            aten.cummax.default: lambda x, axis: [_running(x, axis, torch.maximum)],
            aten.cummin.default: lambda x, axis: [_running(x, axis, torch.minimum)],
        },
    ),
    lambda node: isinstance(node.meta["val"], Tensor) or only_first_result_used(node),
)


def _is_small_search(node: Node) -> dict[str, Any] | None:
    given = arguments(node)
    boundaries = given.get("boundaries") or given["sorted_sequence"]
    if given.get("sorter") or math.prod(shape(node)) * shape(boundaries)[-1] > MAX_COMPARISONS:
        return None
    return {"swapped": "boundaries" in given, "right": given["right"] or given.get("side") == "right"}


@lowering("search", aten.searchsorted.Tensor, aten.bucketize.Tensor, when=_is_small_search)
def search(boundaries: Tensor, x: Tensor, as_int32: bool, *_: Any, swapped: bool, right: bool) -> Tensor:
    """Count the boundaries below each value."""
    boundaries, x = (x, boundaries) if swapped else (boundaries, x)
    edges = boundaries.reshape(-1, 1, boundaries.shape[-1])
    values = x.reshape(len(edges), -1, 1)
    count = (edges <= values if right else edges < values).float().sum(-1).reshape(x.shape)
    return count.int() if as_int32 else count.long()


@lowering("distances", aten._cdist_forward.default)
def distances(left: Tensor, right: Tensor, power: float, _: int | None) -> Tensor:
    return torch.linalg.vector_norm(left.unsqueeze(-2) - right.unsqueeze(-3), power, -1)
