"""Small matrix products, one for each pixel, as arithmetic on whole planes."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten, shape
from .folding import MAX_AXIS, sides
from .rewriting import Lowering, lowering, trace_in

MIN_BATCH_RATIO = 64  # of the batch to a matrix's longest side. Past it, a matrix unit would be nearly empty


def _is_many_small(node: Node) -> bool:
    left, right = node.args
    return shape(left)[0] >= MIN_BATCH_RATIO * max(*shape(left)[1:], shape(right)[2])


@lowering("planar-product", aten.bmm.default, when=_is_many_small)
def planar_product(left: Tensor, right: Tensor) -> Tensor:
    count, rows, inner = left.shape
    factors = left.permute(2, 1, 0).reshape(inner, rows, *sides(count)).split(1, 1)
    columns = right.permute(1, 2, 0).reshape(inner, -1, *sides(count))
    planes = torch.cat([(factor * columns).sum(0, keepdim=True) for factor in factors], 1)
    return planes.reshape(rows, -1, count).permute(2, 0, 1)


def _long_linear(node: Node) -> Any:
    x, weight, bias = arguments(node).values()
    if max(shape(x)[:-1], default=1) <= MAX_AXIS:
        return None
    moved = x.args[0] if x.target is aten.reshape.default else x
    if moved.target is not aten.permute.default or shape(moved)[-1] % shape(x)[-1]:
        rows = add_call(node.graph, aten.reshape.default, (x, [*sides(math.prod(shape(x)[:-1])), shape(x)[-1]]), node)
        rows = add_call(node.graph, aten.linear.default, (rows, weight, bias), node)
        return add_call(node.graph, aten.reshape.default, (rows, list(shape(node))), node)
    source, order = moved.args
    before, after = shape(source)[: order[-1]], shape(source)[order[-1] + 1 :]

    def before_the_move(source: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        planes = source.reshape(-1, weight.shape[1], *sides(math.prod(after)))
        planes = F.conv2d(planes, weight[..., None, None], bias)
        return planes.reshape(*before, -1, *after).permute(order).reshape(shape(node))

    return trace_in(node, before_the_move, (source, weight, bias))


long_linear = Lowering("long-linear", (aten.linear.default,), _long_linear)


@lowering("pointwise-linear", aten.linear.default)
def pointwise_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    planes = F.conv2d(rows.T.reshape(1, -1, *sides(len(rows))), weight[..., None, None], bias)
    return planes.reshape(len(weight), -1).T.reshape(*x.shape[:-1], -1)
