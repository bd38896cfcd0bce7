"""Running a graph while observing the result of each node."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Interpreter, Node

Inputs = Sequence[Tensor]


def watch(program: GraphModule, inputs: Inputs, look: Callable[[Node, Any], None]) -> list[Tensor]:
    """Run `program`, calling `look(node, result)` after each node. Returns the outputs."""

    class Watcher(Interpreter):
        def run_node(self, node: Node) -> Any:
            result = super().run_node(node)
            look(node, result)
            return result

    with torch.no_grad():
        return Watcher(program).run(*inputs)


def copy_of(program: GraphModule) -> GraphModule:
    """Copy the graph. The copy's nodes keep their names and tags, and its constants share the original's memory."""
    graph = Graph()
    graph.output(graph.graph_copy(program.graph, {}))
    return GraphModule(program, graph)
