"""Elementwise operators, in the forms that delegates take."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, add_constant, arguments, aten, dtype, is_constant, is_float, shape, value
from .indexing import BROADCASTING
from .rewriting import Lowering, lowering, trace_in

MAX_PLANAR_CHANNELS = 8
_ARITHMETIC: dict[Any, Any] = {
    overload: packet.Tensor
    for packet in (aten.add, aten.sub, aten.mul, aten.div)
    for overload in (packet.Tensor, packet.Scalar)
} | {op: op for op in (aten.minimum.default, aten.maximum.default)}


@lowering("softplus", aten.softplus.default, when=lambda node: arguments(node)["threshold"] >= 15)
def softplus(x: Tensor, beta: float, _: float) -> Tensor:
    """relu(x) + log(1 + e^−|x|), which cannot overflow.

    The logarithm is the series of 2·atanh(e / (2 + e)), since rounding 1 + e would lose a scan's small steps.
    """
    x = x * beta
    small = torch.exp(-x.abs())
    ratio = small / (small + 2)
    square = ratio * ratio
    series = ((square * 0.336041 + 0.396864) * square + 0.666721) * square + 2  # fitted to 5e-7 on [0, 1/3]
    return (F.relu(x) + ratio * series) / beta


def _power(node: Node) -> Any:
    forms = {0.5: torch.sqrt, -0.5: torch.rsqrt, 1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x}
    form = forms.get(node.args[1])  # type: ignore[arg-type]
    return trace_in(node, form, node.args[:1]) if form and is_float(node.args[0]) else None


power = Lowering("power", (aten.pow.Tensor_Scalar,), _power)


@lowering("reciprocal", aten.reciprocal.default, when=lambda node: is_float(node.args[0]))
def reciprocal(x: Tensor) -> Tensor:
    return x.new_ones(()) / x


def _planar_broadcast(node: Node) -> Any:
    """Broadcast one channel against a few at rank 3. At rank 4, XNNPACK would use NHWC and a very short inner loop."""
    shapes = [shape(x) for x in node.all_input_nodes]
    if len(shapes) != 2 or node.kwargs or any(len(s) != 4 or s[2:] != shape(node)[2:] for s in shapes):
        return None
    if not min(s[1] for s in shapes) == 1 < shape(node)[1] <= MAX_PLANAR_CHANNELS:
        return None
    operator: Any = node.target
    return trace_in(node, lambda a, b: operator(a.flatten(2), b.flatten(2)).reshape(shape(node)), node.args)


planar_broadcast = Lowering("planar-broadcast", BROADCASTING, _planar_broadcast)


def _operands(node: Node) -> Node | None:
    """Turn both operands into tensors of the result's rank and dtype, and give the node its own copy of a constant.

    A Python number leaves a cast outside the delegate. XNNPACK keeps a tensor channels-last only beside operands
    of rank 4, and stores each constant in one layout.
    """
    if not is_float(node) or any(not is_constant(x) and dtype(x) != dtype(node) for x in node.all_input_nodes):
        return None
    rank, alpha = len(shape(node)), arguments(node).get("alpha", 1)

    def operand(x: Any) -> Node:
        if isinstance(x, Node) and not is_constant(x):
            sizes = [*[1] * (rank - len(shape(x))), *shape(x)]
            return x if len(shape(x)) == rank else add_call(node.graph, aten.reshape.default, (x, sizes), node)
        tensor = torch.as_tensor(value(x) if isinstance(x, Node) else x, dtype=dtype(node)).clone()
        tensor = tensor.reshape([1] * (rank - tensor.dim()) + list(tensor.shape))
        return add_constant(node.graph, tensor, learned=isinstance(x, Node) and x.meta["learned"])

    left, right = node.args[:2]
    if alpha != 1:
        right = add_call(node.graph, aten.mul.Tensor, (operand(right), operand(alpha)), node)
    node.target, node.args, node.kwargs = _ARITHMETIC[node.target], (operand(left), operand(right)), {}
    return None


operands = Lowering("operands", tuple(_ARITHMETIC), _operands)
