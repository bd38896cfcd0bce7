"""Operators that a converter knows only by another name, or through a close relative."""

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import add_call, arguments, aten
from .rewriting import Lowering, by_formula, lowering


@lowering("argmin", aten.argmin.default)
def argmin(x: Tensor, axis: int | None, keep: bool) -> Tensor:
    return (-x if x.dtype.is_signed else -x.int()).argmax(axis, keep)


isnan = by_formula("isnan", {aten.isnan.default: lambda x: torch.logical_not(x == x)})


@lowering("tensor-remainder", aten.remainder.Scalar)
def tensor_remainder(x: Tensor, divisor: float) -> Tensor:
    return x % x.new_full((), divisor)


def _scatter_with_reduce(node: Node) -> Node:
    scatter = add_call(node.graph, aten.scatter.src, tuple(arguments(node).values()), node)
    scatter.target, scatter.kwargs = aten.scatter.reduce, {"reduce": "add"}
    return scatter


scatter_with_reduce = Lowering("scatter-with-reduce", (aten.scatter_add.default,), _scatter_with_reduce)
