"""The part of a graph that computes in int8: its layers, and the cheap operators that join them."""

from collections.abc import Collection
from dataclasses import dataclass

from torch.fx import GraphModule, Node

from ..graph import aten, calls, is_constant, is_float, shape
from .capabilities import QuantCapabilities
from .layers import source_of, why_exact

RELU, ADD, MUL, CAT = aten.relu.default, aten.add.Tensor, aten.mul.Tensor, aten.cat.default
MAX_PARTS = 5  # of one concatenation in XNNPACK


@dataclass(frozen=True)
class Region:
    layers: list[Node]
    reads: dict[Node, list[Node]]  # for each of its nodes, the operands that arrive as int8
    writes: list[Node]  # the nodes whose results are int8
    shared: list[list[Node]]  # every int8 tensor, in groups that have one range

    def result_of(self, node: Node) -> Node:
        """The node itself, or the ReLU that is fused into it."""
        return node if node in self.writes else next(iter(node.users))


def find_region(program: GraphModule, layers: Collection[Node], arithmetic: QuantCapabilities) -> Region:
    """Converting to float and back costs as much as these operators do, so int8 flows through them."""
    inside = {*layers, *(_joints(program, layers) if arithmetic.between_layers else ())}
    ordered = [node for node in calls(program) if node in inside]
    fused = {node for node in ordered if _is_fused(node, inside)}
    reads = {
        node: [x for x in ([source_of(node)] if node in layers else node.all_input_nodes) if x not in fused]
        for node in ordered
    }
    writes = [node for node in ordered if node not in fused] if arithmetic.between_layers else []

    groups = {x: [x] for x in (*writes, *(x for operands in reads.values() for x in operands))}
    for node in ordered:
        if node.target is RELU or (node.target is CAT and arithmetic.concat_shares_range):
            merged = list(dict.fromkeys(x for member in (node, *reads[node]) for x in groups[member]))
            groups.update(dict.fromkeys(merged, merged))
    shared = list({id(group): group for group in groups.values()}.values())
    return Region([node for node in ordered if node in layers], reads, writes, shared)


def _joints(program: GraphModule, layers: Collection[Node]) -> set[Node]:
    """The operators on a path from one int8 layer to another, and the ReLU that a layer applies for free."""
    fed = set(layers)
    for node in calls(program):
        if _can_join(node) and any(source in fed for source in node.all_input_nodes):
            fed.add(node)
    joints = set(layers)
    for node in reversed(calls(program)):
        is_free = node.target is RELU and node.args[0] in layers and len(node.all_input_nodes[0].users) == 1
        if node in fed and (is_free or any(user in joints for user in node.users)):
            joints.add(node)
    return joints


def _can_join(node: Node) -> bool:
    if node.target not in (RELU, ADD, MUL, CAT) or why_exact(node) or node.kwargs:
        return False
    operands = node.all_input_nodes
    if node.target is MUL and all(shape(x) == shape(node) for x in operands):
        return False  # a gate on whole channels is safe, but a product of two features has too long a tail
    plain = all(is_float(x) and not is_constant(x) and len(shape(x)) == len(shape(node)) for x in operands)
    return plain and (node.target is RELU or 2 <= len(operands) <= MAX_PARTS)


def _is_fused(node: Node, inside: set[Node]) -> bool:
    """A layer or sum clamps its own result, so nothing is rounded before its ReLU."""
    users = list(node.users)
    return node.target not in (RELU, MUL, CAT) and len(users) == 1 and users[0].target is RELU and users[0] in inside
