"""Constants that folding has made larger than the weights that they came from."""

import math

import torch
from torch.fx import Node

from ..graph import add_call, add_constant, aten, is_constant, is_float, shape, value
from .rewriting import Lowering

WORTH_SHRINKING = 4096  # values


def _repeat_when_run(node: Node) -> None:
    """Store a weight that was broadcast over a batch only once, and repeat it at run time by multiplying with ones."""
    for constant in node.all_input_nodes:
        if not (is_constant(constant) and is_float(constant) and math.prod(shape(constant)) > WORTH_SHRINKING):
            continue
        tensor, graph = value(constant), node.graph
        splits = (tensor.reshape(copies, -1) for copies in range(len(tensor), 3, -1) if len(tensor) % copies == 0)
        if (rows := next((rows for rows in splits if (rows == rows[:1]).all()), None)) is None:
            continue
        once = add_constant(graph, rows[:1].clone(), learned=constant.meta["learned"])
        ones = add_constant(graph, torch.ones_like(rows[:, :1]))
        product = add_call(graph, aten.mul.Tensor, (once, ones), node)
        repeated = add_call(graph, aten.reshape.default, (product, list(tensor.shape)), node)
        constant.replace_all_uses_with(repeated, lambda user: user >= node and user.target in _READERS)


_READERS = (aten.bmm.default, aten.mul.Tensor)
repeated_constant = Lowering("repeated-constant", _READERS, _repeat_when_run)
