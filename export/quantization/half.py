"""fp16: tagging the nodes that may use it, and inserting the casts around them."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.torch_internals import map_tensors

from ..graph import add_constant, aten, blank, calls, dtype, is_constant, is_float, tidy, value
from ..tags import float_type_of, pin_to_fp32, tag, why_protected
from .keep_fp32 import INDICES, MAGNIFIED, OVERFLOW, POSITIONS, find_long_products, find_protected, find_unsafe_in_fp16
from .layers import is_dequantize, is_quantize_or_dequantize, mixes_learned
from .observers import Inputs, watch

MAX_FP16 = torch.finfo(torch.float16).max
HEADROOM = 8  # for inputs that were not tried, and for a sum's partial results


def tag_for_casts(program: GraphModule, samples: Sequence[Inputs]) -> None:
    """Tag a captured graph for a target with cheap casts: all that fp16 would make noticeably worse stays in fp32."""
    reasons = find_unsafe_in_fp16(program) | dict.fromkeys(find_too_large(program, samples), OVERFLOW)
    _tag(program, reasons | {node: why_protected(node) for node in calls(program) if why_protected(node)})


def tag_for_whole_graph(program: GraphModule, samples: Sequence[Inputs]) -> None:
    """Tag a lowered graph for an fp16 accelerator: only what fp16 would make wrong, not merely noisy, stays in fp32.

    This must follow the lowerings, since they leave no positions in sampling whose offsets are bounded.
    """
    reasons = dict.fromkeys(find_too_large(program, samples), OVERFLOW)
    reasons |= dict.fromkeys(find_long_products(program), "long product")
    reasons |= {node: MAGNIFIED for node in calls(program) if why_protected(node) == MAGNIFIED}
    protected = find_protected(program)
    for node, reason in protected.items():
        if reason in (POSITIONS, INDICES) and not mixes_learned(node):
            reasons[node] = reason
    for node in calls(program, aten.sub.Tensor):  # a position less its floor, which needs every digit of both
        paths = [_back_through_moves(x, reasons) for x in node.all_input_nodes]
        if len(paths) == 2 and all(protected.get(path[-1]) == INDICES and path[-1] in reasons for path in paths):
            reasons |= dict.fromkeys([node, *paths[0][:-1], *paths[1][:-1]], INDICES)
    for node in calls(program):  # an integer or boolean result stays with the node that it comes from
        if not is_float(node) and (source := next((x for x in node.all_input_nodes if x in reasons), None)):
            reasons.setdefault(node, reasons[source])
    _tag(program, reasons)


def _back_through_moves(node: Node, stops: Collection[Node]) -> list[Node]:
    """`node`, and what it was reshaped or permuted from, as far as the first of `stops`."""
    path = [node]
    while path[-1] not in stops and path[-1].target in (aten.reshape.default, aten.permute.default):
        path.append(path[-1].all_input_nodes[0])
    return path


def _tag(program: GraphModule, fp32_reasons: dict[Node, str]) -> None:
    for node in calls(program):
        if node in fp32_reasons:
            pin_to_fp32(node, fp32_reasons[node])
        else:
            tag(node, float_type="fp16")


def find_too_large(program: GraphModule, samples: Sequence[Inputs]) -> set[Node]:
    """The nodes that make or read a value near fp16's largest, on any of `samples`."""
    large = set()

    def look(node: Node, x: Any) -> None:
        if is_float(node) and x.numel() and _finite_peak(x) * HEADROOM > MAX_FP16:
            large.update([node, *node.users, *(node.all_input_nodes if node.target is operator.getitem else ())])

    for inputs in samples:
        watch(program, inputs, look)
    return large


def _finite_peak(x: Tensor) -> float:
    """The largest finite magnitude. An infinity, as in an attention mask, is the same in fp16."""
    low, high = x.aminmax()
    return (max(-low, high) if (high - low).isfinite() else x.nan_to_num(0, 0, 0).abs().max()).item()


def insert_casts(program: GraphModule, fp32_only: Collection[Any]) -> None:
    """Make the nodes that are tagged fp16 compute in it. Mutates `program`, whose inputs and outputs stay fp32."""
    singles = {node for node in program.graph.nodes if is_float(node) and dtype(node) == torch.float32}
    halves: set[Node] = set()
    for node in calls(program):
        if node.args[0] in halves if node.target is operator.getitem else _can_be_half(node, singles, fp32_only):
            halves.add(node)
            node.meta["val"] = map_tensors(_as_half, node.meta["val"])
        elif float_type_of(node) == "fp16":
            pin_to_fp32(node, "no fp16 kernel")

    for source in [node for node in program.graph.nodes if node in singles]:
        readers = [user for user in source.users if (user in halves) != (source in halves)]
        if readers:
            with program.graph.inserting_before(min(readers)):
                cast = _cast(source, torch.float32 if source in halves else torch.float16, like=min(readers))
            for reader in readers:
                reader.replace_input_with(source, cast)
    tidy(program)


def _can_be_half(node: Node, singles: set[Node], fp32_only: Collection[Any]) -> bool:
    floats = list(filter(is_float, node.all_input_nodes))
    has_kernel = node.target not in fp32_only and node.kwargs.get("dtype") is None and not _is_int8_pattern(node)
    return float_type_of(node) == "fp16" and has_kernel and bool(floats) and singles.issuperset(floats)


def _is_int8_pattern(node: Node) -> bool:
    """Whether the node is part of DQ → operator → ReLU → Q. A cast in there would stop the runtime from fusing it."""
    producers = node.all_input_nodes
    if node.target is aten.relu.default:
        producers = [*producers, *producers[0].all_input_nodes]
    return is_quantize_or_dequantize(node) or any(map(is_dequantize, producers))


def _as_half(x: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=torch.float16 if x.is_floating_point() else x.dtype, device="meta")


def _cast(source: Node, wanted: torch.dtype, like: Node) -> Node:
    if is_constant(source):
        return add_constant(source.graph, value(source).to(wanted), learned=source.meta["learned"])
    cast = source.graph.call_function(aten._to_copy.default, (source,), {"dtype": wanted})
    cast.meta.update(val=blank(source).to(wanted), custom=dict(like.meta.get("custom", {})))
    return cast
