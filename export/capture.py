"""From a PyTorch module to the graph of graph.py."""

import functools
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from burstport.errors import BurstportError
from burstport.torch_internals import is_control_flow

from .graph import add_constant, aten, copy_calls, describe_origin, tidy

# Left whole, because a lowering or a converter does better with them than with PyTorch's decomposition.
KEPT_WHOLE = (
    aten.scaled_dot_product_attention.default,
    aten.upsample_bilinear2d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_bicubic2d.vec,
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
)
_TORCH = str(Path(torch.__file__).parent)


class _KeepWeights(torch.overrides.TorchFunctionMode):
    """Ignore `weight.data = ...`, with which re-parameterized networks refresh their merged kernels on every call.

    The module has already run, so the values are in place; tracing would replace them with fake tensors.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__set__ and isinstance(args[0], nn.Parameter):  # type: ignore[attr-defined]
            return None
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()  # the same values, but tracing can follow them
        return func(*args, **kwargs or {})


@functools.cache
def decompositions() -> dict[Any, Any]:
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if op not in KEPT_WHOLE and op.namespace == "aten"}


def capture(module: nn.Module, inputs: Sequence[Tensor]) -> GraphModule:
    """Trace `module` at the shapes of `inputs`. The graph returns a flat list of tensors."""
    try:
        with torch.no_grad(), _KeepWeights():
            exported = torch.export.export(module, tuple(inputs), strict=False).run_decompositions(decompositions())
    except BurstportError:
        raise
    except Exception as error:
        raise BurstportError(_explain(error, module)) from error
    return _own_graph(exported)


def _own_graph(exported: ExportedProgram) -> GraphModule:
    for node in exported.graph.nodes:
        _refuse_unless_static(node)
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

    results = []
    copied = copy_calls(exported.graph, graph, known, _origin)
    for result, output in zip(copied, exported.graph_signature.output_specs, strict=True):
        if output.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            raise BurstportError(
                f"The network changes {output.target} as it runs, and a bundle keeps no state between calls. "
                "Take that tensor as an input, and return its new value."
            )
        if output.kind == OutputKind.USER_OUTPUT and isinstance(result, Node):
            results.append(result)
    if not results:
        raise BurstportError("The network returns no tensor, so there is nothing to export.")
    graph.output(results)
    tidy(program)
    return program


def _origin(node: Node) -> dict[str, str]:
    modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f"{Path(file).name}:{line}" for file, line in lines if not file.startswith(_TORCH)]
    return {"module": modules[-1] if modules else "", "source": own[-1] if own else ""}


def _refuse_unless_static(node: Node) -> None:
    result = node.meta.get("val")
    if is_control_flow(node.target):
        problem = f"branches or loops on its data ({node.target}). Compute both sides and blend them"
    elif isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool) or (
        isinstance(result, Tensor) and not all(isinstance(size, int) for size in result.shape)
    ):
        problem = "makes a size or a Python number from its data. Keep it a tensor of fixed shape, using torch.where"
    elif torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and node.target not in KEPT_WHOLE:
        problem = "draws random numbers, so no export could match it. Take the noise as an input"
    else:
        return
    raise BurstportError(f"Cannot export: {describe_origin(_origin(node))} {problem}.")


def _explain(error: Exception, root: nn.Module) -> str:
    """Name the innermost module and line of the user's code that tracing had reached."""
    names = {id(module): name for name, module in root.named_modules()}
    module, source = "", ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = names.get(id(frame.f_locals.get("self")), module)
        if not frame.f_code.co_filename.startswith(_TORCH) and frame.f_code.co_filename != __file__:
            source = f"{Path(frame.f_code.co_filename).name}:{line}"
    cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return (
        f"Cannot export: tracing stopped in {module or type(root).__name__} ({source}): {cause}. "
        "Keep Python control flow independent of tensor values, and stay in PyTorch operators."
    )
