"""Handing a graph to ExecuTorch's XNNPACK delegate. Only the conversion is changed; the runtime is the stock one."""

import operator
from unittest.mock import patch

from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import Partition

from ..quantization.xnnpack import CONFIGS
from .xnnpack_passes import VIEW, LeanPasses


def delegate(exported: ExportedProgram) -> EdgeProgramManager:
    """`to_edge_transform_and_lower` with one round of decompositions for its three: the graph has had them."""
    partitioner = InOrderPartitioner(CONFIGS)
    whole, is_taken = partitioner.ops_to_not_decompose(exported)
    refused = {node.target for node in exported.graph.nodes if node.target in whole and not is_taken(node)}
    config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=[op for op in whole if op not in refused])
    with patch.object(xnnpack_preprocess, "XNNPACKPassManager", LeanPasses):  # it has no other way to choose passes
        return to_edge(exported, compile_config=config).to_backend(partitioner)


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
        parts = [nodes if len(runs) == 1 else _without_outer_views(nodes) for _, nodes in sorted(runs.items())]
        return [Partition(number, nodes) for number, nodes in enumerate(filter(None, parts))]


def _without_outer_views(nodes: list[Node]) -> list[Node]:
    """Reshaping a call's input or output is a copy inside the delegate, and free outside it."""
    inside = set(nodes)
    return [n for n in nodes if n.target != VIEW or (n.args[0] in inside and not inside.isdisjoint(n.users))]
