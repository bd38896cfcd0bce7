"""Unusual convolutions, as ordinary ones."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import arguments, aten, is_constant, shape
from ..tags import quantization_of
from .rewriting import Lowering, lowering
from .windows import pad_axis, per_axis, resized


def _write_out(node: Node) -> None:
    """Give the stride, padding and dilation for every axis, as converters expect."""
    axes = len(shape(node)) - 2
    node.args = tuple(per_axis(x, axes) if isinstance(x, list) else x for x in arguments(node).values())


explicit_geometry = Lowering("explicit-geometry", (aten.convolution.default,), _write_out)


def _has_computed_bias(node: Node) -> bool:
    return node.args[2] is not None and not is_constant(node.args[2])


@lowering("computed-bias", aten.convolution.default, when=_has_computed_bias)
def computed_bias(x: Tensor, weight: Tensor, bias: Tensor, *settings: Any) -> Tensor:
    return torch.convolution(x, weight, None, *settings) + bias.reshape(-1, *[1] * (x.dim() - 2))


def _is_computed_1d(node: Node) -> bool:
    return len(shape(node)) == 3 and not is_constant(node.args[1])


@lowering("computed-1d", aten.convolution.default, when=_is_computed_1d)
def computed_1d(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = settings
    geometry = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups
    return torch.convolution(x[:, :, None], weight[:, :, None], bias, *geometry).squeeze(2)


def _is_unusual_transposed(node: Node) -> bool:
    given = arguments(node)
    # XNNPACK refuses an output padding as long as the stride, and Core ML's converter misplaces one past the padding.
    sides = zip(given["output_padding"], given["stride"], given["padding"], strict=True)
    long_padding = any(extra >= step or extra > pad for extra, step, pad in sides)
    return given["transposed"] and (len(shape(node)) == 5 or long_padding or not is_constant(given["weight"]))


def insert_zeros(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """A transposed convolution is a plain one with a flipped kernel, after zeros are put between the pixels."""
    stride, padding, dilation, _, extra, groups = settings
    axes = range(2, x.dim())
    widths: list[int] = []
    for axis, step, pad, gap, more in zip(axes, stride, padding, dilation, extra, strict=True):
        spread = pad_axis(x.reshape(-1, 1, x.shape[axis + 1 :].numel()), 1, 0, step - 1)
        x, reach = spread.reshape(resized(x.shape, axis, -1)), gap * (weight.shape[axis] - 1) - pad
        widths = [reach, reach + more - (step - 1), *widths]
    kernel = weight.flip(list(axes)).reshape(groups, -1, weight.shape[1], weight.shape[2:].numel()).transpose(1, 2)
    kernel = kernel.reshape(-1, len(weight) // groups, *weight.shape[2:])
    ones, zeros = [1] * len(axes), [0] * len(axes)
    return torch.convolution(F.pad(x, widths), kernel, bias, ones, zeros, dilation, False, zeros, groups)


zero_insertion = lowering("zero-insertion", aten.convolution.default, when=_is_unusual_transposed)(insert_zeros)


def conv1d_as_2d(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = settings
    geometry = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *output_padding], groups
    return torch.convolution(x[:, :, None], weight[:, :, None], bias, *geometry).flatten(2)


# Delegates' int8 kernels are 2-D only.
int8_conv1d = lowering(
    "int8-conv1d", aten.convolution.default, when=lambda node: len(shape(node)) == 3 and quantization_of(node) == "int8"
)(conv1d_as_2d)
