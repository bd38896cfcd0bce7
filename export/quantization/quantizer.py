"""Inserting Q/DQ nodes around the layers that are tagged int8, through torchao's PT2E flow."""

import operator

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torchao.quantization.pt2e import PlaceholderObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import (
    DerivedQuantizationSpec,
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
)
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from burstport.torch_internals import fake_tensor_mode, quantized_operators

from ..graph import blank, is_constant, tidy, value
from ..tags import quantization_of
from .capabilities import QuantCapabilities
from .choice import takes_int8_weights
from .layers import learned_layers, source_of, weight_of
from .ranges import Histograms, QParams, channel_axis, choose_qparams, integer_weight_scales, weight_scales
from .region import find_region

_DEQUANTIZE = quantized_operators().dequantize_per_tensor.default
_DYNAMIC = QuantizationSpec(torch.int8, PlaceholderObserver, -128, 127, torch.per_tensor_affine, is_dynamic=True)


class TagQuantizer(Quantizer):
    """Annotates the layers that are tagged int8 or int8-weights, with ranges that are already chosen."""

    def __init__(self, histograms: Histograms, capabilities: QuantCapabilities) -> None:
        self.histograms, self.capabilities = histograms, capabilities

    def annotate(self, model: GraphModule) -> GraphModule:
        layers = learned_layers(model)
        region = find_region(model, {layer for layer in layers if quantization_of(layer) == "int8"}, self.capabilities)
        qparams = choose_qparams(model, region, self.histograms, self.capabilities)
        for node, operands in region.reads.items():
            _annotation(node).input_qspec_map.update({x: self._activation(qparams[x]) for x in operands})
        for node in region.writes if self.capabilities.int8_outputs else ():
            with fake_tensor_mode():  # torchao observes only those results that are described by a fake tensor
                node.meta["val"] = blank(node, "cpu")
            _annotation(node).output_qspec = self._activation(qparams[node])
        for layer in region.layers:
            _annotate_weights(layer, integer_weight_scales(layer, region, qparams, self.capabilities.max_weight))
        for layer in filter(self._has_only_int8_weights, layers):
            _annotate_weights(layer, weight_scales(layer, 127))
            if self.capabilities.weight_only == "dynamic":
                _annotation(layer).input_qspec_map[source_of(layer)] = _DYNAMIC
        return model

    def validate(self, model: GraphModule) -> None:
        """There is nothing to check, since only what the target supports is annotated."""

    def _has_only_int8_weights(self, layer: Node) -> bool:
        is_tagged = quantization_of(layer) == "int8-weights"
        return is_tagged and takes_int8_weights(layer, self.capabilities)

    def _activation(self, qparams: QParams) -> FixedQParamsQuantizationSpec:
        dtype, low = (torch.uint8, 0) if self.capabilities.activations == "uint8" else (torch.int8, -128)
        zero_point = qparams.zero_point + 128 + low
        return FixedQParamsQuantizationSpec(dtype, qparams.scale, zero_point, low, low + 255, torch.per_tensor_affine)


def _annotation(node: Node) -> QuantizationAnnotation:
    return node.meta.setdefault(Q_ANNOTATION_KEY, QuantizationAnnotation(_annotated=True))


def _annotate_weights(layer: Node, scales: torch.Tensor) -> None:
    parameters = scales, torch.zeros_like(scales, dtype=torch.int64)
    _annotation(layer).input_qspec_map[weight_of(layer)] = DerivedQuantizationSpec(
        [], lambda _: parameters, torch.int8, -127, 127, torch.per_channel_symmetric, channel_axis(layer)
    )


def insert_qdq(program: GraphModule, histograms: Histograms, capabilities: QuantCapabilities) -> GraphModule:
    """Return the graph with Q/DQ nodes, according to each layer's tag. Mutates `program`."""
    program = convert_pt2e(prepare_pt2e(program, TagQuantizer(histograms, capabilities)))
    for node in program.graph.nodes:
        if is_constant(node):
            node.meta.update(val=value(node).to("meta"), learned=node.meta.get("learned", True))
        elif node.op == "call_function" and "val" not in node.meta:
            _describe_inserted(node)
    for node in program.graph.nodes:
        node.meta.pop(Q_ANNOTATION_KEY, None)
    tidy(program)
    return program


def _describe_inserted(node: Node) -> None:
    """Give a new Q/DQ node its shape, and the module of the node whose result or input it quantizes."""
    source, reader = node.all_input_nodes[0], node
    while "custom" not in reader.meta and reader.op != "output":
        reader = next(iter(reader.users))
    inherits = node.target == _DEQUANTIZE or getattr(source.meta.get(Q_ANNOTATION_KEY), "output_qspec", None)
    node.meta["custom"] = dict((source if inherits else reader).meta.get("custom", {}))
    given = map_arg(node.args, lambda x: x.meta["val"] if node.target is operator.getitem else blank(x))
    node.meta["val"] = node.target(*given, **node.kwargs)  # type: ignore[operator]
