"""Handing a graph to ExecuTorch's XNNPACK delegate. Only the conversion is changed; the runtime is the stock one.

Four things differ from the stock conversion: how the graph is partitioned, which passes run and how, two operators
of our own that put casts and layout changes inside the delegate, and the convolutions written in Winograd's form.
"""

import math
import operator
from typing import Any

import torch
from executorch.backends.xnnpack.operators.node_visitor import NodeVisitor, register_node_visitor
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import GenericNodePartitionerConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNConvert, XNode
from executorch.backends.xnnpack.utils.quant_utils import is_dequant, is_quant, is_tagged_as_implicit_q_dq
from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend
from executorch.exir import EdgeProgramManager
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.infra.partitioner import Partition

from burstport.executorch_internals import (
    ChannelsLastPass,
    XNNPACKPassManager,
    cached_type_hints,
    edge_ops,
    xnnpack_pass_manager,
)
from burstport.torch_internals import frozen_signature, quantized_operators

from ..graph import add_call, aten, calls, dtype, is_constant, is_float, shape, tidy
from ..lowerings.elementwise import MAX_PLANAR_CHANNELS
from ..lowerings.layouts import Permute, chain_ending_at, fuse_permutes
from ..quantization.layers import numel, source_of
from .delegation import delegate_partitions
from .edge import EdgeGraph, without_retracing
from .xnnpack_winograd import retarget_winograd_layers

_FLOATS = {torch.float16, torch.float32}
_QUANTIZED = quantized_operators()
CHANNELS_LAST = ChannelsLastPass.XNN_NHWC_NODE
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
VIEW, PERMUTE, RELAYOUT = (
    edge_ops.aten.view_copy.default,
    edge_ops.aten.permute_copy.default,
    edge_ops.aten._to_copy.default,
)
MOVES = (VIEW, PERMUTE, RELAYOUT)

# Each pass goes through the whole graph several times. These run only if an operator's name holds one of their words.
TRIGGERS = {
    "XNNPACKRemoveCloneOpsTransform": ("clone",),
    "DimOrderOpsRevertPass": ("dim_order",),
    "ConvertToUpsampleBilinear2d": (),  # never decomposed
    "ConvertToLinearPass": (".mm.", ".addmm."),
    "PropagateCustomMetaPass": (),
    "ConvertToSDPAPass": (),  # already lowered
    "ConstPropPass": (),  # already folded
    "FuseBatchNormPass": ("batch_norm",),
    "DecomposeBatchNorm": ("batch_norm",),
    "FuseActivationPass": ("relu", "hardtanh"),
    "DecomposeConcatenate": (".cat.",),
    "RemoveGetItemPass": ("getitem",),
    "InsertPadQDQPass": (),  # it gives a float pad an int8 result, and the program then does not load
    "Conv1dUnsqueezePass": ("convolution",),
    "PReLUReshapePass": ("prelu",),
}


def delegate(program: GraphModule) -> EdgeProgramManager:
    """Partition and lower `program`, which is mutated."""
    _unshare_dequantized(program)
    _insert_own_operators(program)
    lifted = EdgeGraph(program)
    exported = lifted.exported()
    partitioner = InOrderPartitioner([*ALL_PARTITIONER_CONFIGS, CastConfig, ChannelsLastConfig])
    whole, is_taken = partitioner.ops_to_not_decompose(exported)
    refused = {node.target for node in exported.graph.nodes if node.target in whole and not is_taken(node)}
    with xnnpack_pass_manager(LeanPasses), cached_type_hints():
        edge = lifted.to_edge([op for op in whole if op not in refused])
        _drop_clones(edge.exported_program().graph_module)
        parts = [part.nodes for part in partitioner.generate_partitions(edge.exported_program())]
        specs = partitioner.delegation_spec.compile_specs
        lowered = delegate_partitions(edge.exported_program(), parts, XnnpackBackend, specs)
        return EdgeProgramManager(lowered, None, edge.compile_config)


def _drop_clones(module: GraphModule) -> None:
    """Remove the copies that reshaping a strided tensor left, now that every tensor is contiguous.

    The delegate would remove them only after partitioning, when two of a call's outputs could become one tensor.
    """
    for node in calls(module, edge_ops.dim_order_ops._clone_dim_order.default, edge_ops.aten.clone.default):
        source = source_of(node)
        if source.meta["val"].is_contiguous() and all(user.target == VIEW for user in node.users):
            node.replace_all_uses_with(source)
            module.graph.erase_node(node)
    module.recompile()


class InOrderPartitioner(XnnpackPartitioner):
    """Makes one delegate call of each run of supported operators, in the graph's order.

    The stock partitioner makes as few calls as it can. That moves all strips' row lookups to the front, where they
    fill the arena and leave the cache; it also takes quadratic time.
    """

    def generate_partitions(self, ep: ExportedProgram) -> list[Partition]:
        with frozen_signature(ep):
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
    """Leave out the reshapes of a call's inputs and outputs, which copy inside the delegate and are free outside."""
    inside = set(nodes)
    return [n for n in nodes if n.target != VIEW or (n.args[0] in inside and not inside.isdisjoint(n.users))]


class LeanPasses(XNNPACKPassManager):
    """The delegate's own passes, less those that have nothing to do, followed by `fuse_transposes`."""

    def transform(self) -> ExportedProgram:
        names = " ".join({getattr(node.target, "__name__", "") for node in self.exported_program.graph.nodes})
        needed = [step for step in self.passes if any(word in names for word in TRIGGERS.get(step.__name__, ("",)))]
        needed = [ChannelsLastWithConstants if step is ChannelsLastPass else step for step in needed]
        self.passes: list[Any] = list(map(without_retracing, needed))
        program = super().transform()
        fuse_transposes(program.graph)
        retarget_winograd_layers(program.graph_module)
        return program


class ChannelsLastWithConstants(ChannelsLastPass):
    """The stock pass transposes a tensor to NCHW and back for each constant that it is multiplied by or added to."""

    def can_be_converted_to_nhwc(self, node: Node) -> bool:
        return self._suits_either_layout(node) or super().can_be_converted_to_nhwc(node)

    def input_to_nhwc(self, graph_module: GraphModule, input_node: Node, target_node: Node) -> None:
        if self._suits_either_layout(input_node):
            self.mark_as_nhwc_node(input_node)
        else:
            super().input_to_nhwc(graph_module, input_node, target_node)

    def _suits_either_layout(self, node: Node) -> bool:
        """Whether it is one operator's own constant, with one value for all channels or for each of many."""
        if node.name not in self.exported_program.state_dict or len(node.users) != 1 or len(shape(node)) != 4:
            return False
        is_wide = shape(node)[1] == 1 or shape(node)[1] > MAX_PLANAR_CHANNELS
        return is_wide and shape(node)[2:] == (1, 1) and next(iter(node.users)).target in self.broadcast_binary_ops


def fuse_transposes(graph: Graph) -> None:
    """Merge the delegate's NHWC transposes with the network's own permutes, which often cancels both.

    The delegate holds the tensors of convolutions as NHWC, and transposes them back for every reshape.
    """
    for node in list(graph.nodes):
        if node.target not in MOVES or (len(node.users) == 1 and next(iter(node.users)).target in MOVES):
            continue
        chain = chain_ending_at(node, MOVES)
        source = chain[0].all_input_nodes[0]
        int8_transpose = _int8_transpose_before(source)
        permutes = [_stored_permute(move) for move in (*int8_transpose[1:2], *chain) if move.target != VIEW]
        fused = fuse_permutes(permutes, max_rank=6)
        if (
            len(fused) >= len(permutes)
            or (is_dequant(source) and is_tagged_as_implicit_q_dq(source))  # the moves are of int8 values
            or source.op != "call_function"
            or not math.prod(shape(node))
        ):
            continue
        if int8_transpose:  # dequantize the NHWC tensor itself
            source.update_arg(0, int8_transpose[0].args[0])
            source.meta[CHANNELS_LAST] = True
            for unused in (x for x in reversed(int8_transpose) if not x.users):
                graph.erase_node(unused)
        with graph.inserting_before(node):
            for sizes, order in fused:
                source = _add_move(graph, VIEW, source, sizes, sizes)
                source = _add_move(graph, PERMUTE, source, order, [sizes[axis] for axis in order])
        node.target, node.args, node.kwargs = VIEW, (source, list(shape(node))), {}
        if not node.meta.get(CHANNELS_LAST):
            node.meta.pop(CHANNELS_LAST, None)  # a view is written channels-last if the key is there at all
        for move in reversed(chain[:-1]):
            graph.erase_node(move)


def _int8_transpose_before(node: Node) -> list[Node]:
    """If `node` dequantizes a tensor that was just transposed to NCHW in int8, return that DQ, transpose and Q."""
    if not is_dequant(node) or len(node.users) > 1 or not is_quant(quantize := source_of(node)):
        return []
    transpose = source_of(quantize)
    is_to_nchw = transpose.target == RELAYOUT and not transpose.meta.get(CHANNELS_LAST)
    is_int8 = is_to_nchw and is_tagged_as_implicit_q_dq(quantize) and is_dequant(source_of(transpose))
    return [source_of(transpose), transpose, quantize] if is_int8 else []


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


# XNNPACK converts between fp16 and fp32, but the converter leaves every cast to a slow kernel outside the delegate.
@torch.library.custom_op("burstport::cast", mutates_args=())
def cast(x: Tensor, to: torch.dtype) -> Tensor:
    return x.to(to, copy=True)


# Asks the converter to transpose here, if it has not yet. It leaves nothing in the file.
@torch.library.custom_op("burstport::channels_last", mutates_args=())
def channels_last(x: Tensor) -> Tensor:
    return x.clone()


cast.register_fake(lambda x, to: torch.empty_like(x, dtype=to))
channels_last.register_fake(torch.empty_like)
ChannelsLastPass.memory_sensitive_ops_nhwc.add(edge_ops.burstport.channels_last.default)


class CastConfig(GenericNodePartitionerConfig):
    target_name = "cast.default"

    def supported_precision_types(self) -> list[ConfigPrecisionType]:
        return [ConfigPrecisionType.FP32]


class ChannelsLastConfig(CastConfig):
    target_name = "channels_last.default"


@register_node_visitor
class CastVisitor(NodeVisitor):
    target = "burstport.cast.default"

    def define_node(self, node: Node, xnn_graph: Any, vals_to_ids: dict[Node, int], debug_handle: int) -> None:
        self.define_nodes_tensor_inputs_outputs(node, xnn_graph, vals_to_ids)
        convert = XNNConvert(input_id=vals_to_ids[source_of(node)], output_id=vals_to_ids[node], flags=0)
        xnn_graph.xnodes.append(XNode(xnode_union=convert, debug_handle=debug_handle))


@register_node_visitor
class ChannelsLastVisitor(NodeVisitor):
    target = "burstport.channels_last.default"

    def define_node(self, node: Node, xnn_graph: Any, vals_to_ids: dict[Node, int], debug_handle: int) -> None:
        self.define_tensor(source_of(node), xnn_graph, vals_to_ids)
        vals_to_ids[node] = vals_to_ids[source_of(node)]


def _unshare_dequantized(program: GraphModule) -> None:
    """Give a DQ of its own to each reader that may need a layout. The converter transposes a DQ for all its readers."""
    for node in calls(program, _QUANTIZED.dequantize_per_tensor.default):
        for reader in list(node.users):
            is_fussy = reader.op == "call_function" and torch.Tag.pointwise not in getattr(reader.target, "tags", ())
            if is_fussy and len(node.users) > 1 and len(shape(node)) == 4:
                with program.graph.inserting_before(reader):
                    reader.replace_input_with(node, program.graph.node_copy(node))


def _insert_own_operators(program: GraphModule) -> None:
    """Replace float casts by `cast`, and put `channels_last` where an int8 convolution's input should be transposed."""
    for node in calls(program, aten._to_copy.default):
        if is_float(source_of(node)) and {dtype(source_of(node)), dtype(node)} == _FLOATS and numel(node):
            node.target, node.args, node.kwargs = torch.ops.burstport.cast.default, (source_of(node), dtype(node)), {}
    for layer in calls(program, aten.convolution.default):
        source = source_of(layer)
        if source.target == _QUANTIZED.dequantize_per_tensor.tensor:
            # Left to itself, the converter transposes the first tensor that a dynamic convolution's input came from.
            _transpose_before([source_of(source.args[1]), source_of(source)])
        elif source.target == _QUANTIZED.dequantize_per_tensor.default and len(shape(layer)) == 4:
            reader = source_of(source)
            scaled = source_of(reader)
            if scaled.target is aten.mul.Tensor and is_constant(scaled.args[1]) and len(scaled.users) == 1:
                reader = scaled
            if source_of(reader).target in (aten.permute.default, aten.reshape.default):
                _transpose_before([reader])  # where it merges with the network's own move
    tidy(program)


def _transpose_before(readers: list[Node]) -> None:
    first, source = min(readers), source_of(readers[0])
    if source.target is not torch.ops.burstport.channels_last.default:
        with first.graph.inserting_before(first):
            moved = add_call(first.graph, torch.ops.burstport.channels_last.default, (source,), first)
        for reader in readers:
            reader.replace_input_with(source, moved)
