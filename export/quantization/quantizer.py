"""Writing the int8 tags into a graph, through torchao's PT2E flow."""

import operator

import torch
from torch._subclasses import FakeTensorMode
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

from ..graph import blank, is_constant, tidy, value
from .capabilities import QuantCapabilities
from .choice import takes_int8_weights
from .layers import learned_layers, precision_of, source_of, weight_of
from .ranges import Histograms, QParams, channel_axis, choose_grids, integer_weight_scales, weight_scales
from .region import find_region

_DEQUANTIZE = torch.ops.quantized_decomposed.dequantize_per_tensor.default
_ON_THE_FLY = QuantizationSpec(torch.int8, PlaceholderObserver, -128, 127, torch.per_tensor_affine, is_dynamic=True)


class PictureQuantizer(Quantizer):
    """Annotates the layers that are tagged int8 or int8-weights, with ranges that are already chosen."""

    def __init__(self, seen: Histograms, arithmetic: QuantCapabilities) -> None:
        self.seen, self.arithmetic = seen, arithmetic

    def annotate(self, model: GraphModule) -> GraphModule:
        layers = learned_layers(model)
        region = find_region(model, {layer for layer in layers if precision_of(layer) == "int8"}, self.arithmetic)
        grids = choose_grids(model, region, self.seen, self.arithmetic)
        for node, operands in region.reads.items():
            _annotation(node).input_qspec_map.update({x: self._activation(grids[x]) for x in operands})
        with FakeTensorMode():  # torchao observes only those results that are described by a fake tensor
            for node in region.writes:
                node.meta["val"] = blank(node, "cpu")
        for node in region.writes:
            _annotation(node).output_qspec = self._activation(grids[node])
        for layer in region.layers:
            _annotate_weights(layer, integer_weight_scales(layer, region, grids, self.arithmetic.largest_weight))
        for layer in filter(self._has_only_int8_weights, layers):
            _annotate_weights(layer, weight_scales(layer, 127))
            if self.arithmetic.dynamic:
                _annotation(layer).input_qspec_map[source_of(layer)] = _ON_THE_FLY
        return model

    def validate(self, model: GraphModule) -> None:
        """Only what the targets take is annotated."""

    def _has_only_int8_weights(self, layer: Node) -> bool:
        is_tagged = precision_of(layer) == "int8-weights" and self.arithmetic.rounds_weights
        return is_tagged and takes_int8_weights(layer, self.arithmetic)

    def _activation(self, grid: QParams) -> FixedQParamsQuantizationSpec:
        dtype, low = (torch.uint8, 0) if self.arithmetic.activations == "uint8" else (torch.int8, -128)
        zero = grid.zero + 128 + low
        return FixedQParamsQuantizationSpec(dtype, grid.scale, zero, low, low + 255, torch.per_tensor_affine)


def _annotation(node: Node) -> QuantizationAnnotation:
    return node.meta.setdefault(Q_ANNOTATION_KEY, QuantizationAnnotation(_annotated=True))


def _annotate_weights(layer: Node, scales: torch.Tensor) -> None:
    parameters = scales, torch.zeros_like(scales, dtype=torch.int64)
    _annotation(layer).input_qspec_map[weight_of(layer)] = DerivedQuantizationSpec(
        [], lambda _: parameters, torch.int8, -127, 127, torch.per_channel_symmetric, channel_axis(layer)
    )


def write_int8(program: GraphModule, seen: Histograms, arithmetic: QuantCapabilities) -> GraphModule:
    """Returns the graph with quantize and dequantize nodes. `program` is used up."""
    program = convert_pt2e(prepare_pt2e(program, PictureQuantizer(seen, arithmetic)))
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
    """A result is rounded by the module that makes it, and anything else by the module that reads it."""
    source, reader = node.all_input_nodes[0], node
    while "custom" not in reader.meta and reader.op != "output":
        reader = next(iter(reader.users))
    inherits = node.target == _DEQUANTIZE or getattr(source.meta.get(Q_ANNOTATION_KEY), "output_qspec", None)
    node.meta["custom"] = dict((source if inherits else reader).meta.get("custom", {}))
    given = map_arg(node.args, lambda x: x.meta["val"] if node.target is operator.getitem else blank(x))
    node.meta["val"] = node.target(*given, **node.kwargs)  # type: ignore[operator]
