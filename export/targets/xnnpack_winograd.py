"""Winograd's F(4, 3) and F(3, 2) from the operators that XNNPACK has.

Tensors stay NHWC throughout. The input transform is strided depthwise filters, each product is a small convolution,
and the output transform is sums. Each point is finished before the next starts, so its tensors are still in cache.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from executorch.backends.xnnpack.operators.node_visitor import NodeVisitor, register_node_visitor
from executorch.backends.xnnpack.utils.utils import get_param_tensor
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.executorch_internals import FuseActivationPass, edge_ops, named_data_store

from ..graph import calls
from ..lowerings.winograd import METHODS, input_parts, transform_weights, transformed_axes
from .xnnpack_builder import Clamp, GraphBuilder, Value

ROWS, COLUMNS, CHANNELS = 1, 2, 3
# The input transform, by the kernel's side and the point: the taps, their gap, and how far before the tile they start.
INPUT_FILTERS = {
    3: (
        ((4, -5, 1), 2, 1),
        ((-4, -4, 1, 1), 1, 0),
        ((4, -4, -1, 1), 1, 0),
        ((-2, -1, 2, 1), 1, 0),
        ((2, -1, -2, 1), 1, 0),
        ((4, -5, 1), 2, 0),
    ),
    2: (((1, -1), 2, 1), ((1, 1), 1, 0), ((-1, 1), 1, 0), ((-1, 1), 2, 0)),
}
POINT_ONE = 1  # whose product reaches every result unscaled, so it can carry the bias
STRIP_VALUES, MAX_STRIPS = 2**20, 8  # a runtime with no weight cache packs the weights again for each strip
MIN_TILES_PER_CHANNEL = 4  # in a strip, or fetching its weights would cost more than the cache saves


def winograd_convolution(parts: list[Tensor], *arguments: Any) -> Tensor:
    """A node's target names its visitor."""
    return torch.convolution(torch.cat(parts, 1), *arguments)


def retarget_winograd_layers(module: GraphModule) -> None:
    """Hand the marked layers to `WinogradVisitor`. The delegate's passes, which come first, see plain convolutions."""
    layers = {node: input_parts(node) for node in calls(module) if transformed_axes(node)}
    for node, parts in layers.items():
        node.target, node.args = winograd_convolution, (parts, *node.args[1:])
    for node in reversed(calls(module, edge_ops.aten.cat.default)):
        if not node.users:
            module.graph.erase_node(node)


@register_node_visitor
class WinogradVisitor(NodeVisitor):
    target = winograd_convolution.__name__
    builder: GraphBuilder | None = None  # a visitor serves one graph

    def define_node(self, node: Node, xnn_graph: Any, vals_to_ids: dict[Node, int], debug_handle: int) -> None:
        self.builder = builder = self.builder or GraphBuilder(xnn_graph, named_data_store(self))
        builder.debug_handle = debug_handle
        args: Any = node.args
        for tensor in (*args[0], node):
            self.define_tensor(tensor, xnn_graph, vals_to_ids, convert_to_nhwc=True)
        *parts, result = (builder.existing(vals_to_ids[tensor]) for tensor in (*args[0], node))
        weight, bias = (x and get_param_tensor(self.exported_program, x).numpy() for x in args[1:3])
        clamp = FuseActivationPass.get_fused_activation(node)
        convolve(builder, parts, weight, bias, args[4], transformed_axes(node), clamp)
        builder.finish(result)


def convolve(
    builder: GraphBuilder,
    parts: list[Value],
    weight: np.ndarray,
    bias: np.ndarray | None,
    padding: list[int],
    axes: int,
    clamp: Clamp | None,
) -> Value:
    """A 3×3 or 2×2 convolution of `parts`, joined by channel, with a `padding` of 0 or 1 on each axis.

    It is transformed along the rows, or along both `axes`. Layers that read the same part share its transform.
    """
    batch, height, width, _ = parts[0].shape
    side = weight.shape[-1]
    tile, transform_output = METHODS[side].tile, _four_results if side == 3 else _three_results
    transformed, groups = transform_weights(weight, axes), sum(x.shape[CHANNELS] for x in parts) // weight.shape[1]
    # Stored now, so that a layer's kernels lie together in the file, where its fingerprint looks for them.
    kernels = {point: builder.constant(transformed[point]) for point in np.ndindex(transformed.shape[:axes])}
    # With no padding, the result is the padded one's without its border.
    kept_rows, kept_columns = (
        range(1 - pad, n + 2 - side + pad) for pad, n in zip(padding, (height, width), strict=True)
    )
    down, across = math.ceil(kept_rows.stop / tile), math.ceil(kept_columns.stop / tile)

    def transform_input(x: Value, axis: int, point: int, tiles: int) -> Value:
        taps, gap, before = INPUT_FILTERS[side][point]
        return builder.filter(x, axis, taps, step=tile, gap=gap, before=before, count=tiles)

    def along_rows(x: Value, row: int, tiles: range) -> Value:
        if row == 0:  # only this point reads the row above a strip, which the other filters could not skip
            return builder.narrow(transform_input(x, ROWS, row, down), {ROWS: tiles})
        rows = builder.narrow(x, {ROWS: range(tile * tiles.start, min(tile * tiles.stop + 1, height))})
        return transform_input(rows, ROWS, row, len(tiles))

    def product(point: tuple[int, ...], tiles: range) -> Value:
        inputs = [along_rows(x, point[0], tiles) for x in parts]
        if axes == 2:
            inputs = [transform_input(x, COLUMNS, point[1], across) for x in inputs]
        offset, sides = bias if set(point) == {POINT_ONE} else None, padding[1] if axes == 1 else 0
        return builder.convolve(builder.concatenate(inputs, CHANNELS), kernels[point], offset, groups, sides)

    def row_of_points(row: int, tiles: range) -> Value:
        if axes == 1:
            return product((row,), tiles)
        return builder.concatenate(transform_output(builder, lambda column: product((row, column), tiles)), CHANNELS)

    def strip(tiles: range) -> Value:
        top, rows = tile * tiles.start, tile * len(tiles)
        interleaved = builder.concatenate(transform_output(builder, lambda row: row_of_points(row, tiles)), COLUMNS)
        result = builder.reshape(interleaved, batch, rows, -1, len(weight))
        wanted = {ROWS: range(max(kept_rows.start - top, 0), min(kept_rows.stop - top, rows))}
        result = builder.narrow(result, wanted | ({COLUMNS: kept_columns} if axes == 2 else {}))
        return builder.clamp(result, clamp) if clamp else result

    depth, tiles_in_row = (
        max(len(weight), *(x.shape[CHANNELS] for x in parts)),
        batch * (across if axes == 2 else width),
    )
    by_size = round(batch * height * width * depth / STRIP_VALUES)
    count = max(1, min(by_size, MAX_STRIPS, height // tile, down * tiles_in_row // (MIN_TILES_PER_CHANNEL * depth)))
    strips = [strip(range(down * at // count, down * (at + 1) // count)) for at in range(count)]
    return builder.concatenate(strips, ROWS)


def _three_results(builder: GraphBuilder, product: Callable[[int], Value]) -> list[Value]:
    """The output transform of F(3, 2). `product(point)` is called as late as possible."""
    even, odd = _sum_and_difference(builder, product(1), product(2))
    return [builder.add(product(0), even), odd, builder.add(product(3), even)]


def _four_results(builder: GraphBuilder, product: Callable[[int], Value]) -> list[Value]:
    """The output transform of F(4, 3)."""
    add = builder.add
    (even, odd), (far_even, far_odd) = (_sum_and_difference(builder, product(at), product(at + 1)) for at in (1, 3))
    second, third = add(builder.scale(far_odd, 2), odd), add(builder.scale(far_even, 4), even)
    first, last = add(far_even, even), add(builder.scale(far_odd, 8), odd)
    return [add(product(0), first), second, third, add(product(5), last)]


def _sum_and_difference(builder: GraphBuilder, a: Value, b: Value) -> tuple[Value, Value]:
    return builder.add(a, b), builder.subtract(a, b)
