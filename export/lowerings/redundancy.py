"""Passes over a tensor that can be saved: arithmetic done twice, and scales that a layer's weights can absorb."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import add_call, add_constant, arguments, aten, dtype, is_constant, shape, value
from ..tags import float_type_of, quantization_of
from .rewriting import Lowering

_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_LAYERS = (aten.convolution.default, aten.linear.default)


def _earlier_twin(node: Node) -> Node | None:
    def call(x: Node) -> tuple[Any, ...]:
        return x.target, repr(x.args), x.kwargs, float_type_of(x)

    twins = (x for x in node.all_input_nodes[0].users if x < node and x.users and call(x) == call(node))
    return next(twins, None)


common_subexpression = Lowering("common-subexpression", _ARITHMETIC, _earlier_twin)


def _is_fp32_layer(node: Node) -> bool:
    if node.target not in _LAYERS or arguments(node).get("transposed"):
        return False
    is_fixed = all(map(is_constant, node.all_input_nodes[1:])) and len(node.all_input_nodes) > 1
    return is_fixed and dtype(node) == torch.float32 and float_type_of(node) == "fp32" and not quantization_of(node)


def _channel_axis(layer: Node) -> int:
    return -1 if layer.target is aten.linear.default else 1 - len(shape(layer))


def _per_channel(node: Node, target: Any, axis: int) -> tuple[Node, Tensor] | None:
    """If `node` is `target` of a tensor that only it reads and a finite constant along `axis`, those two."""
    if node.target is not target or node.kwargs or len(node.all_input_nodes) != 2:
        return None
    x, constant = sorted(node.all_input_nodes, key=is_constant)
    if not is_constant(constant) or len(x.users) > 1 or (shape(x), dtype(x)) != (shape(node), dtype(node)):
        return None
    is_along = all(size == 1 for at, size in enumerate(shape(constant), -len(shape(constant))) if at != axis)
    if not is_along or not value(constant).isfinite().all():
        return None
    return x, value(constant).flatten().expand(shape(node)[axis]).double()


def _parameters(layer: Node) -> tuple[Tensor, Tensor]:
    given = arguments(layer)
    weight = value(given["weight"]).double()
    return weight, value(given["bias"]).double() if given["bias"] else weight.new_zeros(len(weight))


def _rebuilt(layer: Node, x: Node, *parameters: Tensor) -> Node:
    constants = [
        add_constant(layer.graph, p.float(), learned=layer.all_input_nodes[1].meta["learned"]) for p in parameters
    ]
    return add_call(layer.graph, layer.target, (x, *constants, *layer.args[3:]), layer)  # type: ignore[arg-type]


def _fold_layer_scale(node: Node) -> Node | None:
    layer = next(filter(_is_fp32_layer, node.all_input_nodes), None)
    if not layer or not (found := _per_channel(node, aten.mul.Tensor, _channel_axis(layer))):
        return None
    (weight, bias), scale = _parameters(layer), found[1]
    return _rebuilt(layer, layer.all_input_nodes[0], (weight.movedim(0, -1) * scale).movedim(-1, 0), bias * scale)


def _fold_norm_affine(layer: Node) -> Node | None:
    """Only after a product of two tensors, as in a norm. Elsewhere the shift may cancel a large value."""
    given, axis = arguments(layer), _channel_axis(layer)
    if not _is_fp32_layer(layer) or given.get("groups", 1) > 1 or any(given.get("padding", ())):
        return None
    source = layer.all_input_nodes[0]
    shifted = _per_channel(source, aten.add.Tensor, axis) if len(source.users) == 1 else None
    scaled = shifted and _per_channel(shifted[0], aten.mul.Tensor, axis)
    if not shifted or not scaled or scaled[0].target not in (aten.mul.Tensor, aten.div.Tensor):
        return None
    if sum(not is_constant(x) for x in scaled[0].all_input_nodes) < 2:
        return None
    weight, bias = _parameters(layer)
    weight = weight.movedim(1, -1)
    shift = (weight * shifted[1]).flatten(1).sum(1)
    return _rebuilt(layer, scaled[0], (weight * scaled[1]).movedim(-1, 1), bias + shift)


fold_layer_scale = Lowering("fold-layer-scale", (aten.mul.Tensor,), _fold_layer_scale)
fold_norm_affine = Lowering("fold-norm-affine", _LAYERS, _fold_norm_affine)
