"""What ExecuTorch's XNNPACK converter needs before it takes reduced precision. The runtime stays the stock one."""

from typing import Any

import torch
from executorch.backends.xnnpack.operators.node_visitor import NodeVisitor, register_node_visitor
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.config.generic_node_configs import GenericNodePartitionerConfig
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNConvert, XNode
from torch import Tensor
from torch.fx import GraphModule, Node

from ..graph import add_call, add_constant, aten, calls, dtype, is_float, shape, tidy
from .layers import size, source_of

_FLOATS = {torch.float16, torch.float32}


# XNNPACK converts between fp16 and fp32, but the converter leaves every cast to a slow kernel outside the delegate.
@torch.library.custom_op("burstport::cast", mutates_args=())
def cast(x: Tensor, to: torch.dtype) -> Tensor:
    return x.to(to, copy=True)


cast.register_fake(lambda x, to: torch.empty_like(x, dtype=to))


class CastConfig(GenericNodePartitionerConfig):
    target_name = "cast.default"

    def supported_precision_types(self) -> list[ConfigPrecisionType]:
        return [ConfigPrecisionType.FP32]


@register_node_visitor
class CastVisitor(NodeVisitor):
    target = "burstport.cast.default"

    def define_node(self, node: Node, xnn_graph: Any, vals_to_ids: dict[Node, int], debug_handle: int) -> None:
        self.define_nodes_tensor_inputs_outputs(node, xnn_graph, vals_to_ids)
        convert = XNNConvert(input_id=vals_to_ids[source_of(node)], output_id=vals_to_ids[node], flags=0)
        xnn_graph.xnodes.append(XNode(xnode_union=convert, debug_handle=debug_handle))


CONFIGS = [*ALL_PARTITIONER_CONFIGS, CastConfig]


def adapt(program: GraphModule) -> None:
    """Rewrite `program` in place, for a partitioner with `CONFIGS`."""
    for node in calls(program, aten._to_copy.default):
        if is_float(source_of(node)) and {dtype(source_of(node)), dtype(node)} == _FLOATS and size(node):
            node.target, node.args, node.kwargs = torch.ops.burstport.cast.default, (source_of(node), dtype(node)), {}
    for node in program.graph.nodes:
        if str(node.target) == "quantized_decomposed.choose_qparams.tensor" and len(shape(source_of(node))) == 4:
            _make_channels_last(node)
    tidy(program)


def _make_channels_last(choice: Node) -> None:
    """To transpose a dynamic convolution's input, the converter transposes the first tensor that it came from.

    A PReLU of slope 1 changes no value, and makes the converter transpose in the right place.
    """
    source, quantize = source_of(choice), next(iter(next(iter(choice.users)).users))
    with choice.graph.inserting_before(choice):
        same = add_call(
            choice.graph, aten.prelu.default, (source, add_constant(choice.graph, torch.ones(shape(source)[1]))), choice
        )
    for reader in (choice, quantize):
        reader.replace_input_with(source, same)
