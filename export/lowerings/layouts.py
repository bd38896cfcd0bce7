"""Chains of reshapes and permutes, fused into as few moves as possible, each of a rank that the target takes."""

import math
from collections.abc import Callable, Collection
from itertools import takewhile
from typing import Any

from torch.fx import Node

from ..graph import add_call, aten, shape
from .rewriting import Lowering

Permute = tuple[list[int], list[int]]  # the input's shape, and the order of its axes
Factor = tuple[int, int]  # a part of an axis: its stride in the source, and its size

_MOVES = (aten.reshape.default, aten.permute.default)


def fuse_layouts(max_rank: int, keep: Callable[[Node], bool] = lambda node: False) -> Lowering:
    """Fuse each chain of reshapes and permutes, using permutes of at most `max_rank` axes. Any order needs only 4.

    Moves for which `keep` is true stay as they are, and end a chain.
    """

    def rewrite(node: Node) -> Node | None:
        user = next(iter(node.users))
        if keep(node) or (len(node.users) == 1 and user.target in _MOVES and not keep(user)):
            return None
        chain = list(takewhile(lambda move: not keep(move), chain_ending_at(node, _MOVES)[::-1]))[::-1]
        if not math.prod(shape(node)) or (len(chain) == 1 and len(shape(node)) <= max_rank):
            return None
        result = chain[0].all_input_nodes[0]
        permutes: list[Any] = [(shape(n.args[0]), n.args[1]) for n in chain if n.target is aten.permute.default]
        for sizes, order in fuse_permutes(permutes, max_rank):
            result = add_call(node.graph, aten.permute.default, (_shaped(result, sizes, node), order), node)
        return _shaped(result, list(shape(node)), node)

    return Lowering("fuse-layouts", _MOVES, rewrite)


def chain_ending_at(node: Node, targets: Collection[Any]) -> list[Node]:
    """The unbroken chain of calls to `targets` that ends at `node`. It starts after any result with two users."""
    chain = [node]
    while (source := chain[0].all_input_nodes[0]).target in targets:
        if sum(bool(user.users) or user.op == "output" for user in source.users) > 1:
            break
        chain.insert(0, source)
    return chain


def fuse_permutes(permutes: list[Permute], max_rank: int) -> list[Permute]:
    """Express `permutes` in as few permutes as possible. Each one first reshapes its input to the shape it lists."""
    fused = []
    while permutes:
        count, net = next((n, net) for n in range(len(permutes), 0, -1) if (net := _net_permute(permutes[:n])))
        fused += _steps(*net, max_rank)
        permutes = permutes[count:]
    return fused


def _shaped(source: Node, sizes: list[int], like: Node) -> Node:
    return source if list(shape(source)) == sizes else add_call(like.graph, aten.reshape.default, (source, sizes), like)


def _net_permute(permutes: list[Permute]) -> Permute | None:
    """The single permute that equals all of `permutes`, or None if the reshapes between them allow none."""
    factors = [(1, math.prod(permutes[0][0]))]
    for sizes, order in permutes:
        if (axes := _group(factors, sizes)) is None:
            return None
        factors = _merged([factor for axis in order for factor in axes[axis]])
    return _as_permute(factors)


def _as_permute(factors: list[Factor]) -> Permute:
    in_source = sorted(factors, reverse=True)
    return [size for _, size in in_source], [in_source.index(factor) for factor in factors]


def _group(factors: list[Factor], sizes: list[int]) -> list[list[Factor]] | None:
    """Assign `factors` to axes of the given sizes, splitting a factor where an axis ends. None if none fits."""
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


def _merged(factors: list[Factor]) -> list[Factor]:
    merged: list[Factor] = []
    for stride, size in factors:
        if merged and merged[-1][0] == stride * size:
            merged[-1] = (stride, merged[-1][1] * size)
        else:
            merged.append((stride, size))
    return merged


def _steps(sizes: list[int], order: list[int], max_rank: int) -> list[Permute]:
    """Permutes of at most `max_rank` axes that together apply `order`."""
    if len(order) <= 1:
        return []
    if len(order) <= max_rank:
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
    return [step, *_steps(*_as_permute(_merged([(strides[axis], sizes[axis]) for axis in order])), max_rank)]
