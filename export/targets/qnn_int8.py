"""int8 layers among fp16 operators, in one QNN graph.

The delegate drops every quantize and dequantize node, and gives their parameters to the tensors beside them. It can
then convert only where a delegate call starts or ends. An operator of our own marks the other places, and is compiled
to QNN's stock Quantize or Dequantize, so the phone needs nothing new.
"""

from typing import Any

import torch
from executorch.backends.qualcomm.builders.node_visitor import NodeVisitor
from executorch.backends.qualcomm.builders.node_visitor_manager import register_node_visitor
from executorch.backends.qualcomm.builders.qnn_constants import QNN_OP_PACKAGE_NAME_QTI_AISW, OpDequantize, OpQuantize
from executorch.backends.qualcomm.python import PyQnnManagerAdaptor as qnn
from executorch.backends.qualcomm.utils.constants import QCOM_QUANT_ATTRS
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.executorch_internals import QnnLayoutTransform, edge_ops
from burstport.torch_internals import quantized_operators

from ..graph import add_call, add_constant, aten, calls, is_constant, tidy, value
from ..quantization.layers import bias_of
from ..quantization.region import ADD, CAT, RELU

QUANTIZE = quantized_operators().quantize_per_tensor.default
DEQUANTIZE = quantized_operators().dequantize_per_tensor.default
DEQUANTIZE_CHANNELS = quantized_operators().dequantize_per_channel.default
LAYERS = (aten.convolution.default, aten.linear.default)


@torch.library.custom_op("burstport::change_type", mutates_args=())
def change_type(x: Tensor) -> Tensor:
    return x.clone()


change_type.register_fake(torch.empty_like)
QnnLayoutTransform.layout_agnostic_ops.add(edge_ops.burstport.change_type.default)


@register_node_visitor
class ChangeType(NodeVisitor):
    target = ("burstport.change_type.default",)

    def define_node(self, node: Node, wrappers: dict[Node, Any]) -> Any:
        source, result = (
            self.define_tensor(x, node, self.get_tensor(x, node), qnn.Qnn_TensorType_t.QNN_TENSOR_TYPE_NATIVE, wrappers)
            for x in (node.args[0], node)
        )
        kind = OpQuantize if node.meta.get(QCOM_QUANT_ATTRS) else OpDequantize
        operation = qnn.PyQnnOpWrapper(node.name, QNN_OP_PACKAGE_NAME_QTI_AISW, kind.op_name)
        operation.AddInputTensors([source])
        operation.AddOutputTensors([result])
        return operation


def separate_int8(program: GraphModule) -> None:
    """Give every tensor one type, int8 or float, with `change_type` between the two."""
    for node in calls(program, *LAYERS, ADD):
        users = list(node.users)
        if _reads_int8(node) and len(users) == 1 and users[0].target is RELU and _writes_int8(users[0]):
            settings = next(iter(users[0].users)).args[1:]  # rounding to the ReLU's range clamps as it does
            rounded = _insert(QUANTIZE, node, settings, users)
            _insert(DEQUANTIZE, rounded, settings, users)
    inside = {node for node in calls(program, *LAYERS, ADD, CAT, RELU) if _reads_int8(node) and _writes_int8(node)}
    for node in calls(program, QUANTIZE):
        if node.args[0] not in inside:
            _insert(torch.ops.burstport.change_type.default, node.args[0], (), [node])
    for node in calls(program, DEQUANTIZE):
        if outside := [user for user in node.users if user not in inside and user.target is not QUANTIZE]:
            _insert(torch.ops.burstport.change_type.default, node, (), outside)
    for layer in calls(program, *LAYERS):
        if layer in inside and bias_of(layer) is not None:
            _round_bias(layer)
    tidy(program)


def _reads_int8(node: Node) -> bool:
    operands = node.all_input_nodes[:1] if node.target in LAYERS else node.all_input_nodes
    has_int8_weights = node.target not in LAYERS or not is_constant(node.args[1])
    return has_int8_weights and all(operand.target is DEQUANTIZE for operand in operands)


def _writes_int8(node: Node) -> bool:
    return all(user.target is QUANTIZE for user in node.users)


def _insert(target: Any, source: Any, settings: tuple[Any, ...], readers: list[Node]) -> Node:
    with source.graph.inserting_before(min(readers)):
        inserted = add_call(source.graph, target, (source, *settings), like=source)
    for reader in readers:
        reader.replace_input_with(source, inserted)
    return inserted


def _round_bias(layer: Any) -> None:
    """Quantize the layer's bias to int32, since the NPU adds it to the integer sums."""
    scales = layer.args[0].args[1] * value(layer.args[1].args[1]).double()
    limits = torch.iinfo(torch.int32)
    whole = (value(bias_of(layer)) / scales).round().clamp(limits.min, limits.max).int()
    with layer.graph.inserting_before(layer):
        parts = [add_constant(layer.graph, x) for x in (whole, scales, torch.zeros_like(whole))]
        bias = add_call(layer.graph, DEQUANTIZE_CHANNELS, (*parts, 0, limits.min, limits.max, torch.int32), layer)
    layer.update_arg(2, bias)
