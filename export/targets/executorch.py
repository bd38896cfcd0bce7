"""Writing a .pte file, for any of ExecuTorch's delegates."""

import operator
from collections import Counter
from typing import Any

import torch

from burstport.bundle import UndelegatedOp
from burstport.executorch_internals import cached_dim_orders

from ..graph import module_name, operator_name
from ..tags import layer_name
from .target import ConversionJob, Converted

_LAYER_OPERATORS = ("aten.convolution", "aten.linear", "aten.addmm", "aten.mm", "aten.bmm")


def write_program(edge: Any, job: ConversionJob) -> Converted:
    """Plan the memory of a partitioned edge program, write it, and report what its delegate left to the CPU."""
    from executorch.exir import ExecutorchBackendConfig

    from ...runtime.runners.replays.program import missing_kernels

    module = edge.exported_program().graph_module
    calls = [n for n in module.graph.nodes if n.op == "call_function" and n.target is not operator.getitem]
    delegates = [node for node in calls if node.target is torch.ops.higher_order.executorch_call_delegate]
    outside = [node for node in calls if node not in delegates]
    inside = [
        node
        for delegate in delegates
        for node in getattr(module, delegate.args[0].target).original_module.graph.nodes
        if node.op == "call_function"
    ]
    nodes = {node.name: module_name(node) for node in inside + outside}
    counts = Counter((operator_name(node), module_name(node)) for node in outside)
    layers = frozenset(layer_name(node) for node in outside if operator_name(node) in _LAYER_OPERATORS)

    with cached_dim_orders():
        program = edge.to_executorch(ExecutorchBackendConfig())
    plan = program.executorch_program.execution_plan[0]
    if missing := missing_kernels(plan):
        raise NotImplementedError(f"the runtime has no kernel for {missing[0]}")
    with job.path.open("wb") as file:
        program.write_to_file(file)
    undelegated = [UndelegatedOp(*key, count) for key, count in counts.items()]
    return Converted(nodes, len(delegates), undelegated, sum(plan.non_const_buffer_sizes), layers)
