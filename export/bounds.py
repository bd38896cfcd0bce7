"""Interval arithmetic on the graph, to prove that sampling stays near each pixel."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from .graph import DEFORM_CONV, arguments, aten, calls, dtype, is_constant, is_float, shape, value

Interval = tuple[Tensor, Tensor]

# Raising any input of these never lowers an output.
_INCREASING = {
    operator.getitem,
    *(
        getattr(aten, name).default
        for name in (
            "tanh", "sigmoid", "relu", "clamp", "hardtanh", "minimum", "maximum", "reshape", "permute", "expand",
            "repeat", "flip", "cat", "split_with_sizes", "constant_pad_nd", "replication_pad2d", "reflection_pad2d",
            "pixel_shuffle", "pixel_unshuffle", "avg_pool2d",
        )
    ),
    aten.slice.Tensor,
    aten.select.int,
    aten.upsample_nearest2d.vec,
    aten.upsample_bilinear2d.vec,
}  # fmt: skip
_ARITHMETIC = {aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor}


def mark_reach(program: GraphModule) -> None:
    """Set `meta["reach"]` on each sampling node that provably reads within that many pixels of its plain position."""
    known: dict[Node, Any] = {}
    for node in calls(program, DEFORM_CONV):
        low, high = _interval(arguments(node)["offset"], known)
        _set_reach(node, low, high, slack=0)
    for node in calls(program, aten.grid_sampler_2d.default):
        given = arguments(node)
        if shape(node) == shape(given["input"]):
            sides = shape(node)[:1:-1]
            pixels = torch.stack(torch.meshgrid(*map(torch.arange, sides), indexing="xy"), -1)
            size = torch.tensor(sides)
            scale = (size - 1 if given["align_corners"] else size) / 2
            low, high = (grid * scale + (size - 1) / 2 - pixels for grid in _interval(given["grid"], known))
            _set_reach(node, low, high, slack=2e-7 * max(sides))  # the grid's own rounding


def _set_reach(node: Node, low: Tensor, high: Tensor, slack: float) -> None:
    furthest = torch.maximum(-low, high).max().item()
    if math.isfinite(furthest):
        node.meta["reach"] = max(1, math.ceil(furthest - slack))


def _interval(root: Node, known: dict[Node, Any]) -> Interval:
    """Lower and upper bounds on each element of `root`. Other operators than those listed count as unbounded."""
    pending, needed = [root], set()
    while pending:
        node = pending.pop()
        if node not in known and node not in needed:
            needed.add(node)
            pending += node.all_input_nodes if node.target in _INCREASING | _ARITHMETIC else []
    for node in root.graph.nodes:
        if node in needed:
            known[node] = _bound(node, known)
    return known[root]


def _bound(node: Node, known: dict[Node, Any]) -> Any:
    target: Callable[..., Any] = node.target  # type: ignore[assignment]
    if is_constant(node):
        return value(node), value(node)
    if node.target in _INCREASING and all(known[source] is not None for source in node.all_input_nodes):
        low, high = (target(*map_arg(node.args, lambda n, end=end: known[n][end]), **node.kwargs) for end in (0, 1))  # type: ignore[misc]
        return (low, high) if not isinstance(low, Tensor) else _widened(low, high)
    if node.target in _ARITHMETIC and all(is_float(n) or is_constant(n) for n in node.all_input_nodes):
        left, right = (known[x] if isinstance(x, Node) else (x, x) for x in node.args)
        if node.target is not aten.div.Tensor or not isinstance(node.args[1], Node) or is_constant(node.args[1]):
            corners = torch.stack([target(a, b, **node.kwargs) for a in left for b in right])
            return _widened(corners.amin(0), corners.amax(0))
    if not is_float(node):
        return None
    everything = torch.tensor(math.inf, dtype=dtype(node))
    return (-everything).expand(shape(node)), everything.expand(shape(node))


def _widened(low: Tensor, high: Tensor) -> Interval:
    """Replace a NaN bound, from 0·∞ or ∞ − ∞, by an infinite one."""
    return low.nan_to_num(-math.inf, math.inf, -math.inf), high.nan_to_num(math.inf, math.inf, -math.inf)
