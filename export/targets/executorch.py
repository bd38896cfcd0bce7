"""Writing a .pte file, for any of ExecuTorch's delegates."""

import operator
from collections import Counter
from typing import Any

import torch

from burstport.bundle import UndelegatedOp

from ..graph import module_name, operator_name, to_exported_program
from .target import ConversionJob, Converted


def write_program(job: ConversionJob, partitioner: Any) -> Converted:
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    edge = to_edge_transform_and_lower(
        to_exported_program(job.program),
        partitioner=[partitioner],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return finish_program(edge, job)


def finish_program(edge: Any, job: ConversionJob) -> Converted:
    """Plan the memory of a partitioned edge program, write it, and say what its delegate left to the CPU."""
    from executorch.exir import ExecutorchBackendConfig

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
    strays = Counter((operator_name(node), module_name(node)) for node in outside)

    program = edge.to_executorch(ExecutorchBackendConfig())
    with job.path.open("wb") as file:
        program.write_to_file(file)
    arena = sum(program.executorch_program.execution_plan[0].non_const_buffer_sizes)
    return Converted(nodes, len(delegates), [UndelegatedOp(*key, count) for key, count in strays.items()], arena)
