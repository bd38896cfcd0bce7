"""Winograd's F(4, 3) from the operators that XNNPACK has.

Tensors stay NHWC throughout. The input transform is strided depthwise filters, each product is a small convolution,
and the output transform is sums. Each point is finished before the next starts, so its tensors are still in cache.
"""

import math
from collections.abc import Callable

import numpy as np

from ..lowerings.winograd import TILE, transform_weights
from .xnnpack_builder import Clamp, GraphBuilder, Value

ROWS, COLUMNS = 1, 2
# The input transform, by point: the taps, the gap between them, and how far before the tile they start.
INPUT_FILTERS = (
    ((4, -5, 1), 2, 1),
    ((-4, -4, 1, 1), 1, 0),
    ((4, -4, -1, 1), 1, 0),
    ((-2, -1, 2, 1), 1, 0),
    ((2, -1, -2, 1), 1, 0),
    ((4, -5, 1), 2, 0),
)
POINT_ONE = 1  # whose product reaches every result unscaled, so it can carry the bias
STRIP_VALUES, MAX_STRIPS = 2**20, 8  # a runtime with no weight cache packs the weights again for each strip
MIN_TILES_PER_CHANNEL = 4  # in a strip, or fetching its weights would cost more than the cache saves


def convolve(
    builder: GraphBuilder,
    x: Value,
    weight: np.ndarray,
    bias: np.ndarray | None,
    padding: list[int],
    axes: int,
    clamp: Clamp | None,
) -> Value:
    """A 3×3 convolution with a `padding` of 0 or 1 on each axis, transformed along the rows or along both `axes`."""
    batch, height, width, channels = x.shape
    transformed, groups = transform_weights(weight, axes), channels // weight.shape[1]
    # Stored now, so that a layer's kernels lie together in the file, where its fingerprint looks for them.
    kernels = {point: builder.constant(transformed[point]) for point in np.ndindex(transformed.shape[:axes])}
    # With no padding, the result is the padded one's without its border.
    kept_rows, kept_columns = (
        range(1 - pad, side - 1 + pad) for pad, side in zip(padding, (height, width), strict=True)
    )
    down, across = math.ceil(kept_rows.stop / TILE), math.ceil(kept_columns.stop / TILE)

    def products(row: int, filtered: Value) -> Value:
        offset = bias if row == POINT_ONE else None
        if axes == 1:
            return builder.convolve(filtered, kernels[(row,)], offset, groups, side_padding=padding[1])

        def product(column: int) -> Value:
            point = _transform_input(builder, filtered, COLUMNS, column, across)
            return builder.convolve(point, kernels[row, column], offset if column == POINT_ONE else None, groups)

        return builder.concatenate(_transform_output(builder, product), 3)

    # Only the first point reads the row above a strip. A filter cannot skip that row, so the others are not given it.
    first_point = _transform_input(builder, x, ROWS, 0, down)

    def strip(tiles: range) -> Value:
        top, rows = TILE * tiles.start, TILE * len(tiles)
        part = builder.narrow(x, {ROWS: range(top, min(top + rows + 1, height))})

        def row_of_points(row: int) -> Value:
            if row == 0:
                return products(row, builder.narrow(first_point, {ROWS: tiles}))
            return products(row, _transform_input(builder, part, ROWS, row, len(tiles)))

        interleaved = builder.concatenate(_transform_output(builder, row_of_points), 2)
        result = builder.reshape(interleaved, batch, rows, -1, len(weight))
        wanted = {ROWS: range(max(kept_rows.start - top, 0), min(kept_rows.stop - top, rows))}
        result = builder.narrow(result, wanted | ({COLUMNS: kept_columns} if axes == 2 else {}))
        return builder.clamp(result, clamp) if clamp else result

    depth, tiles_in_row = max(channels, len(weight)), batch * (across if axes == 2 else width)
    by_size = round(batch * height * width * depth / STRIP_VALUES)
    count = max(1, min(by_size, MAX_STRIPS, down, down * tiles_in_row // (MIN_TILES_PER_CHANNEL * depth)))
    return builder.concatenate(
        [strip(range(down * at // count, down * (at + 1) // count)) for at in range(count)], ROWS
    )


def _transform_input(builder: GraphBuilder, x: Value, axis: int, point: int, tiles: int) -> Value:
    taps, gap, before = INPUT_FILTERS[point]
    return builder.filter(x, axis, taps, step=TILE, gap=gap, before=before, count=tiles)


def _transform_output(builder: GraphBuilder, product: Callable[[int], Value]) -> list[Value]:
    """The four results of each tile. `product(point)` is called as late as possible."""
    add = builder.add

    def sum_and_difference(point: int) -> tuple[Value, Value]:
        positive, negative = product(point), product(point + 1)
        return add(positive, negative), builder.subtract(positive, negative)

    (even, odd), (far_even, far_odd) = sum_and_difference(1), sum_and_difference(3)
    second, third = add(builder.scale(far_odd, 2), odd), add(builder.scale(far_even, 4), even)
    first, last = add(far_even, even), add(builder.scale(far_odd, 8), odd)
    return [add(product(0), first), second, third, add(product(5), last)]
