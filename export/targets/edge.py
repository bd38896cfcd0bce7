"""Writing our graph in ExecuTorch's Edge dialect, without tracing it again.

`torch.export` and `to_edge` trace a graph a dozen times between them, which would be half of an export's time. Ours is
functional Core ATen already, so most nodes only change their name. The rest go through `to_edge`, each kind once.
"""

import functools
import operator
from collections.abc import Collection, Hashable
from typing import Any

import torch
from executorch.exir import EdgeProgramManager, to_edge
from executorch.exir.pass_base import ExportPass, PassResult
from executorch.exir.passes.fold_redundant_qdq_pass import FoldRedundantDequantizeQuantizePass
from executorch.exir.passes.replace_aten_with_edge_pass import aten_to_edge
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from burstport.executorch_internals import default_decomposition_table, edge_verifier, unchecked_edge_config
from burstport.torch_internals import (
    assemble_program,
    fake_like,
    fake_tensor_mode,
    is_operator,
    map_tensors,
    operator_schema,
)

from ..graph import aten, calls, copy_of_output, dtype, is_constant, outputs, to_exported_program, value

_COPYING_VIEWS: dict[Any, Any] = {
    aten.reshape.default: aten.view_copy.default,
    aten.permute.default: aten.permute_copy.default,
    aten.slice.Tensor: aten.slice_copy.Tensor,
}
_PROMOTED = (aten.add, aten.sub, aten.mul, aten.div, aten.minimum)  # `to_edge` casts their operands to one dtype


class LiftedGraph:
    """A copy of `program` whose constants are inputs, as they are in an `ExportedProgram`."""

    def __init__(self, program: GraphModule) -> None:
        self.graph, self.mode = Graph(), fake_tensor_mode()
        self.buffers: dict[str, Tensor] = {}
        known = {node: self._add_buffer(value(node), node) for node in program.graph.nodes if is_constant(node)}
        for node in program.graph.nodes:
            if node.op in ("placeholder", "call_function"):
                target = _COPYING_VIEWS.get(node.target, node.target)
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

    def to_edge(self, preserved: Collection[Any]) -> EdgeProgramManager:
        """Convert the graph in place. The operators in `preserved` are not decomposed."""
        config, kinds = unchecked_edge_config(list(preserved)), dict[Hashable, list[Node]]()
        for node in [x for x in self.graph.nodes if x.op == "call_function" and x.target is not operator.getitem]:
            if not _only_changes_name(node, preserved):
                kinds.setdefault(_kind(node), []).append(node)
            else:
                node.target = aten_to_edge(node.target)
        if kinds:
            self._convert(list(kinds.values()), config)
        for handle, node in enumerate((x for x in self.graph.nodes if x.op == "call_function"), 1):
            node.meta["debug_handle"] = handle
        FoldRedundantDequantizeQuantizePass().call(GraphModule(nn.Module(), self.graph))
        return EdgeProgramManager(assemble_program(self.graph, self.buffers, edge_verifier(config)), None, config)

    def _convert(self, kinds: list[list[Node]], config: Any) -> None:
        """Replace each node by what `to_edge` makes of the first of its kind."""
        edge = to_edge(to_exported_program(_side_by_side([nodes[0] for nodes in kinds])), compile_config=config)
        program = edge.exported_program()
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


@functools.cache
def _decomposed() -> frozenset[Any]:
    return frozenset(default_decomposition_table().keys())


def _is_kept(target: Any) -> bool:
    """Whether `to_edge` neither decomposes this operator nor replaces it."""
    is_known = torch.Tag.core in target.tags or target.namespace != "aten"
    is_replaced = target.is_view or target in (aten._to_copy.default, aten.clone.default)
    return is_known and not is_replaced and target not in _decomposed()


def _only_changes_name(node: Node, preserved: Collection[Any]) -> bool:
    target: Any = node.target
    if target in _COPYING_VIEWS.values():
        return True
    if not (_is_kept(target) or (target in preserved and not target.is_view)):
        return False
    for at, argument in enumerate(operator_schema(target).arguments):
        given = node.args[at] if at < len(node.args) else node.kwargs.get(argument.name)
        if isinstance(argument.type, torch.TensorType) and not isinstance(given, Node):
            return False  # a number, which has to become a tensor
    return target.overloadpacket not in _PROMOTED or all(dtype(x) == dtype(node) for x in node.all_input_nodes)


def _operands(node: Node) -> list[Node]:
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def _results(node: Node) -> list[Any]:
    """The positions of the results that are used, or [None] for an operator with one result."""
    return [None] if isinstance(node.meta["val"], Tensor) else sorted({user.args[1] for user in node.users})


def _call(node: Node) -> Hashable:
    """A key that is equal for calls with results of the same shape, strides and dtype."""

    def layout(x: Tensor) -> tuple[Any, ...]:
        return tuple(x.shape), x.stride(), x.dtype

    return node.target, repr(map_arg((node.args, node.kwargs), lambda x: map_tensors(layout, x.meta["val"])))


def _kind(node: Node) -> Hashable:
    return _call(node), tuple(_results(node))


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


class WithoutRetracing(ExportPass):
    """A base for passes that edit a graph in place, and then trace it again only to bring its shapes up to date."""

    def call(self, graph_module: GraphModule) -> PassResult:
        known = graph_module.meta.setdefault("results_by_call", {})
        mode = next(x.meta["val"].fake_mode for x in reversed(graph_module.graph.find_nodes(op="placeholder")))
        mode.allow_non_fake_inputs = True
        for node in graph_module.graph.nodes:
            if is_constant(node) or (node.op == "placeholder" and not hasattr(node.meta["val"], "fake_mode")):
                node.meta["val"] = fake_like(value(node) if is_constant(node) else node.meta["val"], mode)
        for node in calls(graph_module):
            if (call := _call(node)) not in known:
                args, kwargs = map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
                with mode:
                    known[call] = node.target(*args, **kwargs)  # type: ignore[operator]
            node.meta = node.meta | {"val": known[call]}  # a pass may have given two nodes one dict
        return PassResult(graph_module, True)


def without_retracing(step: Any) -> Any:
    """The class of pass `step`, based on `WithoutRetracing` unless it does its work while tracing."""
    edits_in_place = step.call_operator is ExportPass.call_operator and step.call is not ExportPass.call
    return type(step.__name__, (step, WithoutRetracing), {}) if edits_in_place else step
