"""Choosing the 3×3 convolutions that Winograd's method makes faster. The XNNPACK converter writes them out.

The method makes 4 results along an axis from 6 products, where direct convolution takes 12. On both axes it needs a
quarter of the multiplications, and on one a half, but each axis costs passes over the input and the output.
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

TILE, POINTS = 4, 6
# F(4, 3) at the points 0, 1, −1, 2, −2 and ∞ (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").
WEIGHT_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OPERATORS = (1, 22, 178)  # XNNPACK's, for a layer with 0, 1 or 2 axes transformed
COPY_SHARE = 0.3  # of the cost of transforming an input, for copying one that another layer has transformed
MIN_GAIN = 1.15  # less is not worth the larger weights


@dataclass(frozen=True)
class Costs:
    """What a processor spends on each part of a layer. The tuples go by the number of axes transformed."""

    multiply_add: float
    input_value: tuple[float, float, float]
    output_value: tuple[float, float, float]
    weight: float  # to fetch one
    operator: float  # to start one
    block: tuple[int, int]  # the pixels and output channels that the matrix kernel makes at once

    def of(self, layer: Node, axes: int) -> float:
        (batch, outputs, *sides), weight = shape(layer), shape(layer.args[1])
        tiles = [math.ceil(side / TILE) if at < axes else side for at, side in enumerate(sides)]
        groups = arguments(layer)["groups"]
        needed = batch * math.prod(tiles), outputs // groups
        rows, columns = (math.ceil(count / step) * step for count, step in zip(needed, self.block, strict=True))
        weights = groups * columns * math.prod(weight[1:]) * (POINTS // 3) ** axes
        parts, channels = input_parts(layer), shape(layer.args[0])[1]
        shared = sum(shape(part)[1] for part in parts if _is_transformed(part, layer)) if len(parts) > 1 else 0
        moved = (channels - (1 - COPY_SHARE) * shared) * self.input_value[axes] + outputs * self.output_value[axes]
        return (
            weights * (rows * self.multiply_add + self.weight)
            + batch * math.prod(tiles) * TILE**axes * moved
            + OPERATORS[axes] * self.operator
        )


# Fitted to layers of 32 to 128 channels: instructions on a Cortex-A76, and nanoseconds on a Zen 5.
ARM = Costs(0.311, (0, 5.5, 14), (8.7, 13, 18), 0, 3000, (6, 8))
X86 = Costs(0.008, (0, 0.5, 1.2), (0.3, 0.85, 1.5), 0.1, 400, (7, 16))


def can_transform(node: Node) -> bool:
    """Only in fp32: the transforms magnify rounding errors about tenfold."""
    given = arguments(node)
    if shape(given["weight"])[2:] != (3, 3) or shape(given["weight"])[1] == 1 or given["transposed"]:
        return False
    stride, dilation, padding = (set(per_axis(given[name], 2)) for name in ("stride", "dilation", "padding"))
    is_fixed = all(x is None or is_constant(x) for x in (given["weight"], given["bias"]))
    is_fp32 = dtype(node) == torch.float32 and float_type_of(node) == "fp32" and not quantization_of(node)
    return stride == dilation == {1} and padding <= {0, 1} and is_fixed and is_fp32


def fastest_axes(node: Node) -> int:
    """How many axes to transform. Phones count most, but no choice may be slower on x86, where memory is the limit."""

    def share(axes: int, costs: Costs) -> float:
        return costs.of(node, axes) / costs.of(node, 0)

    times = {axes: (2 * share(axes, ARM) + share(axes, X86)) / 3 for axes in (1, 2) if share(axes, X86) <= 1}
    return min((axes for axes in times if times[axes] * MIN_GAIN < 1), key=times.__getitem__, default=0)


def winograd(axes: int, *, always: bool = False) -> Lowering:
    """Mark the layers for which transforming this many axes is fastest or, with `always`, all that allow it."""

    def rewrite(node: Node) -> Node | None:
        if not can_transform(node) or not (always or fastest_axes(node) == axes):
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
    """From (outputs, inputs, 3, 3) to an OHWI kernel for each point: 6 that are 1×3, or 6×6 that are 1×1."""
    if axes == 1:
        kernels = np.einsum("ia,kcab->ikbc", WEIGHT_TRANSFORM, weight, optimize=True)[:, :, None]
    else:
        kernels = np.einsum("ia,jb,kcab->ijkc", WEIGHT_TRANSFORM, WEIGHT_TRANSFORM, weight, optimize=True)
        kernels = kernels[:, :, :, None, None]
    return np.ascontiguousarray(kernels, np.float32)


def as_stored(constant: Node, reader: Node) -> np.ndarray:
    """The values that an artifact holds for this operand of `reader`."""
    array, axes = value(constant).numpy(), transformed_axes(reader)
    return transform_weights(array, axes).ravel() if axes and array.shape[2:] == (3, 3) else array
