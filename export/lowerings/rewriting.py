"""What a lowering is, and the loop that applies a list of them."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from burstport.errors import describe_error
from burstport.torch_internals import trace_operators

from ..capture import decompositions
from ..graph import (
    OperatorRefused,
    arguments,
    blank,
    copy_calls,
    describe_origin,
    dtype,
    fold,
    is_constant,
    operator_name,
    shape,
    tidy,
)

_traces: WeakKeyDictionary[Graph, dict[Hashable, GraphModule]] = WeakKeyDictionary()  # while a graph is being lowered


@dataclass(frozen=True)
class Lowering:
    """A rewrite of the operators in `ops`.

    `rewrite` inserts a replacement for a node and returns it, as a list if the operator has several results. It
    returns None to leave the node in the graph, or the node itself after inserting new operands for it.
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
            args = tuple(arguments(node).values())
            return trace_in(node, functools.partial(function, **keywords), args, key=(function, repr(keywords)))

        return Lowering(name, ops, rewrite)

    return decorate


def by_formula(name: str, formulas: Mapping[Any, Callable[..., Any]]) -> Lowering:
    """Make one lowering of several operators, each with a function that takes its arguments in order."""
    return Lowering(
        name, tuple(formulas), lambda node: trace_in(node, formulas[node.target], tuple(arguments(node).values()))
    )


def only(rule: Lowering, when: Callable[[Node], Any]) -> Lowering:
    """The same lowering, restricted to the nodes for which `when` is true."""
    return replace(rule, rewrite=lambda node: rule.rewrite(node) if when(node) else None)


def made_by(node: Node, *lowerings: Lowering) -> bool:
    """Whether one of `lowerings` inserted this node, or a node that this one replaced."""
    return any(rule.name in node.meta.get("lowered_by", ()) for rule in lowerings)


def trace_in(node: Node, function: Callable[..., Any], args: tuple[Any, ...], key: Hashable = None) -> Any:
    """Trace `function(*args)` into the graph, and return its result's node. Nodes in `args` stand for their tensors.

    The new nodes take their module and source line from `node`. Within a graph, calls with the same `key` and arguments
    of the same shapes share one trace.
    """
    inputs: list[Node] = []
    map_arg(args, inputs.append)

    def on_tensors(*tensors: torch.Tensor) -> Any:
        supply = iter(tensors)
        return function(*map_arg(args, lambda _: next(supply)))

    traces = _traces.setdefault(node.graph, {}) if key else {}
    call = key, repr(map_arg(args, lambda x: (shape(x), dtype(x))))
    if call not in traces:
        traces[call] = trace_operators(on_tensors, [blank(source, "cpu") for source in inputs], decompositions())
    traced = traces[call].graph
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
            if (replacement := _rewrite(node, rule)) is not None:
                inserted = before.next
                while inserted is not node:
                    inserted.meta["lowered_by"] = history | {rule.name}
                    inserted = inserted.next
                if replacement is node:
                    node.meta["lowered_by"] = history | {rule.name}
                else:
                    _replace(node, replacement)
                used[rule.name] += 1
                node = before
                break
        node = node.next
    _traces.pop(program.graph, None)
    tidy(program)
    return used


def _rewrite(node: Node, rule: Lowering) -> Any:
    try:
        with node.graph.inserting_before(node):
            return rule.rewrite(node)
    except (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
        raise OperatorRefused(
            f"Cannot export: the lowering {rule.name} cannot take {operator_name(node)} in "
            f"{describe_origin(node.meta.get('custom', {}))}: {describe_error(error)}. "
            "Write that step with other operators, or try another target."
        ) from error


def _replace(node: Node, replacement: Any) -> None:
    """Put `replacement` in the place of `node`, and fold whatever then depends only on constants."""
    if not isinstance(replacement, Node):
        for user in list(node.users):
            assert user.target is operator.getitem
            if user.users:
                _replace(user, replacement[user.args[1]])
            else:
                node.graph.erase_node(user)
        node.graph.erase_node(node)
        return
    users = node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)
    for user in users if is_constant(replacement) else ():
        if user.op == "call_function" and user.users and all(map(is_constant, user.all_input_nodes)):
            with user.graph.inserting_before(user):
                _replace(user, fold(user.graph, user.target, user.args, user.kwargs, user.all_input_nodes))
