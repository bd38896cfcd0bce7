"""Operators that a converter knows only by another name, or through a close relative."""

import math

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


@lowering("axis-from-front", aten.cumsum.default, when=lambda node: arguments(node)["dim"] < -1)
def axis_from_front(x: Tensor, axis: int, dtype: torch.dtype | None) -> Tensor:
    return x.cumsum(axis % x.dim(), dtype=dtype)


@lowering("float-slope", aten.elu.default, aten.leaky_relu.default)
def float_slope(x: Tensor, slope: float, *scales: float) -> Tensor:
    """coremltools takes no integer here, not even its own default. The next double is stated, and is the same float."""
    return (aten.elu if scales else aten.leaky_relu)(x, math.nextafter(slope, math.inf), *scales)


def _scatter_with_reduce(node: Node) -> Node:
    scatter = add_call(node.graph, aten.scatter.src, tuple(arguments(node).values()), node)
    scatter.target, scatter.kwargs = aten.scatter.reduce, {"reduce": "add"}
    return scatter


scatter_with_reduce = Lowering("scatter-with-reduce", (aten.scatter_add.default,), _scatter_with_reduce)
