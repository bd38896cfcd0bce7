"""From a PyTorch module to the graph of graph.py."""

import functools
import re
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from burstport.errors import BurstportError, describe_error
from burstport.torch_internals import is_control_flow, recording_stack_traces, tree_leaves

from . import blockers
from .blockers import Blocker, Refusal, is_users_file, locate, source_line
from .dry_run import DryRun, Replay, draws_random_numbers
from .graph import add_constant, aten, copy_calls, is_constant, tidy, value
from .masked_assignment import rewrite_masked_assignments

# Left whole, because a lowering or a converter does better with them than with PyTorch's decomposition.
KEPT_WHOLE = (
    aten.scaled_dot_product_attention.default,
    aten.upsample_bilinear2d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_bicubic2d.vec,
    aten.upsample_trilinear3d.vec,
    aten.pixel_shuffle.default,
    aten.pixel_unshuffle.default,
    aten.im2col.default,
    aten.col2im.default,
    aten.unfold.default,
    aten.roll.default,
    aten.select_scatter.default,
    aten.softplus.default,
    aten.hardswish.default,
    aten.prelu.default,
    aten.max_pool2d.default,
    aten.replication_pad2d.default,
    aten.reflection_pad2d.default,
    aten.grid_sampler_2d.default,
    aten.eye.default,  # from 256 rows, its decomposition needs a dtype that PyTorch cannot count in
    aten.eye.m,
)
_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
BRANCH_POLICIES = ("refuse", "traced")


@functools.cache
def decompositions() -> dict[Any, Any]:
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if op not in KEPT_WHOLE and op.namespace == "aten"}


def capture(module: nn.Module, inputs: Sequence[Tensor], *, branches: str = "refuse") -> GraphModule:
    """Trace `module` at the shapes of `inputs`, or list all that prevents it. The graph returns a flat list of tensors.

    With `branches="traced"`, a branch on the data keeps the side that `inputs` take. The graph's
    `meta["traced_branches"]` then says where each such branch is.
    """
    if branches not in BRANCH_POLICIES:
        raise BurstportError(f"branches cannot be {branches!r}. Choose from {', '.join(BRANCH_POLICIES)}.")
    dry_run, failure = DryRun(module), None
    try:
        with torch.no_grad():
            dry_run.run(inputs)
            exported = _trace(module, inputs, Replay(dry_run.answers))
    except BurstportError, MemoryError:
        raise
    except Exception as error:
        failure, found = error, [*dry_run.suspects, _explain(error, module)]
    else:
        rewrite_masked_assignments(exported.graph)
        found = list(filter(None, map(_blocker, _drop_dead_nodes(exported.graph))))
    assumed = [x for x in dry_run.blockers if branches == "traced" and x.problem == blockers.BRANCH]
    if found := [x for x in dry_run.blockers if x not in assumed] + found:
        raise Refusal([*found, *_state_blockers(dry_run.kept_state())]) from failure
    program = _own_graph(exported)
    program.meta["traced_branches"] = list({x.source: x.place for x in assumed}.values())
    return program


def _trace(module: nn.Module, inputs: Sequence[Tensor], replay: Replay) -> ExportedProgram:
    """Hooks switch `replay` on inside the modes of `torch.export`, so that it sees the network's calls unaltered."""
    with ExitStack() as hooks, ExitStack() as modes:

        def enter(*_: Any) -> None:
            modes.enter_context(replay)

        def leave(_: nn.Module, __: Any, result: Any) -> Any:
            modes.close()
            return replay.current(result)

        hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True))
        hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        with torch.fx.traceback.preserve_node_meta(), recording_stack_traces(True):  # the source lines
            exported = torch.export.export(module, tuple(inputs), strict=False)
    return exported.run_decompositions(decompositions())


def _drop_dead_nodes(graph: Graph) -> list[Node]:
    """Erase what no output needs, assertions included, and return the calls that are left."""
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)
    return [node for node in graph.nodes if node.op == "call_function"]


def _own_graph(exported: ExportedProgram) -> GraphModule:
    program = GraphModule(nn.Module(), Graph())
    graph, known = program.graph, dict[Node, Any]()
    tensors = {**exported.state_dict, **exported.constants}
    placeholders = list(
        zip(exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True)
    )
    for node, spec in placeholders:
        if spec.kind == InputKind.USER_INPUT:
            known[node] = graph.placeholder(f"input_{len(known)}")
            known[node].meta["val"] = node.meta["val"]
    for node, spec in placeholders:
        if spec.kind != InputKind.USER_INPUT:
            known[node] = add_constant(graph, tensors[spec.target], learned=spec.kind == InputKind.PARAMETER)

    results, stateful = [], []
    copied = copy_calls(exported.graph, graph, known, _origin)
    for result, output in zip(copied, exported.graph_signature.output_specs, strict=True):
        if output.kind == OutputKind.USER_OUTPUT and isinstance(result, Node):
            results.append(result)
        elif output.kind in _MUTATIONS and not (is_constant(result) and value(result).equal(tensors[output.target])):
            stateful.append(output.target)  # masking a weight again, which leaves it as it was, is no state
    if stateful:
        raise Refusal(_state_blockers(stateful))
    if not results:
        raise BurstportError("The network returns no tensor, so there is nothing to export.")
    graph.output(results)
    tidy(program)
    return program


def _state_blockers(names: Sequence[str]) -> list[Blocker]:
    return [Blocker("", "", blockers.STATE.format(", ".join(names)))] if names else []


def _origin(node: Node) -> dict[str, str]:
    """A `.pt2` file's nodes have no source line of ours, but keep the stack trace of their first export."""
    modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [source_line(file, line) for file, line in lines if is_users_file(file)]
    source = node.meta.get("custom", {}).get("source") or (own[-1] if own else "")
    return {"module": modules[-1] if modules else "", "source": source}


def _is_symbolic(node: Node) -> bool:
    results = tree_leaves(node.meta.get("val"))
    numbers = [size for x in results for size in (x.shape if isinstance(x, Tensor) else [x])]
    return any(isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) for x in numbers)


def _blocker(node: Node) -> Blocker | None:
    """A size that depends on the data is blamed where it first appears."""
    if is_control_flow(node.target):
        problem = blockers.CONTROL_FLOW
    elif _is_symbolic(node) and not any(map(_is_symbolic, node.all_input_nodes)):
        problem = blockers.PYTHON_VALUE if node.target is aten._local_scalar_dense.default else blockers.DYNAMIC_SHAPE
    elif draws_random_numbers(node.target, node.args):
        problem = blockers.RANDOM
    else:
        return None
    return Blocker(**_origin(node), problem=problem)


def _explain(error: Exception, network: nn.Module) -> Blocker:
    if isinstance(error, GuardOnDataDependentSymNode):
        problem = "needs a size or a number that depends on the data. Keep shapes fixed, and numbers in tensors"
    else:
        problem = f"cannot be traced: {describe_error(error)}. Write that step with PyTorch operators"
    return locate(problem, traceback.walk_tb(error.__traceback__), network)
