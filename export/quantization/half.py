"""fp16: which nodes may use it, and the casts around them."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from ..graph import add_constant, aten, blank, calls, dtype, is_constant, is_float, tidy, value
from .capabilities import QuantCapabilities
from .layers import precision_of
from .observers import Inputs, watch

LARGEST = torch.finfo(torch.float16).max
HEADROOM = 8  # for inputs that were not tried, and for a sum's partial results


def find_too_large(program: GraphModule, samples: Sequence[Inputs]) -> set[Node]:
    """The nodes that make or read a value near fp16's largest, on any of `samples`."""
    large = set()

    def look(node: Node, x: Any) -> None:
        if is_float(node) and x.numel() and _peak(x) * HEADROOM > LARGEST:
            large.update([node, *node.users, *(node.all_input_nodes if node.target is operator.getitem else ())])

    for inputs in samples:
        watch(program, inputs, look)
    return large


def _peak(x: Tensor) -> float:
    """An infinity, as in an attention mask, is the same in fp16."""
    low, high = x.aminmax()
    return (max(-low, high) if (high - low).isfinite() else x.nan_to_num(0, 0, 0).abs().max()).item()


def write_fp16(program: GraphModule, arithmetic: QuantCapabilities) -> GraphModule:
    """Make the tagged nodes compute in fp16, in place. The graph's inputs and outputs stay fp32."""
    singles = {node for node in program.graph.nodes if is_float(node) and dtype(node) == torch.float32}
    halves: set[Node] = set()
    for node in calls(program):
        if node.args[0] in halves if node.target is operator.getitem else _can_be_half(node, singles, arithmetic):
            halves.add(node)
            node.meta["val"] = tree_map_only(Tensor, _as_half, node.meta["val"])

    for source in [node for node in program.graph.nodes if node in singles]:
        readers = [user for user in source.users if (user in halves) != (source in halves)]
        if readers:
            with program.graph.inserting_before(min(readers)):
                cast = _cast(source, torch.float32 if source in halves else torch.float16, like=min(readers))
            for reader in readers:
                reader.replace_input_with(source, cast)
    tidy(program)
    return program


def _can_be_half(node: Node, singles: set[Node], arithmetic: QuantCapabilities) -> bool:
    floats = list(filter(is_float, node.all_input_nodes))
    plain = node.target not in arithmetic.fp32_only and node.kwargs.get("dtype") is None
    return precision_of(node) == "fp16" and plain and bool(floats) and singles.issuperset(floats)


def _as_half(x: Tensor) -> Tensor:
    return torch.empty(x.shape, dtype=torch.float16 if x.is_floating_point() else x.dtype, device="meta")


def _cast(source: Node, wanted: torch.dtype, like: Node) -> Node:
    if is_constant(source):
        return add_constant(source.graph, value(source).to(wanted), learned=source.meta["learned"])
    cast = source.graph.call_function(aten._to_copy.default, (source,), {"dtype": wanted})
    cast.meta.update(val=blank(source).to(wanted), custom=dict(like.meta.get("custom", {})))
    return cast
