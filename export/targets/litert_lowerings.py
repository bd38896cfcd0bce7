"""What LiteRT's converter gets wrong, or its GPU delegate does not take, in forms that both handle."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..graph import add_call, arguments, aten, blank, is_constant, outputs, shape, value
from ..lowerings import folding, layouts, lower
from ..lowerings.folding import RANK
from ..lowerings.rewriting import lowering

MOVES = (folding.separate_moves, layouts.fuse_layouts(max_rank=RANK), folding.reshape_once)


def _has_constant_left(node: Node) -> dict[str, float | None] | None:
    if not is_constant(node.args[0]):
        return None
    left = value(node.args[0])
    is_sum = left.shape[1] == 1 and left.min() == left.max()
    return {"factor": left.max().item() if is_sum else None}


@lowering("constant-right", aten.bmm.default, when=_has_constant_left)
def constant_right(left: Tensor, right: Tensor, *, factor: float | None) -> Tensor:
    """The GPU delegate takes a constant only as the second operand."""
    return (right.mT @ left.mT).mT if factor is None else right.sum(1, keepdim=True) * factor


def _has_output_padding(node: Node) -> bool:
    return arguments(node)["transposed"] and any(arguments(node)["output_padding"])


@lowering("cropped-transposed", aten.convolution.default, when=_has_output_padding)
def cropped_transposed(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """The converter fills a transposed convolution's output padding with zeros, where PyTorch computes it."""
    stride, padding, dilation, _, extra, groups = settings
    zeros = [0] * len(stride)
    whole = torch.convolution(x, weight, bias, stride, zeros, dilation, True, zeros, groups)
    for axis, (pad, more) in enumerate(zip(padding, extra, strict=True), 2):
        whole = whole.narrow(axis, pad, whole.shape[axis] - 2 * pad + more)
    return whole


def fold_interface(program: GraphModule) -> None:
    """Merge the leading axes of inputs and outputs, down to the four that the GPU delegate takes. Mutates `program`."""

    def folded(node: Node) -> list[int]:
        return [math.prod(shape(node)[: 1 - RANK]), *shape(node)[1 - RANK :]]

    graph = program.graph
    inputs = graph.find_nodes(op="placeholder")
    for node in (node for node in inputs if len(shape(node)) > RANK):
        sizes, users = list(shape(node)), list(node.users)
        node.meta["val"] = blank(node).reshape(folded(node))
        with graph.inserting_after(inputs[-1]):
            unfolded = add_call(graph, aten.reshape.default, (node, sizes), users[0] if users else node)
        for user in users:
            user.replace_input_with(node, unfolded)
    with graph.inserting_before(graph.output_node()):
        results = [
            add_call(graph, aten.reshape.default, (x, folded(x)), x) if len(shape(x)) > RANK else x
            for x in outputs(program)
        ]
    graph.output_node().args = (results,)
    for node in graph.nodes:
        node.meta.pop("lowered_by", None)
    lower(program, MOVES)
