"""Keeping nodes away from an ExecuTorch delegate that would accept them, and then refuse or spoil them."""

import operator
from collections.abc import Callable
from typing import Any

from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support


class FilteredPartitioner(Partitioner):
    """Delegates what the `stock` partitioner would, except the nodes for which `withhold` is true."""

    def __init__(self, stock: Partitioner, withhold: Callable[[Node], Any]) -> None:
        super().__init__()
        self.stock, self.withhold = stock, withhold

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], Callable[[Node], bool]]:
        operators, stock_filter = self.stock.ops_to_not_decompose(ep)
        return operators, lambda node: not self.withhold(node) and (stock_filter is None or stock_filter(node))

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result, nodes = self.stock.partition(exported_program), exported_program.graph.nodes
        offered = [node for node in nodes if node.op == "call_function" and node.meta.get("delegation_tag")]
        accepted = {node for node in offered if not self.withhold(node)}
        # The elements of a node with several results cannot be picked out on the other side of a call.
        accepted -= {node for node in accepted if node.target is operator.getitem and node.args[0] not in accepted}
        if len(accepted) == len(offered):
            return result
        for node in nodes:
            node.meta.pop("delegation_tag", None)
        support = create_op_support(lambda _, node: node in accepted)
        parts = CapabilityBasedPartitioner(exported_program.graph_module, support, True).propose_partitions()
        for part in parts:
            for node in part.nodes:
                node.meta["delegation_tag"] = f"filtered{part.id}"
        tag_constant_data(exported_program)
        spec = next(iter(result.partition_tags.values()))
        return PartitionResult(exported_program, {f"filtered{part.id}": spec for part in parts})
