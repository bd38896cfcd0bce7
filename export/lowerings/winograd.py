"""Choosing the 3×3 and 2×2 convolutions that Winograd's method makes faster. The XNNPACK converter writes them out.

With 3 taps, the method makes 4 results along an axis from 6 products, where direct convolution takes 12. With 2 taps it
makes 3 from 4, and not 6. Each axis that it is applied to costs passes over the input and the output.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from ..graph import arguments, aten, dtype, is_constant, operator_name, shape, value
from ..tags import float_type_of, quantization_of, tag
from .rewriting import Lowering
from .windows import per_axis

COPY_SHARE = 0.3  # of the cost of transforming an input, for copying one that another layer has transformed
MIN_GAIN = 1.15  # less is not worth the larger weights


@dataclass(frozen=True)
class Method:
    """F(tile, taps), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"."""

    tile: int
    weight_transform: np.ndarray  # (points, taps)
    operators: tuple[int, int, int]  # XNNPACK's, for a layer with 0, 1 or 2 axes transformed


METHODS = {  # by the number of taps. The points are 0, 1, −1, for 3 taps also 2 and −2, and ∞.
    3: Method(
        4, np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24, (1, 22, 178)
    ),
    2: Method(3, np.array([[2, 0], [1, 1], [1, -1], [0, 2]]) / 2, (1, 15, 63)),
}


@dataclass(frozen=True)
class Costs:
    """What a processor spends on each part of a layer. The tables go by its taps, then by the axes transformed."""

    multiply_add: float
    input_value: dict[int, tuple[float, float, float]]
    output_value: dict[int, tuple[float, float, float]]
    weight: float  # to fetch one
    operator: float  # to start one
    block: tuple[int, int]  # the pixels and output channels that the matrix kernel makes at once

    def of(self, layer: Node, axes: int) -> float:
        (batch, outputs, *sides), weight = shape(layer), shape(layer.args[1])
        taps = weight[-1]
        method = METHODS[taps]
        tiles = [math.ceil(side / method.tile) if at < axes else side for at, side in enumerate(sides)]
        groups = arguments(layer)["groups"]
        needed = batch * math.prod(tiles), outputs // groups
        rows, columns = (math.ceil(count / step) * step for count, step in zip(needed, self.block, strict=True))
        weights = groups * columns * math.prod(weight[1:]) * (len(method.weight_transform) / taps) ** axes
        parts, channels = input_parts(layer), shape(layer.args[0])[1]
        shared = sum(shape(part)[1] for part in parts if _is_transformed(part, layer)) if len(parts) > 1 else 0
        moved = (channels - (1 - COPY_SHARE) * shared) * self.input_value[taps][axes]
        moved += outputs * self.output_value[taps][axes]
        return (
            weights * (rows * self.multiply_add + self.weight)
            + batch * math.prod(tiles) * method.tile**axes * moved
            + method.operators[axes] * self.operator
        )


# Fitted to layers of 32 to 128 channels: instructions on a Cortex-A76, and nanoseconds on a Zen 5, for 3 taps only.
ARM = Costs(0.311, {3: (0, 5.5, 14), 2: (0, 6, 13)}, {3: (8.7, 13, 18), 2: (8.7, 12.5, 15)}, 0, 3000, (6, 8))
X86 = Costs(0.008, {3: (0, 0.5, 1.2)}, {3: (0.3, 0.85, 1.5)}, 0.1, 400, (7, 16))


def can_transform(node: Node) -> bool:
    """Only in fp32: the transforms magnify rounding errors up to tenfold."""
    given = arguments(node)
    if not _has_method(shape(given["weight"])) or shape(given["weight"])[1] == 1 or given["transposed"]:
        return False
    stride, dilation, padding = (set(per_axis(given[name], 2)) for name in ("stride", "dilation", "padding"))
    is_fixed = all(x is None or is_constant(x) for x in (given["weight"], given["bias"]))
    is_fp32 = dtype(node) == torch.float32 and float_type_of(node) == "fp32" and not quantization_of(node)
    return stride == dilation == {1} and padding <= {0, 1} and is_fixed and is_fp32


def _has_method(weight: tuple[int, ...]) -> bool:
    return len(weight) == 4 and weight[2] == weight[3] and weight[3] in METHODS


def fastest_axes(node: Node) -> int:
    """How many axes to transform. Phones count most, but no choice may be slower on x86, where memory is the limit."""

    def share(axes: int, costs: Costs) -> float:
        return costs.of(node, axes) / costs.of(node, 0)

    other = X86 if shape(node.args[1])[-1] in X86.input_value else ARM
    times = {axes: (2 * share(axes, ARM) + share(axes, other)) / 3 for axes in (1, 2) if share(axes, other) <= 1}
    return min((axes for axes in times if times[axes] * MIN_GAIN < 1), key=times.__getitem__, default=0)


def winograd(axes: int, *, always: bool = False) -> Lowering:
    """Mark the layers for which transforming this many axes is fastest or, with `always`, all that allow it."""

    def rewrite(node: Node) -> Node | None:
        if transformed_axes(node) or not can_transform(node) or not (always or fastest_axes(node) == axes):
            return None
        tag(node, winograd=str(axes))
        return node

    return Lowering(f"winograd-{axes}d", (aten.convolution.default,), rewrite)


def transformed_axes(node: Node) -> int:
    """0 for any node but a convolution that was marked."""
    is_layer = operator_name(node).endswith("convolution")  # a Q/DQ node takes its neighbour's tags
    return int(node.meta.get("custom", {}).get("winograd", 0)) if is_layer else 0


def input_parts(layer: Node) -> list[Node]:
    """The tensors to transform. A dense block's layer takes apart its input, most of which earlier ones transformed."""
    source = layer.all_input_nodes[0]
    parts = _concatenated(source)
    shared = sum(shape(part)[1] for part in parts if _is_transformed(part, layer))
    return parts if 2 * shared >= shape(source)[1] else [source]


def _joins_channels(node: Node) -> bool:
    """In ATen or in the Edge dialect."""
    return operator_name(node) in ("cat", "aten.cat") and node.args[1:] in ((1,), (-3,)) and len(shape(node)) == 4


def _concatenated(node: Any) -> list[Node]:
    return [part for x in node.args[0] for part in _concatenated(x)] if _joins_channels(node) else [node]


def _is_transformed(tensor: Node, before: Node) -> bool:
    earlier = (user for user in tensor.users if user < before)
    return any(_is_transformed(x, before) if _joins_channels(x) else transformed_axes(x) for x in earlier)


def transform_weights(weight: np.ndarray, axes: int) -> np.ndarray:
    """From OIHW to an OHWI kernel for each point: one row high with one axis transformed, and 1×1 with both."""
    matrix = METHODS[weight.shape[-1]].weight_transform
    if axes == 1:
        kernels = np.einsum("ia,kcab->ikbc", matrix, weight, optimize=True)[:, :, None]
    else:
        kernels = np.einsum("ia,jb,kcab->ijkc", matrix, matrix, weight, optimize=True)
        kernels = kernels[:, :, :, None, None]
    return np.ascontiguousarray(kernels, np.float32)


def as_stored(constant: Node, reader: Node) -> np.ndarray:
    """The values that an artifact holds for this operand of `reader`."""
    array, axes = value(constant).numpy(), transformed_axes(reader)
    return transform_weights(array, axes).ravel() if axes and _has_method(array.shape) else array
