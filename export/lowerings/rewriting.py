"""What a lowering is, and the loop that applies a list of them."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from burstport.torch_internals import trace_operators

from ..capture import decompositions
from ..graph import arguments, blank, copy_calls, tidy


@dataclass(frozen=True)
class Lowering:
    """A rewrite of the operators in `ops`.

    `rewrite` inserts a replacement for a node and returns it, as a list if the operator has several results. It
    returns None to leave the node in the graph.
    """

    name: str
    ops: tuple[Any, ...]
    rewrite: Callable[[Node], Any]


def lowering(
    name: str, *ops: Any, when: Callable[[Node], Any] = lambda node: True
) -> Callable[[Callable[..., Any]], Lowering]:
    """Make a lowering of a PyTorch function that takes all of the operator's arguments, in order.

    `when` says whether a node qualifies; a dict that it returns is passed on as keywords.
    """

    def decorate(function: Callable[..., Any]) -> Lowering:
        def rewrite(node: Node) -> Any:
            if not (verdict := when(node)):
                return None
            keywords = verdict if isinstance(verdict, dict) else {}
            return trace_in(node, lambda *args: function(*args, **keywords), tuple(arguments(node).values()))

        return Lowering(name, ops, rewrite)

    return decorate


def only(rule: Lowering, when: Callable[[Node], Any]) -> Lowering:
    """The same lowering, restricted to the nodes for which `when` is true."""
    return replace(rule, rewrite=lambda node: rule.rewrite(node) if when(node) else None)


def made_by(node: Node, *lowerings: Lowering) -> bool:
    """Whether one of `lowerings` inserted this node, or a node that this one replaced."""
    return any(rule.name in node.meta.get("lowered_by", ()) for rule in lowerings)


def trace_in(node: Node, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Trace `function(*args)` into the graph, and return its result's node. Nodes in `args` stand for their tensors.

    The new nodes take their module and source line from `node`.
    """
    inputs: list[Node] = []
    map_arg(args, inputs.append)

    def on_tensors(*tensors: torch.Tensor) -> Any:
        supply = iter(tensors)
        return function(*map_arg(args, lambda _: next(supply)))

    traced = trace_operators(on_tensors, [blank(source, "cpu") for source in inputs], decompositions()).graph
    known = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
    return copy_calls(traced, node.graph, known, lambda _: node.meta.get("custom", {}))


def lower(program: GraphModule, lowerings: Sequence[Lowering]) -> Counter[str]:
    """Rewrite `program` in place, and count each lowering's uses.

    A node gets the first lowering that takes it. What that inserts is lowered in turn, though never by the same one.
    """
    used: Counter[str] = Counter()
    node = next(iter(program.graph.nodes))
    while node.op != "output":
        before, history = node.prev, node.meta.get("lowered_by", frozenset())
        for rule in lowerings:
            if node.target not in rule.ops or made_by(node, rule) or not node.users:
                continue
            with program.graph.inserting_before(node):
                replacement = rule.rewrite(node)
            if replacement is not None:
                inserted = before.next
                while inserted is not node:
                    inserted.meta["lowered_by"] = history | {rule.name}
                    inserted = inserted.next
                _replace(node, replacement)
                used[rule.name] += 1
                node = before
                break
        node = node.next
    tidy(program)
    return used


def _replace(node: Node, replacement: Any) -> None:
    if isinstance(replacement, Node):
        node.replace_all_uses_with(replacement)
    else:
        for user in list(node.users):
            assert user.target is operator.getitem
            user.replace_all_uses_with(replacement[user.args[1]])
            node.graph.erase_node(user)
    node.graph.erase_node(node)
