"""The part of a graph that computes in int8: its layers, and the ReLU, add, mul and cat nodes between them."""

from collections.abc import Collection
from dataclasses import dataclass

from torch.fx import GraphModule, Node

from ..graph import aten, calls, is_constant, is_float, shape
from ..tags import why_protected
from .capabilities import QuantCapabilities
from .layers import source_of

RELU, ADD, MUL, CAT = aten.relu.default, aten.add.Tensor, aten.mul.Tensor, aten.cat.default


@dataclass(frozen=True)
class Int8Region:
    layers: list[Node]
    reads: dict[Node, list[Node]]  # for each of its nodes, the operands that arrive as int8
    writes: list[Node]  # the nodes whose results are int8
    shared: list[list[Node]]  # every int8 tensor, in groups that share one scale and zero point

    def result_of(self, node: Node) -> Node:
        """The node whose value gets quantized: `node` itself, or the ReLU that is fused into it."""
        return node if node in self.writes else next(iter(node.users))


def find_region(program: GraphModule, layers: Collection[Node], capabilities: QuantCapabilities) -> Int8Region:
    """Extend the int8 `layers` by the cheap operators between them, which cost less than a DQ and a Q would."""
    inside = _with_joining_nodes(program, layers, capabilities)
    ordered = [node for node in calls(program) if node in inside]
    fused = {node for node in ordered if _is_fused(node, inside)}
    reads = {
        node: [x for x in ([source_of(node)] if node in layers else node.all_input_nodes) if x not in fused]
        for node in ordered
    }
    writes = [node for node in ordered if node not in fused]

    groups = {x: [x] for x in (*writes, *(x for operands in reads.values() for x in operands))}
    for node in ordered:
        if node.target is RELU or (node.target is CAT and capabilities.concat_shares_qparams):
            merged = list(dict.fromkeys(x for member in (node, *reads[node]) for x in groups[member]))
            groups.update(dict.fromkeys(merged, merged))
    shared = list({id(group): group for group in groups.values()}.values())
    return Int8Region([node for node in ordered if node in layers], reads, writes, shared)


def _with_joining_nodes(program: GraphModule, layers: Collection[Node], capabilities: QuantCapabilities) -> set[Node]:
    """Return `layers`, the operators on a path from one to another, and each ReLU that a layer can fuse."""
    fed = set(layers)
    for node in calls(program):
        if _can_join(node, capabilities) and any(source in fed for source in node.all_input_nodes):
            fed.add(node)
    inside = set(layers)
    for node in reversed(calls(program)):
        is_free = node.target is RELU and node.args[0] in layers and len(node.all_input_nodes[0].users) == 1
        if node in fed and (is_free or any(user in inside for user in node.users)):
            inside.add(node)
    return inside


def _can_join(node: Node, capabilities: QuantCapabilities) -> bool:
    if node.target not in (RELU, ADD, MUL, CAT) or why_protected(node) or node.kwargs:
        return False
    operands = node.all_input_nodes
    if node.target is MUL and all(shape(x) == shape(node) for x in operands):
        return False  # a gate on whole channels is safe, but a product of two features has too long a tail
    plain = all(is_float(x) and not is_constant(x) and len(shape(x)) == len(shape(node)) for x in operands)
    return plain and (node.target is RELU or 2 <= len(operands) <= capabilities.max_concat_inputs)


def _is_fused(node: Node, inside: set[Node]) -> bool:
    """Whether the node is a layer or sum that applies its ReLU itself, so that no Q/DQ goes between the two."""
    users = list(node.users)
    return node.target not in (RELU, MUL, CAT) and len(users) == 1 and users[0].target is RELU and users[0] in inside
