"""Finding the learned layers of a graph, and reading their arguments."""

import math
from typing import Any

from torch.fx import GraphModule, Node

from ..cost import multiply_adds
from ..graph import DEFORM_CONV, arguments, aten, calls, is_constant, shape

WEIGHTED = (aten.convolution.default, aten.linear.default, DEFORM_CONV)


def learned_layers(program: GraphModule) -> list[Node]:
    """The convolutions and linear layers whose weights are trained parameters."""
    return [node for node in calls(program, *WEIGHTED) if is_learned(node.args[1]) and _has_fixed_bias(node)]


def is_learned(node: Any) -> bool:
    return is_constant(node) and node.meta["learned"]


def _has_fixed_bias(layer: Node) -> bool:
    return layer.target is DEFORM_CONV or bias_of(layer) is None or is_constant(bias_of(layer))


def source_of(layer: Node) -> Any:
    return layer.args[0]


def weight_of(layer: Node) -> Any:
    return layer.args[1]


def bias_of(layer: Node) -> Any:
    return layer.args[2] if layer.target is not DEFORM_CONV and len(layer.args) > 2 else None


def is_transposed(layer: Node) -> bool:
    return layer.target is aten.convolution.default and bool(layer.args[6])


def is_plain_convolution(layer: Node) -> bool:
    """Whether the layer is a 2-D convolution that is not transposed and has one group."""
    is_flat = layer.target is aten.convolution.default and len(shape(layer)) == 4
    return is_flat and not is_transposed(layer) and arguments(layer)["groups"] == 1


def mixes_learned(node: Node) -> bool:
    """Whether the node is a convolution or matrix product of any kind with trained weights as an operand."""
    return multiply_adds(node) > 0 and any(map(is_learned, node.all_input_nodes))


def numel(node: Node) -> int:
    return math.prod(shape(node))


def is_dequantize(node: Node) -> bool:
    return str(node.target).startswith("quantized_decomposed.dequantize")


def is_quantize_or_dequantize(node: Node) -> bool:
    return str(node.target).startswith("quantized_decomposed.")
