"""Cutting a graph into XNNPACK delegate calls without reordering it."""

import operator

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import Partition


class InOrderPartitioner(XnnpackPartitioner):
    """Each run of supported operators is one call.

    The stock partitioner makes as few calls as it can. That moves all strips' row lookups to the front, where they
    fill the arena and leave the cache; it also takes quadratic time.
    """

    def generate_partitions(self, ep: ExportedProgram) -> list[Partition]:
        groups = self.get_matched_nodes_from_configs(ep)
        supported = {node for group in groups for node in group}
        run_of: dict[Node, int] = {}
        run = 0
        for node in ep.graph.nodes:
            run += node.op == "call_function" and node not in supported and node.target is not operator.getitem
            run_of[node] = run
        runs: dict[int, list[Node]] = {}
        for group in groups:  # a group, such as a convolution with its weights, must stay together
            runs.setdefault(max(run_of[node] for node in group), []).extend(group)
        return [Partition(number, nodes) for number, (_, nodes) in enumerate(sorted(runs.items()))]
