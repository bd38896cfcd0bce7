"""Rewrites `x[mask] = value` as `torch.where`, so that no tensor's size depends on the data.

The value may be elementwise arithmetic on selections by the same mask, as in `x[mask] = x[mask] ** 2.2`. That is then
computed on whole tensors instead.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .graph import aten, dtype

_COPIES = (aten._to_copy.default, aten.clone.default, aten.alias.default, aten.copy.default)


def has_dynamic_shape(node: Node) -> bool:
    result = node.meta.get("val")
    return isinstance(result, Tensor) and not all(isinstance(size, int) for size in result.shape)


def rewrite_masked_assignments(graph: Graph) -> None:
    """Works on an `ExportedProgram`'s graph, in place. What it cannot rewrite, it leaves."""
    for node in graph.find_nodes(op="call_function", target=aten.index_put.default):
        x, indices, values, *accumulate = node.args
        with graph.inserting_before(node):
            if (selection := _Selection.of(node, x, indices)) and (dense := selection.dense(values)):
                dense = selection.call(aten.add.Tensor, x, dense) if any(accumulate) else dense
                dense = selection.call(aten._to_copy.default, dense, dtype=dtype(x))
                node.replace_all_uses_with(selection.call(aten.where.self, selection.broadcast_mask(), dense, x))


class _Selection:
    """One mask, which indexes a tensor whose last `trailing` axes lie beyond it."""

    def __init__(self, assignment: Node, mask: Node, trailing: int) -> None:
        self.assignment, self.mask, self.trailing = assignment, mask, trailing

    @classmethod
    def of(cls, node: Node, x: Any, indices: Any) -> _Selection | None:
        *leading, mask = indices
        if any(leading) or mask is None or dtype(mask) != torch.bool or has_dynamic_shape(x):
            return None
        return cls(node, mask, len(_sizes(x)) - len(leading) - len(_sizes(mask)))

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        node = self.assignment.graph.call_function(target, args, kwargs)
        node.meta = self.assignment.meta | {"val": target(*map_arg(args, lambda x: x.meta["val"]), **kwargs)}
        return node

    def broadcast_mask(self) -> Node:
        return self.call(aten.view.default, self._contiguous(self.mask), [*_sizes(self.mask), *[1] * self.trailing])

    def dense(self, node: Any) -> Node | None:
        """A tensor that broadcasts to the whole, and equals `node` where the mask is true."""
        if not has_dynamic_shape(node):
            sizes, at = _sizes(node), len(_sizes(node)) - self.trailing - 1
            if at < 0:
                return node
            spread = [*sizes[:at], *[1] * len(_sizes(self.mask)), *sizes[at + 1 :]]
            return self.call(aten.view.default, self._contiguous(node), spread) if sizes[at] == 1 else None
        if node.target is aten.index.Tensor:
            other = self.of(node, *node.args)
            return node.args[0] if other and other.trailing == self.trailing and _same(other.mask, self.mask) else None
        if node.target is aten.view.default:  # assignment drops the value's leading axes of size 1
            before, after = (list(itertools.dropwhile("1".__eq__, map(str, _sizes(x)))) for x in (node.args[0], node))
            return self.dense(node.args[0]) if before == after and len(_sizes(node)) > self.trailing else None
        if node.target not in _COPIES and torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            return None
        operands = {x: self.dense(x) if isinstance(x.meta.get("val"), Tensor) else None for x in node.all_input_nodes}
        if not all(operands.values()):
            return None
        return self.call(node.target, *map_arg(node.args, operands.__getitem__), **node.kwargs)

    def _contiguous(self, node: Node) -> Node:
        return self.call(aten.clone.default, node, memory_format=torch.contiguous_format)


def _sizes(node: Any) -> list[int]:
    return list(node.meta["val"].shape)


def _same(left: Any, right: Any) -> bool:
    """Whether two nodes compute the same thing, as the two masks in `x[x > 1] = x[x > 1] / 2` do."""
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(_same, left, right, strict=True))
    if left is right or not (isinstance(left, Node) and isinstance(right, Node)):
        return left == right
    if left.op != "call_function":
        return False
    return (left.target, left.kwargs) == (right.target, right.kwargs) and _same(left.args, right.args)
