"""Tensors of too many or too long axes, refolded into the pictures that GPUs and NPUs are built for.

A long axis becomes a height and a width, and goes last. Each operator is refolded on its own; the moves between
two of them then cancel in `layouts.fuse_layouts`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..graph import add_call, arguments, aten, shape
from .rewriting import Lowering, trace_in

RANK = 4
MAX_AXIS = 16_384  # on the Neural Engine, and in a phone's Vulkan textures
MOVES = (aten.reshape.default, aten.permute.default)

_POINTWISE = (
    *(op.Tensor for op in (aten.add, aten.sub, aten.mul, aten.div)),
    *(
        getattr(aten, name).default
        for name in (
            "abs", "neg", "exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid", "relu", "leaky_relu", "gelu", "clamp",
            "sin", "cos", "erf", "ceil", "hardswish", "hardtanh", "floor", "minimum", "maximum", "_to_copy",
        )
    ),
)  # fmt: skip
_AXIS_ARGUMENT: dict[Any, str] = {
    aten.cat.default: "dim",
    aten.slice.Tensor: "dim",
    aten.flip.default: "dims",
    aten.sum.dim_IntList: "dim",
    aten.mean.dim: "dim",
}


def fits(sizes: Sequence[int]) -> bool:
    return len(sizes) <= RANK and max(sizes, default=1) <= MAX_AXIS


def sides(length: int) -> tuple[int, int]:
    """Factor `length` into a height and a width that are as near to each other as possible."""
    height = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    return height, length // height


@dataclass(frozen=True)
class _Fold:
    """Each group of old axes becomes one new axis, and each of the `long` axes two."""

    rank: int
    groups: list[list[int]]
    long: list[int]

    @property
    def order(self) -> list[int]:
        kept = [axis for group in self.groups for axis in group] + self.long
        return [axis for axis in range(self.rank) if axis not in kept] + kept

    def new_axis(self, axis: int) -> int:
        return self.groups.index([axis % self.rank])

    def apply(self, x: Tensor) -> Tensor:
        sizes = [*[1] * (self.rank - x.dim()), *x.shape]
        folded = [math.prod(sizes[axis] for axis in group) for group in self.groups]
        folded += [side for axis in self.long for side in sides(sizes[axis])]
        return x.reshape(sizes).permute(self.order).reshape(folded)

    def undo(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        order = self.order
        return x.reshape([sizes[axis] for axis in order]).permute([order.index(axis) for axis in range(self.rank)])


def _plan(shapes: list[tuple[int, ...]], worked: list[int]) -> _Fold:
    """Choose how to refold the operands. `worked` axes stay apart; others merge where all operands broadcast alike."""
    rank = max(map(len, shapes))
    columns = list(zip(*((1,) * (rank - len(sizes)) + sizes for sizes in shapes), strict=True))
    long = [axis for axis in range(rank) if axis not in worked and max(columns[axis]) > MAX_AXIS]
    groups = [[axis] for axis in range(rank) if axis not in long and (axis in worked or max(columns[axis]) > 1)]

    def merged_size(at: int) -> float:
        axes = groups[at] + groups[at + 1]
        alike = len({tuple(size == 1 for size in columns[axis]) for axis in axes}) == 1
        return math.prod(max(columns[axis]) for axis in axes) if alike and not set(axes) & set(worked) else math.inf

    while len(groups) + 2 * len(long) > RANK and len(groups) > 1:
        at = min(range(len(groups) - 1), key=merged_size)
        if merged_size(at) > MAX_AXIS:
            break
        groups[at : at + 2] = [groups[at] + groups[at + 1]]
    return _Fold(rank, [[]] * (RANK - len(groups) - 2 * len(long)) + groups, long)


def _refold(node: Node) -> Any:
    shapes = [shape(operand) for operand in node.all_input_nodes]
    if all(map(fits, [*shapes, shape(node)])) or not all(map(math.prod, shapes)):
        return None
    given, name, rank = arguments(node), _AXIS_ARGUMENT.get(node.target, ""), max(map(len, shapes))
    axes = given.get(name, [])
    worked = [axis % rank for axis in ([axes] if isinstance(axes, int) else axes or [])]
    if name and not worked:
        return None
    plan, result = _plan(shapes, worked), list(shape(node))
    if given.get("keepdim") is False:
        given["keepdim"], result = True, [1 if axis in worked else size for axis, size in enumerate(shapes[0])]
    if name:
        given[name] = plan.new_axis(axes) if isinstance(axes, int) else [plan.new_axis(axis) for axis in axes]

    def refolded(*values: Any) -> Tensor:
        values = map_aggregate(values, lambda x: plan.apply(x) if isinstance(x, Tensor) else x)
        folded = node.target(**dict(zip(given, values, strict=True)))  # type: ignore[operator]
        return plan.undo(folded, result).reshape(shape(node))

    return trace_in(node, refolded, tuple(given.values()))


refold = Lowering("refold", (*_POINTWISE, *_AXIS_ARGUMENT), _refold)


def _separate_moves(node: Node) -> Node | None:
    """Duplicate the oversized reshapes and permutes before `node`, so that their other users cannot stop a fusion."""
    chain = [node]
    while chain[0].all_input_nodes[0].target in MOVES:
        chain.insert(0, chain[0].all_input_nodes[0])
    if not any(len(move.users) > 1 and not fits(shape(move)) for move in chain[:-1]):
        return None
    result = chain[0].all_input_nodes[0]
    for move in chain:
        result = add_call(node.graph, move.target, (result, move.args[1]), move)  # type: ignore[arg-type]
    return result


separate_moves = Lowering("separate-moves", MOVES, _separate_moves)


def _fold_permute(node: Node) -> Any:
    source: Any = node.args[0]
    parts = [sides(size) if size > MAX_AXIS else (size,) for size in shape(source)]
    if not len(parts) < sum(map(len, parts)) <= RANK + 1:
        return None
    axes = torch.arange(sum(map(len, parts))).split([len(part) for part in parts])
    order = [new for old in arguments(node)["dims"] for new in axes[old].tolist()]
    sizes = [size for part in parts for size in part]
    return trace_in(node, lambda x: x.reshape(sizes).permute(order).reshape(shape(node)), (source,))


fold_permute = Lowering("fold-permute", (aten.permute.default,), _fold_permute)


def _reshape_once(node: Node) -> Node | None:
    source = node.all_input_nodes[0]
    while source.target is aten.reshape.default:
        source = source.all_input_nodes[0]
    node.args = (source, node.args[1])
    return source if shape(source) == shape(node) else None


reshape_once = Lowering("reshape-once", (aten.reshape.default,), _reshape_once)


def exceeds_rank(node: Node, max_rank: int) -> bool:
    return any(len(shape(x)) > max_rank for x in (node, *node.all_input_nodes))
