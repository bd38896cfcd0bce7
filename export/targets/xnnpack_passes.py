"""The delegate's own graph passes, less those that have nothing to do, and with its transposes fused."""

import math
from typing import Any

import torch
from executorch.backends.xnnpack._passes import XNNPACKPassManager
from executorch.backends.xnnpack._passes.channels_last_tagged_reshape_pass import ChannelsLastTaggedReshapePass
from executorch.backends.xnnpack.utils.quant_utils import is_dequant
from executorch.exir.dialects._ops import ops
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from ..graph import dtype, shape
from ..lowerings.layouts import Permute, chain_ending_at, fuse_permutes

CHANNELS_LAST = ChannelsLastTaggedReshapePass.XNN_NHWC_NODE
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
VIEW, PERMUTE, RELAYOUT = (
    ops.edge.aten.view_copy.default,
    ops.edge.aten.permute_copy.default,
    ops.edge.aten._to_copy.default,
)
MOVES = (VIEW, PERMUTE, RELAYOUT)

# Each pass traces the whole graph again. These run only if an operator's name holds one of their words.
TRIGGERS = {
    "XNNPACKRemoveCloneOpsTransform": ("clone",),
    "DimOrderOpsRevertPass": ("dim_order",),
    "ConvertToUpsampleBilinear2d": (),  # never decomposed
    "ConvertToLinearPass": (".mm.", ".addmm."),
    "PropagateCustomMetaPass": (),
    "ConvertToSDPAPass": (),  # already lowered
    "ConstPropPass": ("quantize",),
    "FuseBatchNormPass": ("batch_norm",),
    "DecomposeBatchNorm": ("batch_norm",),
    "FuseActivationPass": ("relu", "hardtanh"),
    "DecomposeConcatenate": (".cat.",),
    "RemoveGetItemPass": ("getitem",),
    "InsertPadQDQPass": (),  # it gives a float pad an int8 result, and the program then does not load
    "Conv1dUnsqueezePass": ("convolution",),
    "PReLUReshapePass": ("prelu",),
}


class LeanPasses(XNNPACKPassManager):
    def transform(self) -> ExportedProgram:
        names = " ".join({getattr(node.target, "__name__", "") for node in self.exported_program.graph.nodes})
        self.passes: list[Any] = [
            step for step in self.passes if any(word in names for word in TRIGGERS.get(step.__name__, ("",)))
        ]
        program = super().transform()
        fuse_transposes(program.graph)
        return program


def fuse_transposes(graph: Graph) -> None:
    """The delegate holds convolutions' tensors channels-last, and transposes them for every reshape.

    Seen as moves of the stored data, those transposes merge with the network's own permutes, and often cancel.
    """
    for node in list(graph.nodes):
        if node.target not in MOVES or (len(node.users) == 1 and next(iter(node.users)).target in MOVES):
            continue
        chain = chain_ending_at(node, MOVES)
        permutes = [_stored_permute(move) for move in chain if move.target != VIEW]
        source, fused = chain[0].all_input_nodes[0], fuse_permutes(permutes, max_rank=6)
        if (
            len(fused) >= len(permutes)
            or is_dequant(source)
            or source.op != "call_function"
            or not math.prod(shape(node))
        ):
            continue
        with graph.inserting_before(node):
            for sizes, order in fused:
                source = _add_move(graph, VIEW, source, sizes, sizes)
                source = _add_move(graph, PERMUTE, source, order, [sizes[axis] for axis in order])
        node.target, node.args, node.kwargs = VIEW, (source, list(shape(node))), {}
        if not node.meta.get(CHANNELS_LAST):
            node.meta.pop(CHANNELS_LAST, None)  # a view is written channels-last if the key is there at all
        for move in reversed(chain[:-1]):
            graph.erase_node(move)


def _stored_permute(node: Node) -> Permute:
    sizes, last = list(shape(node.args[0])), node.meta.get(CHANNELS_LAST)
    if node.target == RELAYOUT:
        return (sizes, TO_LAST) if last else ([sizes[axis] for axis in TO_LAST], TO_FIRST)
    order: Any = node.args[1]
    return ([sizes[axis] for axis in TO_LAST], [TO_FIRST[order[axis]] for axis in TO_LAST]) if last else (sizes, order)


def _add_move(graph: Graph, target: Any, source: Node, argument: list[int], result: list[int]) -> Node:
    node = graph.call_function(target, (source, argument))
    node.meta["val"] = torch.empty(result, dtype=dtype(source), device="meta")
    return node
