"""The precision of each layer, before anything is measured."""

import itertools
from typing import Any

from torch.fx import GraphModule, Node
from torch.nn.utils import fuse_conv_bn_weights

from ..cost import multiply_adds
from ..graph import DEFORM_CONV, add_call, add_constant, arguments, aten, is_constant, shape, value
from ..lowerings import Lowering, matmul
from .capabilities import QuantCapabilities
from .keep_fp32 import find_last_layers
from .layers import bias_of, is_plain_convolution, is_transposed, learned_layers, size, source_of, weight_of, why_exact

# Converting a value to or from int8 takes about as long as int8 saves on this many multiply-adds.
MIN_WORK_PER_VALUE = 20
MIN_SHARE_OF_WORK = 0.005
FLOAT_SHARE_OF_WEIGHTS = 0.04  # the smallest layers, which together hold this much, are not worth rounding


def choose_int8(program: GraphModule, precision: str, arithmetic: QuantCapabilities) -> dict[Node, str]:
    """The layers to reduce, each to "int8" or "int8-weights". Nodes must have their `exact` tags."""
    layers = learned_layers(program)
    free = [x for x in layers if (x.target is DEFORM_CONV or not why_exact(x)) and _has_channel_scales(x)]
    work = sum(map(multiply_adds, layers))
    # 256 levels there are colour noise in the picture, which white balance and the tone curve then amplify.
    last = find_last_layers(program) if arithmetic.between_layers else set()
    chosen = {x: "int8" for x in free if precision == "int8" and x not in last and _int8_is_faster(x, work)}

    rest = [x for x in free if x not in chosen and (x.target is DEFORM_CONV or takes_int8_weights(x, arithmetic))]
    rest.sort(key=lambda x: size(weight_of(x)))
    allowance = FLOAT_SHARE_OF_WEIGHTS * sum(size(weight_of(x)) for x in layers)
    held = itertools.accumulate(size(weight_of(x)) for x in rest)
    chosen |= {x: "int8-weights" for x, total in zip(rest, held, strict=True) if total > allowance}
    return {layer: chosen[layer] for layer in layers if layer in chosen}


def takes_int8_weights(layer: Node, arithmetic: QuantCapabilities) -> bool:
    """Dynamic kernels exist only for linear maps and dense 2-D convolutions."""
    if not arithmetic.dynamic or layer.target is aten.linear.default:
        return True
    return is_plain_convolution(layer) and shape(weight_of(layer))[1] > 1


def _has_channel_scales(layer: Node) -> bool:
    return len(shape(weight_of(layer))) > 1 and not (is_transposed(layer) and arguments(layer)["groups"] > 1)


def _int8_is_faster(layer: Node, all_work: int) -> bool:
    work, moved = multiply_adds(layer), size(layer) + size(source_of(layer))
    return layer.target is not DEFORM_CONV and work >= max(MIN_WORK_PER_VALUE * moved, MIN_SHARE_OF_WORK * all_work)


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

# For every target, and before precision is decided, so that each layer is a 2-D convolution or a linear map.
PLAIN_LAYERS = (matmul.conv3d, matmul.shared_matrix, matmul.linear, matmul.fold_scale, fold_batch_norm)
