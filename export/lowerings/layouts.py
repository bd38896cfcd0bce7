"""Chains of reshapes and permutes, fused into as few moves as possible, each of a rank that the target takes."""

import math
from typing import Any

from torch.fx import Node

from ..graph import add_call, aten, shape
from .rewriting import Lowering

_MOVES = (aten.reshape.default, aten.permute.default)


def fuse_layouts(largest_rank: int) -> Lowering:
    """`largest_rank` is at least 4, which is enough to move any block of axes past another."""

    def rewrite(node: Node) -> Node | None:
        if len(node.users) == 1 and next(iter(node.users)).target in _MOVES:
            return None
        chain = [node]
        while chain[0].all_input_nodes[0].target in _MOVES and len(_live_users(chain[0].all_input_nodes[0])) == 1:
            chain.insert(0, chain[0].all_input_nodes[0])
        if len(chain) == 1 and len(shape(node)) <= largest_rank:
            return None
        result = chain[0].all_input_nodes[0]
        while chain:
            length, (sizes, order) = next((n, net) for n in range(len(chain), 0, -1) if (net := _net_move(chain[:n])))
            for step_sizes, step_order in _steps(sizes, order, largest_rank):
                result = add_call(
                    node.graph, aten.permute.default, (_shaped(result, step_sizes, node), step_order), node
                )
            chain = chain[length:]
        return _shaped(result, list(shape(node)), node)

    return Lowering("fuse-layouts", _MOVES, rewrite)


def _live_users(node: Node) -> list[Node]:
    return [user for user in node.users if user.users or user.op == "output"]


def _shaped(source: Node, sizes: list[int], like: Node) -> Node:
    return source if list(shape(source)) == sizes else add_call(like.graph, aten.reshape.default, (source, sizes), like)


def _net_move(chain: list[Node]) -> tuple[list[int], list[int]] | None:
    """The chain as one permute of its source's factors, or None if a reshape cuts across factors that were moved.

    A factor is (stride in the source, size).
    """
    factors = [(1, math.prod(shape(chain[0])))]
    for node in chain:
        if node.target is aten.permute.default:
            axes = _group(factors, shape(node.args[0]))
            if axes is None:
                return None
            order: Any = node.args[1]
            factors = _merged([factor for axis in order for factor in axes[axis]])
    in_source = sorted(factors, reverse=True)
    return [size for _, size in in_source], [in_source.index(factor) for factor in factors]


def _group(factors: list[tuple[int, int]], sizes: tuple[int, ...]) -> list[list[tuple[int, int]]] | None:
    """The factors of each axis, split where an axis ends inside one."""
    remaining, axes = list(factors), []
    for needed in sizes:
        axis = []
        while needed > 1:
            stride, size = remaining.pop(0)
            if size > needed and size % needed == 0:
                remaining.insert(0, (stride, size // needed))
                stride, size = stride * (size // needed), needed
            if needed % size:
                return None
            axis.append((stride, size))
            needed //= size
        axes.append(axis)
    return axes


def _merged(factors: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for stride, size in factors:
        if merged and merged[-1][0] == stride * size:
            merged[-1] = (stride, merged[-1][1] * size)
        else:
            merged.append((stride, size))
    return merged


def _steps(sizes: list[int], order: list[int], largest_rank: int) -> list[tuple[list[int], list[int]]]:
    """Permutes of at most `largest_rank` axes that together apply `order`."""
    if len(order) <= 1:
        return []
    if len(order) <= largest_rank:
        return [(sizes, order)]
    # Bring together the first two axes that should be neighbours. That takes four blocks, and saves an axis.
    first, second = order[0], order[1]
    axes = list(range(len(sizes)))
    if first < second:
        blocks = [axes[: first + 1], axes[first + 1 : second], [second], axes[second + 1 :]]
    else:
        blocks = [axes[:second], [second], axes[second + 1 : first + 1], axes[first + 1 :]]
    step = [math.prod(sizes[axis] for axis in block) for block in blocks], [0, 2, 1, 3]
    moved = [axis for at in step[1] for axis in blocks[at]]
    strides = {axis: math.prod(sizes[later] for later in moved[at + 1 :]) for at, axis in enumerate(moved)}
    factors = _merged([(strides[axis], sizes[axis]) for axis in order])
    in_source = sorted(factors, reverse=True)
    return [step, *_steps([size for _, size in in_source], [in_source.index(f) for f in factors], largest_rank)]
