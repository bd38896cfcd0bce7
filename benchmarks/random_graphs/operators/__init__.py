"""The operators of a chain. Each function writes an expression in `x`; one that PyTorch rejects is drawn again.

The order of these lists decides which chain a seed draws.
"""

from collections.abc import Callable

from ..draw import Draw
from . import elementwise, indexing, layers, reductions, sampling, spatial


def _by_name(*operators: Callable[[Draw], str]) -> dict[str, Callable[[Draw], str]]:
    return {write.__name__: write for write in operators}


# Small changes of the input make small changes of the result. Only these are drawn for reduced precision.
SMOOTH = _by_name(
    elementwise.activation,
    elementwise.clamp,
    elementwise.prelu,
    elementwise.function,
    elementwise.arithmetic,
    reductions.reduction,
    reductions.running,
    reductions.softmax,
    reductions.norm,
    layers.convolution,
    layers.picture_layer,
    layers.wide_layers,
    layers.computed_kernel,
    layers.product,
    layers.attention,
    spatial.pool,
    spatial.adaptive_pool,
    spatial.resize,
    spatial.pad,
    spatial.windows,
    spatial.shuffle,
    indexing.move,
    indexing.rearrange,
    indexing.slicing,
    indexing.join,
    indexing.assign,
    indexing.fixed_lookup,
    reductions.fourier,
    sampling.warp,
    sampling.deformable,
    reductions.scan,
    reductions.ordered_values,
)
STEPWISE = _by_name(
    sampling.nearest_warp,
    elementwise.rounding,
    elementwise.integers,
    elementwise.masks,
    indexing.masked_assignment,
    reductions.positions,
    indexing.computed_lookup,
)
OPERATORS = SMOOTH | STEPWISE
