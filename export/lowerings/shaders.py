"""Forms for ExecuTorch's Vulkan shaders. Its partitioner accepts more than they do, and the rest fails on the phone."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import arguments, aten, is_constant, is_float, shape
from .folding import MAX_AXIS, sides
from .rewriting import Lowering, lowering

DEEPEST_TEXTURE = 2048


def _is_plain_2d(node: Node) -> bool:
    return len(shape(node)) == 4 and not arguments(node)["transposed"]


@lowering("stacked-batch", aten.convolution.default, when=lambda node: _is_plain_2d(node) and shape(node)[0] > 1)
def stacked_batch(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Only a batch of one is convolved, so the pictures are stacked, with their zero padding between them."""
    stride, padding, dilation, _, _, groups = settings
    batch, channels, height, width = x.shape
    rows = (height + 2 * padding[0] - dilation[0] * (weight.shape[2] - 1) - 1) // stride[0] + 1
    pitch = max(rows, math.ceil((height + padding[0]) / stride[0]))
    tall = F.pad(x, (0, 0, 0, pitch * stride[0] - height)).transpose(0, 1).reshape(1, channels, -1, width)
    tall = F.conv2d(tall, weight, bias, stride, padding, dilation, groups)[:, :, : batch * pitch]
    tall = F.pad(tall, (0, 0, 0, batch * pitch - tall.shape[2]))
    return tall.reshape(len(weight), batch, pitch, -1).transpose(0, 1)[:, :, :rows]


def _has_wide_groups(node: Node) -> bool:
    given = arguments(node)
    depthwise = shape(given["weight"])[:2] == (given["groups"], 1)
    return _is_plain_2d(node) and given["groups"] > 1 and not depthwise and is_constant(given["weight"])


@lowering("ungrouped", aten.convolution.default, when=_has_wide_groups)
def ungrouped(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Groups are for depthwise convolutions only. Others get a kernel with zeros between their groups."""
    *geometry, _, _, groups = settings
    own = torch.eye(groups, dtype=weight.dtype).view(groups, 1, groups, 1, 1, 1)
    dense = weight.reshape(groups, -1, 1, *weight.shape[1:]) * own
    return F.conv2d(x, dense.reshape(len(weight), -1, *weight.shape[2:]), bias, *geometry)


def _pads_and_dilates(node: Node) -> bool:
    given = arguments(node)
    return _is_plain_2d(node) and any(given["padding"]) and max(given["dilation"]) > 1


@lowering("padded-dilation", aten.convolution.default, when=_pads_and_dilates)
def padded_dilation(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, _, _, groups = settings
    return F.conv2d(F.pad(x, [padding[-1]] * 2 + [padding[0]] * 2), weight, bias, stride, 0, dilation, groups)


def _reduces_one_axis(node: Node) -> dict[str, Any] | None:
    given = arguments(node)
    if not is_float(given["self"]) or given["dtype"] or len(given["dim"] or []) != 1 or not shape(given["self"]):
        return None
    sizes = shape(given["self"])
    axis = given["dim"][0] % len(sizes)
    outer, count, inner = math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
    for view, along in (([count, *sides(inner)], 0), ([*sides(outer), count], 2), ([outer, count, inner], 1)):
        if math.prod(view) == outer * count * inner and view[0] <= DEEPEST_TEXTURE and max(view) <= MAX_AXIS:
            return {"reduce": node.target, "view": view, "along": along, "result": shape(node)}
    return None


@lowering("texture-sum", aten.sum.dim_IntList, aten.mean.dim, when=_reduces_one_axis)
def texture_sum(x: Tensor, *_: Any, reduce: Any, view: list[int], along: int, result: tuple[int, ...]) -> Tensor:
    """A texture folds the batch into its depth, and then neither that nor the channels can be summed."""
    return reduce(x.reshape(view), [along], True).reshape(result)


def _lacks_weights(node: Node) -> bool:
    given = arguments(node)
    return given["weight"] is None or given["bias"] is None


@lowering("affine-norm", aten.native_layer_norm.default, when=_lacks_weights)
def affine_norm(x: Tensor, sizes: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    weight, bias = x.new_ones(sizes) if weight is None else weight, x.new_zeros(sizes) if bias is None else bias
    return torch.native_layer_norm(x, sizes, weight, bias, eps)


@lowering("gelu", aten.gelu.default, when=lambda node: arguments(node)["approximate"] == "none")
def gelu(x: Tensor, _: str) -> Tensor:
    """The shader computes the tanh approximation whichever is asked for, and that is off by up to 5e-4."""
    near = x.clamp(-5.5, 5.5)
    square = near * near
    series = (((square * 2.2383701e-6 - 6.1165412e-5) * square - 2.4970715e-4) * square + 0.07293756) * square
    return x * torch.sigmoid(near * (series + 1.5956563))  # fitted to 3e-6


def _whole_scalars(node: Node) -> None:
    """The delegate stores 1 and 1.0 as one value, whichever comes first, and a convolution's groups must be an int."""
    node.args = tuple(int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 2**31 else x for x in node.args)


whole_scalars = Lowering(
    "whole-scalars", (aten.clamp.default, aten.hardtanh.default, aten.constant_pad_nd.default), _whole_scalars
)
