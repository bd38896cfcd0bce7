"""Keeping ONNX Runtime to the precision that was decided."""

import torch
from torch.fx import GraphModule

from ..graph import add_call, aten, calls, tidy
from .layers import WEIGHTED, precision_of, source_of

# ONNX Runtime carries a dequantization through these.
_TRANSPARENT = {aten.reshape.default, aten.permute.default, aten.slice.Tensor, aten.max_pool2d.default}


def shield_float_layers(program: GraphModule) -> None:
    """It would run any layer between two int8 ones in int8 too. A clamp that changes no value hides the layer."""
    for layer in calls(program, *WEIGHTED):
        source = source_of(layer)
        while source.target in _TRANSPARENT:
            source = source_of(source)
        if precision_of(layer) != "int8" and str(source.target).startswith("quantized_decomposed.dequantize"):
            with program.graph.inserting_before(layer):
                bounds = torch.finfo().min / 2, torch.finfo().max / 2
                layer.update_arg(0, add_call(program.graph, aten.clamp.default, (source_of(layer), *bounds), layer))
    tidy(program)
