"""Maps of very few channels, such as flows and masks, for a runtime whose inner loops run along the channels."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, arguments, aten, is_constant, is_float, shape
from .rewriting import Lowering, trace_in

MAX_THIN_CHANNELS = 4


def _is_thin(node: Node) -> bool:
    sizes = shape(node)
    return is_float(node) and len(sizes) == 4 and 0 < sizes[1] <= MAX_THIN_CHANNELS and math.prod(sizes[2:]) > 1


def _planar_channels(node: Node) -> Any:
    """Slice and join channels at rank 3, where they are whole planes. In NHWC each pixel would be a copy of its own."""
    given = arguments(node)
    if given["dim"] not in (1, -3) or not _is_thin(node) or not all(map(_is_thin, node.all_input_nodes)):
        return None

    def joined(parts: list[Tensor]) -> Tensor:
        return torch.cat([part.flatten(2) for part in parts], 1).reshape(shape(node))

    def sliced(x: Tensor) -> Tensor:
        return x.flatten(2)[:, given["start"] : given["end"] : given["step"]].reshape(shape(node))

    return trace_in(node, joined if node.target is aten.cat.default else sliced, node.args[:1])


planar_channels = Lowering("planar-channels", (aten.slice.Tensor, aten.cat.default), _planar_channels)


def _batch_as_channels(node: Node) -> Any:
    """Filter a batch as the channels of one picture, where each channel is filtered alone."""
    source, *settings = arguments(node).values()
    if not _is_thin(source) or shape(source)[0] == 1:
        return None
    batch, channels, *sides = shape(source)
    if node.target is not aten.convolution.default:
        stacked = add_call(node.graph, aten.reshape.default, (source, [1, batch * channels, *sides]), node)
        resampled = add_call(node.graph, node.target, (stacked, *settings), node)  # type: ignore[arg-type]
        return add_call(node.graph, aten.reshape.default, (resampled, list(shape(node))), node)
    weight, bias, stride, padding, dilation, transposed, _, groups = settings
    if transposed or not channels == groups == shape(node)[1] or not all(map(is_constant, node.all_input_nodes[1:])):
        return None

    def filtered(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight, bias = weight.repeat(batch, 1, 1, 1), None if bias is None else bias.repeat(batch)
        x = x.reshape(1, -1, *sides)
        return F.conv2d(x, weight, bias, stride, padding, dilation, batch * channels).reshape(shape(node))

    return trace_in(node, filtered, (source, weight, bias))


batch_as_channels = Lowering(
    "batch-as-channels",
    (aten.avg_pool2d.default, aten.upsample_bilinear2d.vec, aten.convolution.default),
    _batch_as_channels,
)
