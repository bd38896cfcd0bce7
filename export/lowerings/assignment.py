"""Assignment into a tensor, as concatenations and elementwise operators."""

import math

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import arguments, aten, dtype, is_constant, is_float
from .nonfinite import may_be_infinite, may_be_nan
from .rewriting import lowering
from .windows import pad_axis, resized


@lowering("copy", aten.copy.default)
def copy(destination: Tensor, source: Tensor, _: bool) -> Tensor:
    return source.to(destination.dtype).expand(destination.shape)


@lowering("assign-slice", aten.slice_scatter.default)
def assign_slice(x: Tensor, part: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    axis, part = axis % x.dim(), part.to(x.dtype)
    start, count = slice(start, end).indices(x.shape[axis])[0], part.shape[axis]
    before, span, after = x.tensor_split([start, start + count * step], axis)
    if step > 1 and count:
        rows = pad_axis(span, axis, 0, count * step - span.shape[axis])
        rows = rows.reshape(math.prod(x.shape[:axis]) * count, step, -1)
        rows = torch.cat([part.reshape(len(rows), 1, -1), rows[:, 1:]], 1)
        part = rows.reshape(resized(x.shape, axis, -1)).narrow(axis, 0, span.shape[axis])
    return torch.cat([piece for piece in (before, part, after) if piece.numel()], axis)


@lowering("assign-index", aten.select_scatter.default)
def assign_index(x: Tensor, part: Tensor, axis: int, at: int) -> Tensor:
    at %= x.shape[axis]
    return torch.slice_scatter(x, part.unsqueeze(axis), axis, at, at + 1)


def _fills_fixed_places(node: Node) -> dict[str, bool] | None:
    condition, chosen, other = arguments(node).values()
    computed = other if is_constant(chosen) else chosen
    if not (is_constant(condition) and is_constant(chosen) != is_constant(other) and is_float(computed)):
        return None
    if dtype(computed) != dtype(node) or may_be_nan(computed):
        return None
    return {"keeps_chosen": computed is chosen, "finite": not may_be_infinite(computed, inputs_too=True)}


@lowering("fixed-mask", aten.where.self, when=_fills_fixed_places)
def fixed_mask(condition: Tensor, chosen: Tensor, other: Tensor, *, keeps_chosen: bool, finite: bool) -> Tensor:
    """Multiply by the mask, or, where that could make 0·∞, clamp between bounds that meet where the mask fills."""
    kept, computed, filling = (condition, chosen, other) if keeps_chosen else (~condition, other, chosen)
    if finite:
        return computed * kept.to(computed.dtype) + torch.where(kept, 0, filling).to(computed.dtype)
    low, high = (torch.where(kept, bound, filling).to(computed.dtype) for bound in (-math.inf, math.inf))
    return torch.minimum(torch.maximum(computed, low), high)
