"""Replacing an Edge program's partitions by delegate calls, in one pass over the graph.

ExecuTorch's `to_backend` copies, sorts and compiles the whole graph again for each partition. A network with many
lookups has hundreds of those.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from burstport.torch_internals import assemble_program


class _Outline:
    """Stands for a compiled partition's program, which later passes run again only to learn its results' shapes."""

    def __init__(self, graph: Graph, results: Sequence[Tensor]) -> None:
        self.graph, self.results = graph, [(x.shape, x.dtype) for x in results]

    def module(self) -> Callable[..., tuple[Tensor, ...]]:
        return lambda *_: tuple(torch.empty(shape, dtype=dtype) for shape, dtype in self.results)


def delegate_partitions(
    program: ExportedProgram, partitions: Iterable[Iterable[Node]], backend: Any, compile_specs: Sequence[Any]
) -> ExportedProgram:
    """A copy of `program`, whose constants are buffers, with each partition compiled by the class `backend`."""
    nodes, root, graph = list(program.graph.nodes), nn.Module(), Graph()
    constants = {node: program.state_dict[node.name] for node in nodes if node.name in program.state_dict}
    number_of = {node: at for at, part in enumerate(partitions) for node in part if node.op == "call_function"}
    parts: dict[int, list[Node]] = {}
    for node in filter(number_of.__contains__, nodes):
        parts.setdefault(number_of[node], []).append(node)
    known: dict[Node, Node] = {}

    def copied(node: Node) -> Node:
        if node in number_of and node not in known:
            call_delegate(number_of[node])
        elif node not in known:
            known[node] = graph.node_copy(node, copied)
        return known[node]

    def call_delegate(number: int) -> None:
        part, inputs, results = _cut_out(parts[number], constants, program.verifier)
        compiled = backend.preprocess(part, compile_specs)
        lowered = LoweredBackendModule(
            _Outline(part.graph, [x.meta["val"] for x in results]),
            backend.__name__,
            compiled.processed_bytes,
            list(compile_specs),
            compiled.data_store_output,
        )
        lowered.meta = {"debug_handle_map": compiled.debug_handle_map}
        root.add_module(name := f"lowered_module_{number}", lowered)
        operands = [*map(copied, inputs)]
        call = graph.call_function(torch.ops.higher_order.executorch_call_delegate, (graph.get_attr(name), *operands))
        call.meta.update(val=[x.meta["val"] for x in results], debug_handle=len(nodes) + number)
        for at, result in enumerate(results):
            known[result] = graph.call_function(operator.getitem, (call, at))
            known[result].meta.update(result.meta)

    for node in nodes:
        is_delegated = node in number_of or (node in constants and all(user in number_of for user in node.users))
        if not is_delegated or (node in number_of and node is parts[number_of[node]][-1]):
            copied(node)
    buffers = {node.name: tensor for node, tensor in constants.items() if node in known}
    return assemble_program(graph, buffers, program.verifier, root)


def _cut_out(
    nodes: list[Node], constants: dict[Node, Tensor], verifier: Any
) -> tuple[ExportedProgram, list[Node], list[Node]]:
    """A program of `nodes` that owns their constants, with the nodes that are its inputs and its outputs."""
    inside, graph, known = set(nodes), Graph(), dict[Node, Node]()
    operands = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
    own, inputs = [x for x in operands if x in constants], [x for x in operands if x not in constants]
    for node in (*own, *inputs):
        known[node] = graph.placeholder(node.name)
        known[node].meta.update(node.meta)
    for node in nodes:
        known[node] = graph.node_copy(node, known.__getitem__)
    results = [node for node in nodes if not inside.issuperset(node.users)]
    graph.output(tuple(known[node] for node in results))
    return assemble_program(graph, {known[x].name: constants[x] for x in own}, verifier), inputs, results
