"""Handing our graph to a converter, without tracing all of it again.

`torch.export` and a converter's own passes trace a graph several times, which would be most of an export's time. Ours
is functional ATen already, and repeats itself. So each kind of call is traced once, and the result is copied.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from burstport.torch_internals import (
    assemble_program,
    fake_like,
    fake_tensor_mode,
    is_operator,
    map_tensors,
    operator_schema,
)

from ..graph import aten, copy_of_output, is_constant, outputs, to_exported_program, value

Prepare = Callable[[ExportedProgram], ExportedProgram]  # a converter's decompositions and other local rewrites
_MOVES = (aten.view.default, aten.permute.default, aten.slice.Tensor)  # which every converter takes as they are


class LiftedGraph:
    """A copy of `program` whose constants are inputs, as they are in an `ExportedProgram`."""

    renamed: Mapping[Any, Any] = {aten.reshape.default: aten.view.default}

    def __init__(self, program: GraphModule) -> None:
        self.graph, self.mode = Graph(), fake_tensor_mode()
        self.buffers: dict[str, Tensor] = {}
        known = {node: self._add_buffer(value(node), node) for node in program.graph.nodes if is_constant(node)}
        for node in program.graph.nodes:
            if node.op in ("placeholder", "call_function"):
                target = self.renamed.get(node.target, node.target)
                args, kwargs = map_arg((_without_defaults(node), node.kwargs), known.__getitem__)
                copy = self.graph.create_node(node.op, target, args, kwargs)
                known[node] = self._described(copy, node.meta["val"], node)
        results: list[Node] = []
        for result in map(known.__getitem__, outputs(program)):
            if result.op == "placeholder" or result in results:
                result = self._described(self.graph.call_function(*copy_of_output(result)), result.meta["val"], result)
            results.append(result)
        self.graph.output(tuple(results))

    def exported(self) -> ExportedProgram:
        """The program in the ATen dialect. It shares this graph."""
        return assemble_program(self.graph, self.buffers)

    def prepared(self, prepare: Prepare) -> ExportedProgram:
        """What `prepare` would make of the whole program. Mutates the graph."""
        self.rewrite([node for node in self.calls() if node.target not in _MOVES], prepare)
        return self.exported()

    def calls(self) -> list[Node]:
        return [x for x in self.graph.nodes if x.op == "call_function" and x.target is not operator.getitem]

    def rewrite(self, chosen: Iterable[Node], prepare: Prepare) -> None:
        """Replace each of the `chosen` nodes by what `prepare` makes of the first of its kind."""
        by_kind: dict[Hashable, list[Node]] = {}
        for node in chosen:
            by_kind.setdefault((call_key(node), tuple(_results(node))), []).append(node)
        if not (kinds := list(by_kind.values())):
            return
        program = prepare(to_exported_program(_side_by_side([nodes[0] for nodes in kinds])))
        tensors, inputs, constants = {**program.state_dict, **program.constants}, [], dict[Node, Tensor]()
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.target is None:
                inputs.append(node)
            else:
                constants[node] = tensors[spec.target]

        def copied(source: Node, known: dict[Node, Node], origin: Node) -> Node:
            if source in constants and source not in known:
                with self.graph.inserting_before(next(iter(self.graph.nodes))):
                    known[source] = self._add_buffer(constants[source], origin)
            elif source not in known:
                args, kwargs = map_arg((source.args, source.kwargs), lambda x: copied(x, known, origin))
                copy = self.graph.create_node("call_function", source.target, args, kwargs)
                known[source] = self._described(copy, source.meta["val"], origin)
            return known[source]

        supply, produced = iter(inputs), iter(outputs(program.graph_module))
        plans = [
            ([next(supply) for _ in _operands(first)], {at: next(produced) for at in _results(first)})
            for first, *_ in kinds
        ]
        for nodes, (operands, results) in zip(kinds, plans, strict=True):
            for node in nodes:
                known = dict(zip(operands, _operands(node), strict=True))
                for old in [node] if None in results else list(node.users):
                    with self.graph.inserting_before(node):
                        old.replace_all_uses_with(copied(results[None if old is node else old.args[1]], known, node))
                    if old is not node:
                        self.graph.erase_node(old)
                self.graph.erase_node(node)
        for node in self.graph.find_nodes(op="placeholder"):
            if node.name in self.buffers and not node.users:
                del self.buffers[node.name]
                self.graph.erase_node(node)

    def _add_buffer(self, tensor: Tensor, origin: Node) -> Node:
        node = self.graph.placeholder(f"b_constant_{len(self.buffers)}")
        self.buffers[node.name] = tensor
        return self._described(node, tensor, origin)

    def _described(self, node: Node, result: Any, origin: Node) -> Node:
        node.meta["val"] = map_tensors(functools.partial(fake_like, mode=self.mode), result)
        node.meta["custom"] = dict(origin.meta.get("custom", {}))
        return node


def _without_defaults(node: Node) -> tuple[Any, ...]:
    """The arguments as a trace records them, which is how converters expect them: with no trailing defaults."""
    args, schema = list(node.args), operator_schema(node.target).arguments if is_operator(node.target) else ()
    while args and schema and (last := schema[len(args) - 1]).has_default_value() and args[-1] == last.default_value:
        args.pop()
    return tuple(args)


def _operands(node: Node) -> list[Node]:
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def _results(node: Node) -> list[Any]:
    """The positions of the results that are used, or [None] for an operator with one result."""
    return [None] if isinstance(node.meta["val"], Tensor) else sorted({user.args[1] for user in node.users})


def call_key(node: Node) -> Hashable:
    """A key that is equal for calls with results of the same shape, strides and dtype."""

    def layout(x: Tensor) -> tuple[Any, ...]:
        return tuple(x.shape), x.stride(), x.dtype

    return node.target, repr(map_arg((node.args, node.kwargs), lambda x: map_tensors(layout, x.meta["val"])))


def _side_by_side(nodes: list[Node]) -> GraphModule:
    """A graph that makes each of these calls on inputs of its own."""
    graph, results = Graph(), []
    inputs = [graph.placeholder(f"input_{at}") for at in range(sum(len(_operands(node)) for node in nodes))]
    supply = iter(inputs)

    def stand_in(operand: Node) -> Node:
        (placeholder := next(supply)).meta["val"] = operand.meta["val"]
        return placeholder

    for node in nodes:
        call = graph.create_node("call_function", node.target, *map_arg((node.args, node.kwargs), stand_in))
        results += [call if at is None else graph.call_function(operator.getitem, (call, at)) for at in _results(node)]
    graph.output(results)
    return GraphModule(nn.Module(), graph)
