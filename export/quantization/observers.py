"""Running a graph while looking at what each node makes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Interpreter, Node

Inputs = Sequence[Tensor]


def watch(program: GraphModule, inputs: Inputs, look: Callable[[Node, Any], None]) -> list[Tensor]:
    class Watcher(Interpreter):
        def run_node(self, node: Node) -> Any:
            result = super().run_node(node)
            look(node, result)
            return result

    with torch.no_grad():
        return Watcher(program).run(*inputs)


def copy_of(program: GraphModule) -> GraphModule:
    """Its nodes have the same names, and its constants the same memory."""
    graph = Graph()
    graph.output(graph.graph_copy(program.graph, {}))
    return GraphModule(program, graph)
