"""Writing our graph in ExecuTorch's Edge dialect, without tracing it again.

`torch.export` and `to_edge` trace a graph a dozen times between them, which would be half of an export's time. Ours is
functional Core ATen already, so most nodes only change their name. The rest go through `to_edge`, each kind once.
"""

import functools
from collections.abc import Collection
from typing import Any

import torch
from executorch.exir import EdgeProgramManager, to_edge
from executorch.exir.pass_base import ExportPass, PassResult
from executorch.exir.passes.fold_redundant_qdq_pass import FoldRedundantDequantizeQuantizePass
from executorch.exir.passes.replace_aten_with_edge_pass import aten_to_edge
from torch import nn
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from burstport.executorch_internals import default_decomposition_table, edge_verifier, unchecked_edge_config
from burstport.torch_internals import (
    assemble_program,
    fake_like,
    operator_schema,
)

from ..graph import aten, calls, dtype, is_constant, value
from .lifted import LiftedGraph, call_key

_COPYING_VIEWS: dict[Any, Any] = {
    aten.reshape.default: aten.view_copy.default,
    aten.permute.default: aten.permute_copy.default,
    aten.slice.Tensor: aten.slice_copy.Tensor,
}
_PROMOTED = (aten.add, aten.sub, aten.mul, aten.div, aten.minimum)  # `to_edge` casts their operands to one dtype


class EdgeGraph(LiftedGraph):
    renamed = _COPYING_VIEWS

    def to_edge(self, preserved: Collection[Any]) -> EdgeProgramManager:
        """Convert the graph in place. The operators in `preserved` are not decomposed."""
        config, others = unchecked_edge_config(list(preserved)), []
        for node in self.calls():
            if _only_changes_name(node, preserved):
                node.target = aten_to_edge(node.target)
            else:
                others.append(node)
        self.rewrite(others, lambda program: to_edge(program, compile_config=config).exported_program())
        for handle, node in enumerate((x for x in self.graph.nodes if x.op == "call_function"), 1):
            node.meta["debug_handle"] = handle
        FoldRedundantDequantizeQuantizePass().call(GraphModule(nn.Module(), self.graph))
        return EdgeProgramManager(assemble_program(self.graph, self.buffers, edge_verifier(config)), None, config)


@functools.cache
def _decomposed() -> frozenset[Any]:
    return frozenset(default_decomposition_table().keys())


def _is_kept(target: Any) -> bool:
    """Whether `to_edge` neither decomposes this operator nor replaces it."""
    is_known = torch.Tag.core in target.tags or target.namespace != "aten"
    is_replaced = target.is_view or target in (aten._to_copy.default, aten.clone.default)
    return is_known and not is_replaced and target not in _decomposed()


def _only_changes_name(node: Node, preserved: Collection[Any]) -> bool:
    target: Any = node.target
    if target in _COPYING_VIEWS.values():
        return True
    if not (_is_kept(target) or (target in preserved and not target.is_view)):
        return False
    for at, argument in enumerate(operator_schema(target).arguments):
        given = node.args[at] if at < len(node.args) else node.kwargs.get(argument.name)
        if isinstance(argument.type, torch.TensorType) and not isinstance(given, Node):
            return False  # a number, which has to become a tensor
    return target.overloadpacket not in _PROMOTED or all(dtype(x) == dtype(node) for x in node.all_input_nodes)


class WithoutRetracing(ExportPass):
    """A base for passes that edit a graph in place, and then trace it again only to bring its shapes up to date."""

    def call(self, graph_module: GraphModule) -> PassResult:
        known = graph_module.meta.setdefault("results_by_call", {})
        mode = next(x.meta["val"].fake_mode for x in reversed(graph_module.graph.find_nodes(op="placeholder")))
        mode.allow_non_fake_inputs = True
        for node in graph_module.graph.nodes:
            if is_constant(node) or (node.op == "placeholder" and not hasattr(node.meta["val"], "fake_mode")):
                node.meta["val"] = fake_like(value(node) if is_constant(node) else node.meta["val"], mode)
        for node in calls(graph_module):
            if (call := call_key(node)) not in known:
                args, kwargs = map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
                with mode:
                    known[call] = node.target(*args, **kwargs)  # type: ignore[operator]
            node.meta = node.meta | {"val": known[call]}  # a pass may have given two nodes one dict
        return PassResult(graph_module, True)


def without_retracing(step: Any) -> Any:
    """The class of pass `step`, based on `WithoutRetracing` unless it does its work while tracing."""
    edits_in_place = step.call_operator is ExportPass.call_operator and step.call is not ExportPass.call
    return type(step.__name__, (step, WithoutRetracing), {}) if edits_in_place else step
