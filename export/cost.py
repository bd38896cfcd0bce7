"""Multiply-adds of a graph, counted before any lowering adds its own."""

import math

from torch.fx import GraphModule, Node

from .graph import DEFORM_CONV, SCAN, arguments, aten, calls, shape


def multiply_adds(node: Node) -> int:
    args: tuple = node.args
    if node.target in (aten.convolution.default, DEFORM_CONV):
        positions = shape(args[0] if arguments(node).get("transposed") else node)
        return math.prod(positions) * math.prod(shape(args[1])[1:])
    if node.target in (aten.linear.default, aten.mm.default, aten.bmm.default):
        return math.prod(shape(node)) * shape(args[0])[-1]
    if node.target is aten.addmm.default:
        return math.prod(shape(node)) * shape(args[1])[-1]
    if node.target is aten.scaled_dot_product_attention.default:
        return (math.prod(shape(args[0])) + math.prod(shape(node))) * shape(args[1])[-2]
    if node.target is SCAN:
        return 3 * math.prod(shape(args[0])) * shape(args[2])[1]
    return 0


def total_multiply_adds(program: GraphModule) -> int:
    return sum(map(multiply_adds, calls(program)))
