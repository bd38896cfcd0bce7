"""Keeping what needs fp32 away from a delegate that computes everything in fp16."""

from collections.abc import Callable
from typing import Any

from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from .accelerators import needs_fp32


class HalfPartitioner(Partitioner):
    def __init__(self, stock: Partitioner) -> None:
        super().__init__()
        self.stock = stock

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], Callable[[Node], bool]]:
        operators, stock_filter = self.stock.ops_to_not_decompose(ep)
        return operators, lambda node: not needs_fp32(node) and (stock_filter is None or stock_filter(node))

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        specs = list(self.stock.partition(exported_program).partition_tags.values())
        offered = {node for node in exported_program.graph.nodes if node.meta.pop("delegation_tag", None)}
        support = create_op_support(
            lambda _, node: node in offered and node.op == "call_function" and not needs_fp32(node)
        )
        parts = CapabilityBasedPartitioner(exported_program.graph_module, support, True).propose_partitions()
        for part in parts:
            for node in part.nodes:
                node.meta["delegation_tag"] = f"half{part.id}"
        tag_constant_data(exported_program)
        return PartitionResult(exported_program, {f"half{part.id}": specs[0] for part in parts})
