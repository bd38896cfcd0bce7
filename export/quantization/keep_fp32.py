"""Finding the nodes that reduced precision would spoil, from the graph's structure alone."""

import math
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..cost import multiply_adds, total_multiply_adds
from ..graph import DEFORM_CONV, SCAN, arguments, aten, calls, is_constant, is_float, outputs, shape
from ..lowerings import made_by, sorting
from ..tags import tag
from .layers import WEIGHTED, is_learned, mixes_learned

# Reasons, as the manifest words them.
POSITIONS, INDICES, OVERFLOW = "sampling positions", "indices", "could overflow"
MAGNIFIED = "rounding that a norm magnifies"

MAX_FACTORS = 16  # a GPU that truncates takes about 0.07% from a product for each, always the same way

# Each sampling operator, and its argument that holds the positions.
_SAMPLERS: dict[Any, str] = {DEFORM_CONV: "offset", aten.grid_sampler_2d.default: "grid"}
_CHOICES = {aten.topk.default, aten.sort.default, aten.sort.stable, aten.max.dim, aten.min.dim}
_ROUNDINGS = {aten.floor.default, aten.ceil.default, aten.round.default, aten.trunc.default}
_ACCUMULATING = {
    aten.native_layer_norm.default, aten.native_group_norm.default, aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_no_training.default, aten.var.correction, aten.var_mean.correction,
    aten.linalg_vector_norm.default, aten.sum.dim_IntList, aten.cumsum.default, aten.mean.dim, aten.mean.default,
    aten.softplus.default,
}  # fmt: skip
_EXPANDING = {aten.exp.default, aten.pow.Tensor_Scalar}
_NORMALIZING = {aten.sqrt.default, aten.rsqrt.default, aten.reciprocal.default, aten.log.default, aten.div.Tensor}


def find_protected(program: GraphModule) -> dict[Node, str]:
    """The nodes that are never quantized, and stay in fp32 wherever casts are cheap, each with the reason."""
    nodes = calls(program)
    samplers, choices = calls(program, *_SAMPLERS), list(filter(_makes_choice, nodes))
    fixed = [node for node in calls(program, *WEIGHTED) if is_constant(node.args[1]) and not is_learned(node.args[1])]
    found = {
        POSITIONS: {*samplers, *_upstream(arguments(n)[_SAMPLERS[n.target]] for n in samplers)},
        INDICES: _upstream(choices),
        "scan": _upstream(calls(program, SCAN)),
        "image skip": _image_skip(program),
        "fixed filter": set(fixed),
    }
    return _first_reasons(nodes, found)


def tag_protected(program: GraphModule) -> None:
    for node, reason in find_protected(program).items():
        tag(node, protected=reason)


def protect_norms(norms: Collection[Node]) -> None:
    """Tag these norms, and what feeds them, back to and including the nearest learned layers."""
    sources = _upstream(norm.args[0] for norm in norms)
    results = (user for node in (*norms, *sources) for user in node.users if user.target is operator.getitem)
    for node in (*norms, *sources, *results):
        tag(node, protected=MAGNIFIED)


def find_last_layers(program: GraphModule) -> set[Node]:
    """The learned layers whose results reach the picture through no other."""
    return set(filter(mixes_learned, _upstream(_image_skip(program).intersection(outputs(program)))))


def find_unsafe_in_fp16(program: GraphModule) -> dict[Node, str]:
    """Further nodes for which fp16's 11 bits or its range, 6e-5 to 65,504, are not enough, each with the reason."""
    nodes, after_layer = calls(program), set()
    for node in nodes:
        if mixes_learned(node) or any(source in after_layer for source in node.all_input_nodes):
            after_layer.add(node)
    # A hand-written norm or softmax is at risk from its square or exponential to its division.
    norms = [node for node in calls(program, *_NORMALIZING) if _is_computed(node.args[-1])]
    statistics = _upstream((node.args[-1] for node in norms), lambda node: _expands(node) or mixes_learned(node))
    found = {
        "input scaling": set(nodes) - after_layer if after_layer else set(),
        OVERFLOW: {
            *norms,
            *filter(_expands, nodes),
            *calls(program, *_ACCUMULATING),
            *(node for node in statistics if not mixes_learned(node)),
        },
    }
    return _first_reasons(nodes, found)


def find_long_products(program: GraphModule) -> set[Node]:
    """The steps of each lowered `prod` or `cumprod` of many factors, and all that makes those after the last layer."""
    factors: dict[Node, int] = {}
    for node in calls(program):
        if made_by(node, sorting.products, sorting.running_reductions):
            counts = [factors.get(source, 1) for source in node.all_input_nodes]
            factors[node] = sum(counts) if node.target is aten.mul.Tensor else max(counts, default=1)
    long = _upstream(node for node, count in factors.items() if count > MAX_FACTORS)
    return {node for node in long if not mixes_learned(node)}


def _first_reasons(nodes: list[Node], found: dict[str, set[Node]]) -> dict[Node, str]:
    reasons = {node: reason for reason, members in reversed(found.items()) for node in members}
    for node in nodes:
        if node.target is operator.getitem and node.args[0] in reasons:
            reasons.setdefault(node, reasons[node.all_input_nodes[0]])
    return {node: reasons[node] for node in nodes if node in reasons}


def _is_computed(item: object) -> bool:
    return isinstance(item, Node) and not is_constant(item)


def _expands(node: Node) -> bool:
    return node.target in _EXPANDING or (node.target is aten.mul.Tensor and node.args[0] is node.args[1])


def _makes_choice(node: Node) -> bool:
    """Whether it turns floats into whole numbers, where the least error can change the answer."""
    if node.target in _CHOICES:
        return any(user.args[1] == 1 for user in node.users)
    is_integer = getattr(node.meta["val"], "dtype", None) in (torch.int16, torch.int32, torch.int64)
    return node.target in _ROUNDINGS or (is_integer and any(map(is_float, node.all_input_nodes)))


def _upstream(roots: Iterable[Any], is_last: Callable[[Node], bool] = mixes_learned) -> set[Node]:
    """Return `roots` and the nodes that feed them, back to and including the nearest learned layers."""
    found, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += [] if is_last(node) else node.all_input_nodes
    return found


def _image_skip(program: GraphModule) -> set[Node]:
    """The nodes on those paths from input to picture that pass the fewest learned layers: usually none.

    Where that is most of the network, it has no skip, and only its first and last layers are kept.
    """
    nodes = list(program.graph.nodes)
    pictures = [node for node in outputs(program) if _is_map(node) and shape(node)[-3] in (1, 3, 4)]
    inputs = [node for node in program.graph.find_nodes(op="placeholder") if _is_map(node)]
    before = _layers_passed(nodes, inputs, lambda node: node.all_input_nodes)
    skip = set()
    for picture in pictures:
        after = _layers_passed(nodes[::-1], [picture], lambda node: node.users)
        length = before[picture]
        path = {node for node in nodes if before[node] + after[node] - mixes_learned(node) == length < math.inf}
        if 2 * sum(map(multiply_adds, filter(mixes_learned, path))) > total_multiply_adds(program):
            path = {node for node in path if min(before[node], after[node]) <= mixes_learned(node)}
        skip |= path
    return skip


def _is_map(node: Node) -> bool:
    return is_float(node) and len(shape(node)) >= 3 and min(shape(node)[-2:]) > 1


def _layers_passed(
    nodes: list[Node], starts: list[Node], previous: Callable[[Node], Iterable[Node]]
) -> dict[Node, float]:
    """The fewest learned layers on a path from one of `starts` to each node, the node included."""
    passed: dict[Node, float] = {}
    for node in nodes:
        nearest = 0 if node in starts else min((passed[other] for other in previous(node)), default=math.inf)
        passed[node] = nearest + mixes_learned(node)
    return passed
