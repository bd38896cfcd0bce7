"""Ways of picking and repeating elements that delegates lack, as the plain slices and products that they have."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten, is_float, shape
from .nonfinite import may_be_infinite
from .rewriting import Lowering, lowering, trace_in
from .windows import pad_axis

MAX_SLICES = 4
MAX_PERMUTATION = 128  # beyond this, a product costs more than a lookup
BROADCASTING = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


@lowering("select", aten.select.int, when=is_float)
def select(x: Tensor, axis: int, at: int) -> Tensor:
    return x.narrow(axis, at, 1).squeeze(axis)


@lowering("split", aten.split_with_sizes.default)
def split(x: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [x.narrow(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def _plain_slice(node: Node) -> Any:
    """Normalize a slice's bounds, which delegates take literally, and replace a step by a reshape and a plain slice."""
    x, axis, start, end, step = arguments(node).values()
    axis %= len(shape(x))
    start, end, _ = slice(start, end).indices(shape(x)[axis])
    count = shape(node)[axis]
    if step == 1 or not count or not is_float(node):
        node.args, node.kwargs = (x, axis, start, max(start, end), step), {}
        return None

    def every_nth(x: Tensor) -> Tensor:
        flat = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)[:, start : start + count * step]
        flat = pad_axis(flat, 1, 0, count * step - flat.shape[1])
        return flat.reshape(len(flat) * count, step, -1)[:, :1].reshape(shape(node))

    return trace_in(node, every_nth, (x,))


strided_slice = Lowering("strided-slice", (aten.slice.Tensor,), _plain_slice)


def take(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """`index_select` as a lookup of whole rows, which is its fastest form on every runtime."""
    rows = x.movedim(axis, 0)
    return F.embedding(places, rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:]).movedim(0, axis)


@lowering("flip", aten.flip.default, when=lambda node: is_float(node) and {"finite": not may_be_infinite(node)})
def flip(x: Tensor, axes: list[int], *, finite: bool) -> Tensor:
    for axis in (axis % x.dim() for axis in axes if x.dim()):
        size = x.shape[axis]
        if size <= MAX_SLICES:
            x = torch.cat(x.split(1, axis)[::-1], axis)
        elif size <= MAX_PERMUTATION and finite:
            x = (x.movedim(axis, -1).contiguous() @ torch.eye(size, dtype=x.dtype).flip(0)).movedim(-1, axis)
        else:
            x = take(x, axis, torch.arange(size).flip(0))
    return x


@lowering("repeat", aten.repeat.default, when=is_float)
def repeat(x: Tensor, counts: list[int]) -> Tensor:
    x = x.reshape(*[1] * (len(counts) - x.dim()), *x.shape)
    for axis, count in enumerate(counts):
        if count > 1:
            tiled = x.reshape(math.prod(x.shape[:axis]), 1, -1).expand(-1, count, -1)
            x = tiled.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x


def _expand(node: Node) -> Any:
    if not is_float(node):
        return None

    def broadcasts_anyway(user: Node) -> bool:
        others = [other for other in user.all_input_nodes if other is not node and other.target is not node.target]
        return user.target in BROADCASTING and any(shape(other) == shape(user) for other in others)

    def expanded(x: Tensor) -> Tensor:
        x = x.reshape(*[1] * (len(shape(node)) - x.dim()), *x.shape)
        if all(map(broadcasts_anyway, node.users)):
            return x
        return x * x.new_ones([large if small == 1 else 1 for small, large in zip(x.shape, shape(node), strict=True)])

    return trace_in(node, expanded, node.args[:1])


expand = Lowering("expand", (aten.expand.default,), _expand)


def _single_part(node: Node) -> Node | None:
    parts: Any = node.args[0]
    parts = [part for part in parts if math.prod(shape(part))] or parts
    if len(parts) > 1 and len(set(parts)) == 1:  # XNNPACK counts a repeated part once, and then sees no concatenation
        parts[0] = add_call(node.graph, aten.reshape.default, (parts[0], list(shape(parts[0]))), node)
    node.args = (parts, arguments(node)["dim"] % len(shape(node)))
    return parts[0] if len(parts) == 1 else None


single_part = Lowering("single-part", (aten.cat.default,), _single_part)
