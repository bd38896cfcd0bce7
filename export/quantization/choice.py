"""Choosing which layers to quantize, from their sizes and the target's kernels, before anything is measured."""

import itertools
from collections.abc import Collection
from typing import Any

from torch.fx import GraphModule, Node
from torch.nn.utils import fuse_conv_bn_weights

from ..cost import multiply_adds
from ..graph import DEFORM_CONV, add_call, add_constant, arguments, aten, is_constant, shape, value
from ..lowerings import Lowering, matmul
from ..tags import why_protected
from .capabilities import QuantCapabilities
from .keep_fp32 import find_last_layers
from .layers import bias_of, is_plain_convolution, is_transposed, learned_layers, numel, source_of, weight_of
from .region import RELU, find_region

# Converting a value to or from int8 takes about as long as int8 saves on this many multiply-adds.
MIN_WORK_PER_VALUE = 20
MIN_SHARE_OF_WORK = 0.005
FLOAT_SHARE_OF_WEIGHTS = 0.04  # the smallest layers, which together hold this much, are not worth quantizing
MAX_UNPALETTIZED_WEIGHTS = 2048  # in a layer this small, the palette costs about what it saves


def choose_int8(program: GraphModule, precision: str, capabilities: QuantCapabilities) -> dict[Node, str]:
    """Map each layer worth quantizing to "int8" or "int8-weights". Call `tag_protected` first."""
    layers = learned_layers(program)
    free = [x for x in layers if (x.target is DEFORM_CONV or not why_protected(x)) and _has_channel_scales(x)]
    work = sum(map(multiply_adds, layers))
    # 256 levels in the last layer's result are colour noise, which white balance and the tone curve amplify.
    last = find_last_layers(program)
    able = [x for x in free if precision == "int8" and x not in last and capabilities.has_int8_kernel(x)]
    chosen = {x: "int8" for x in able if _int8_is_faster(x, work)}
    # Not depthwise ones, whose channels' ranges differ too much for one scale.
    small = [x for x in able if x not in chosen and x.target is not DEFORM_CONV and shape(weight_of(x))[1] > 1]
    chosen |= dict.fromkeys(_enclosed(program, small, chosen, capabilities), "int8")

    rest = [x for x in free if x not in chosen and takes_int8_weights(x, capabilities)]
    rest.sort(key=lambda x: numel(weight_of(x)))
    allowance = FLOAT_SHARE_OF_WEIGHTS * sum(numel(weight_of(x)) for x in layers)
    held = itertools.accumulate(numel(weight_of(x)) for x in rest)
    chosen |= {x: "int8-weights" for x, total in zip(rest, held, strict=True) if total > allowance}
    return {layer: chosen[layer] for layer in layers if layer in chosen}


def choose_palettized(program: GraphModule) -> list[Node]:
    """The layers whose weights get a palette. A protected layer would put its error straight into the picture."""
    layers = learned_layers(program)
    return [x for x in layers if not why_protected(x) and numel(weight_of(x)) > MAX_UNPALETTIZED_WEIGHTS]


def takes_int8_weights(layer: Node, capabilities: QuantCapabilities) -> bool:
    """Whether the target can run this layer with int8 weights and a float input."""
    if capabilities.weight_only != "dynamic":
        return capabilities.weight_only == "dequantized"
    # Dynamic kernels exist for linear layers and dense 2-D convolutions. A deformable one is lowered to those.
    if layer.target in (aten.linear.default, DEFORM_CONV):
        return True
    return is_plain_convolution(layer) and shape(weight_of(layer))[1] > 1


def _has_channel_scales(layer: Node) -> bool:
    return len(shape(weight_of(layer))) > 1 and not (is_transposed(layer) and arguments(layer)["groups"] > 1)


def _int8_is_faster(layer: Node, all_work: int) -> bool:
    work, moved = multiply_adds(layer), numel(layer) + numel(source_of(layer))
    return layer.target is not DEFORM_CONV and work >= max(MIN_WORK_PER_VALUE * moved, MIN_SHARE_OF_WORK * all_work)


def _enclosed(
    program: GraphModule, small: list[Node], chosen: Collection[Node], capabilities: QuantCapabilities
) -> list[Node]:
    """The `small` layers that read from the int8 region and write into it, and so have no conversions to pay for."""
    if not small:
        return []
    region = find_region(program, chosen, capabilities)

    def readers(layer: Node) -> list[Node]:
        return [reader for user in layer.users for reader in (user.users if user.target is RELU else [user])]

    return [x for x in small if source_of(x) in region.writes and all(user in region.reads for user in readers(x))]


def _fold_batch_norm(node: Node) -> list[Node] | None:
    layer, gain, shift, mean, variance, _, eps = arguments(node).values()
    if layer.target is not aten.convolution.default or is_transposed(layer) or len(layer.users) > 1:
        return None
    parts = weight_of(layer), bias_of(layer), gain, shift, mean, variance
    if not all(part is None or is_constant(part) for part in parts):
        return None
    tensors: list[Any] = [part and value(part) for part in parts]
    weight, bias = fuse_conv_bn_weights(tensors[0], tensors[1], tensors[4], tensors[5], eps, tensors[2], tensors[3])
    constants = [add_constant(node.graph, x, learned=parts[0].meta["learned"]) for x in (weight, bias)]
    return [add_call(node.graph, layer.target, (source_of(layer), *constants, *layer.args[3:]), layer)]


# Left between two layers, it would take every value out of int8 and back.
fold_batch_norm = Lowering("fold-batch-norm", (aten._native_batch_norm_legit_no_training.default,), _fold_batch_norm)

# For every target, and before precision is decided, so that each layer is a convolution or a linear layer.
PLAIN_LAYERS = (matmul.conv3d, matmul.shared_matrix, matmul.linear, matmul.fold_scale, fold_batch_norm)
