"""What ExecuTorch's XNNPACK converter needs before it takes reduced precision. The runtime stays the stock one."""

from typing import Any

import torch
from executorch.backends.xnnpack._passes.channels_last_tagged_reshape_pass import ChannelsLastTaggedReshapePass
from executorch.backends.xnnpack.operators.node_visitor import NodeVisitor, register_node_visitor
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import GenericNodePartitionerConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNConvert, XNode
from executorch.exir.dialects._ops import ops
from torch import Tensor
from torch.fx import GraphModule, Node

from ..graph import add_call, aten, calls, dtype, is_constant, is_float, shape, tidy
from .layers import size, source_of

_FLOATS = {torch.float16, torch.float32}
_QUANTIZED = torch.ops.quantized_decomposed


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
ChannelsLastTaggedReshapePass.memory_sensitive_ops_nhwc.add(ops.edge.burstport.channels_last.default)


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


CONFIGS = [*ALL_PARTITIONER_CONFIGS, CastConfig, ChannelsLastConfig]


def adapt(program: GraphModule) -> None:
    """Rewrite `program` in place, for a partitioner with `CONFIGS`."""
    for node in calls(program, aten._to_copy.default):
        if is_float(source_of(node)) and {dtype(source_of(node)), dtype(node)} == _FLOATS and size(node):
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
