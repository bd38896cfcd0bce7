"""Q/DQ nodes and palettes, written as the compression operators that Core AI's converter takes."""

from typing import Any

import coreai_torch._compression.custom_layers  # noqa: F401 - registers the operators
import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ...graph import add_call, add_constant, arguments, calls, shape, tidy, value
from ...quantization.layers import WEIGHTED, is_dequantize, is_learned, is_quantize_or_dequantize, weight_of
from ...tags import quantization_of

KMEANS_STEPS = 200


def replace_qdq(program: GraphModule) -> None:
    """Mutates `program`. Scales become float constants, so casts that are inserted later reach them."""
    for node in filter(is_quantize_or_dequantize, calls(program)):
        with program.graph.inserting_before(node):
            node.replace_all_uses_with(_affine(node))
    tidy(program)


def palettize(program: GraphModule, bits: int) -> None:
    """Replace the weights of each layer that is tagged for it by a palette and indices. Mutates `program`."""
    for layer in calls(program, *WEIGHTED):
        if quantization_of(layer) == "palettized" and is_learned(weight_of(layer)):
            with program.graph.inserting_before(layer):
                layer.update_arg(1, _palettized(layer, bits))
    tidy(program)


def _affine(node: Node) -> Node:
    given, operators = arguments(node), torch.ops.coreai
    source = given["input"]

    def add(operator: Any, *args: Any) -> Node:
        return add_call(node.graph, operator.default, (source, *args), node)

    if "scales" in given:  # weights, whose zero points are 0
        sizes = [-1 if axis == given["axis"] else 1 for axis in range(len(shape(node)))]
        scales = add_constant(node.graph, value(given["scales"]).float().reshape(sizes))
        return add(operators.constexpr_blockwise_shift_scale, scales)
    scale = add_constant(node.graph, torch.tensor(given["scale"]))
    zero_point = add_constant(node.graph, torch.tensor(given["zero_point"], dtype=given["dtype"]))
    if is_dequantize(node):
        return add(operators.dequantize, scale, zero_point)
    return add(operators.quantize, scale, given["dtype"], zero_point)


def _palettized(layer: Node, bits: int) -> Node:
    weight, graph = value(weight_of(layer)), layer.graph
    palette = kmeans_palette(weight, 2**bits)
    indices = torch.bucketize(weight.float(), _midpoints(palette.float())).to(torch.uint8)
    assert graph.owning_module is not None
    parts = []
    # The converter finds them by these names, to pack indices of fewer than 8 bits.
    for role, tensor in (("indices", indices), ("lut", palette.reshape(*[1] * weight.dim(), -1, 1))):
        parts.append(part := add_constant(graph, tensor))
        part.target = f"{part.target}_{role}"
        graph.owning_module.register_buffer(part.target, tensor)
    return add_call(graph, torch.ops.coreai.lut_to_dense.default, (*parts, 0), layer)


def kmeans_palette(weight: Tensor, size: int) -> Tensor:
    """Lloyd's algorithm. In one dimension each cluster is a run of the sorted values, so a step is one search."""
    values = weight.flatten().double().sort().values
    totals = torch.cat([values.new_zeros(1), values.cumsum(0)])
    # It starts from the spacing that is best for many levels: their density is the cube root of the values'.
    shares = torch.cat([values.new_zeros(1), values.diff().pow(2 / 3).cumsum(0)])
    palette = values[torch.searchsorted(shares, (torch.arange(size) + 0.5) / size * shares[-1])]
    for _ in range(KMEANS_STEPS):
        ends = torch.cat(
            [torch.tensor([0]), torch.searchsorted(values, _midpoints(palette)), torch.tensor([len(values)])]
        )
        palette = torch.where(ends.diff() > 0, totals[ends].diff() / ends.diff(), palette)
    return palette.to(weight.dtype)


def _midpoints(palette: Tensor) -> Tensor:
    return (palette[1:] + palette[:-1]) / 2
