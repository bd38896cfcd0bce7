"""Resizing and adaptive average pooling, as one linear filter along each axis.

The weights come from running PyTorch's own operator on impulses, so every mode and rounding rule is PyTorch's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import arguments, aten, is_float, shape
from .indexing import take
from .nonfinite import may_be_infinite
from .rewriting import Lowering, trace_in

MAX_MATRIX = 2**20  # weights. A product's work for each pixel grows with the side, and a lookup's does not
MAX_FILTER_WIDTH = 6  # Lanczos, in pixels of the smaller picture
IMPULSES_AT_ONCE = 256
SMALL_RESULT = 128  # height plus width, up to which PyTorch resizes with another kernel that rounds its own way

_VOLUMES = (aten.upsample_trilinear3d.vec, aten._adaptive_avg_pool3d.default)
# Converters lack these, or take them for their plain variants.
_UNSUPPORTED = (
    aten._upsample_bilinear2d_aa.default,
    aten._upsample_bicubic2d_aa.default,
    aten._upsample_lanczos2d_aa.default,
    *_VOLUMES,
)


class Taps(NamedTuple):
    """Output pixel `i` is the sum over `t` of `weights[t, i]` times input pixel `places[t, i]`."""

    places: Tensor
    weights: Tensor


def measure_taps(resize: Callable[[Tensor], Tensor], size: int) -> Taps:
    """Find the taps of `resize`, which maps rows of `size` pixels to resized rows.

    Each probe is a comb of impulses, too far apart for two to reach one output, so a long axis needs few probes.
    """
    pixels = torch.arange(size)
    centres = resize(pixels[None].float())[0].round().long()
    period = min(size, 2 * MAX_FILTER_WIDTH * math.ceil(size / len(centres)) + 4)
    phases = torch.arange(period)[:, None]
    weights = torch.cat([resize((pixels % period == some).float()) for some in phases.split(IMPULSES_AT_ONCE)])
    first = (centres - period // 2).clamp(0, size - period)
    places = first + (phases - first) % period
    strongest = weights.abs().topk(int(weights.count_nonzero(0).max()), 0).indices
    return Taps(places.gather(0, strongest), weights.gather(0, strongest))


def _spatial_rank(node: Node) -> int:
    return 3 if node.target in _VOLUMES else 2


def _along(node: Node, axis: int) -> Callable[[Tensor], Tensor]:
    """The operator of `node`, set to resize only `axis`, which counts from the end, as a function of rows.

    The other axes are 1 long only where the real result's are, since PyTorch's antialiasing differs on one column.
    """
    given, axes = arguments(node), range(-_spatial_rank(node), 0)
    is_short = len(axes) == 2 and max(shape(node)[axis], shape(node.all_input_nodes[0])[axis]) <= SMALL_RESULT
    others = [min(SMALL_RESULT if is_short else 2, shape(node)[at]) for at in axes]
    settings = {name: setting for name, setting in given.items() if name not in ("self", "input")}
    for name, setting in settings.items():
        if isinstance(setting, list):
            neutral = others if name == "output_size" else [1] * len(axes)
            settings[name] = [setting[at] if at == axis else neutral[at] for at in axes]
    if scales := [name for name in given if name.startswith("scales_")]:
        settings |= dict.fromkeys(scales) | {scales[axis]: given[scales[axis]]}

    def resize(rows: Tensor) -> Tensor:
        lines = rows.reshape(1, len(rows), *(-1 if at == axis else 1 for at in axes))
        probes = lines.repeat(1, 1, *(1 if at == axis else others[at] for at in axes))
        resized = node.target(probes, **settings).movedim(axis, -1)  # type: ignore[operator]
        return resized.reshape(len(rows), -1, resized.shape[-1])[:, 0]

    return resize


def _by_matrix(x: Tensor, axis: int, taps: Taps) -> Tensor:
    matrix = torch.zeros(x.shape[axis], taps.places.shape[1]).scatter(0, taps.places, taps.weights)
    moved = x.movedim(axis, -1)
    return (moved.reshape(-1, len(matrix)) @ matrix.to(x.dtype)).reshape(*moved.shape[:-1], -1).movedim(-1, axis)


def _by_lookup(x: Tensor, axis: int, taps: Taps) -> Tensor:
    moved = x.movedim(axis, 0)
    found = take(moved, 0, taps.places.flatten()).reshape(*taps.places.shape, -1)
    if len(found) > 1:
        found = (found * taps.weights[..., None].to(x.dtype)).sum(0)
    return found.reshape(-1, *moved.shape[1:]).movedim(0, axis)


def _separable(node: Node) -> Node | None:
    source = node.all_input_nodes[0]
    sides = list(zip(shape(source), shape(node), strict=True))
    steps = []
    for axis in sorted(range(-1, -1 - _spatial_rank(node), -1), key=lambda axis: sides[axis][1] / sides[axis][0]):
        taps = measure_taps(_along(node, axis), sides[axis][0])
        if len(taps.places) > 1 and not is_float(node):
            return None
        if taps.places.tolist() != [list(range(sides[axis][0]))]:
            multiplies = math.prod(sides[axis]) <= MAX_MATRIX and is_float(node) and not may_be_infinite(source)
            steps.append((_by_matrix if multiplies else _by_lookup, axis, taps))

    def resize(x: Tensor) -> Tensor:
        for apply, axis, taps in steps:
            x = apply(x, axis, taps)
        return x

    return trace_in(node, resize, (source,))


def _irregular(node: Node) -> Node | None:
    """Keep the runtime's own operator only where every runtime computes it as PyTorch does.

    Runtimes derive the scale from the two sizes, while PyTorch uses the factor that it was given. They also round
    nearest positions their own way, and disagree about an output of one pixel.
    """
    if node.target in _UNSUPPORTED:
        return _separable(node)
    given = arguments(node)
    sides = list(zip(shape(given["input"])[2:], shape(node)[2:], strict=True))
    factors = [after / before for before, after in sides]
    exact = given.get("align_corners") or given["scale_factors"] in (None, factors)
    if node.target is aten.upsample_nearest2d.vec:
        return None if exact and all(factor.is_integer() for factor in factors) else _separable(node)
    if not exact or 1 in shape(node)[2:]:
        return _separable(node)
    if not all(factor.is_integer() for factor in factors):
        node.args, node.kwargs = (given["input"], list(shape(node)[2:]), given["align_corners"], None), {}
    return None


irregular_resize = Lowering(
    "irregular-resize", (aten.upsample_bilinear2d.vec, aten.upsample_nearest2d.vec, *_UNSUPPORTED), _irregular
)
separable_resize = Lowering(
    "separable-resize", (aten.upsample_bicubic2d.vec, aten._adaptive_avg_pool2d.default), _separable
)
