"""Assignment into a tensor, as concatenations and elementwise operators."""

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import arguments, aten, dtype, is_constant, is_float
from .rewriting import lowering


@lowering("copy", aten.copy.default)
def copy(destination: Tensor, source: Tensor, _: bool) -> Tensor:
    return source.to(destination.dtype).expand(destination.shape)


@lowering("assign-slice", aten.slice_scatter.default, when=lambda node: arguments(node)["step"] == 1)
def assign_slice(x: Tensor, part: Tensor, axis: int, start: int | None, end: int | None, _: int) -> Tensor:
    start = slice(start, end).indices(x.shape[axis])[0]
    before, after = x.tensor_split([start, start + part.shape[axis]], axis)[::2]
    return torch.cat([piece for piece in (before, part.to(x.dtype), after) if piece.numel()], axis)


@lowering("assign-index", aten.select_scatter.default)
def assign_index(x: Tensor, part: Tensor, axis: int, at: int) -> Tensor:
    at %= x.shape[axis]
    return torch.slice_scatter(x, part.unsqueeze(axis), axis, at, at + 1)


def _fills_fixed_places(node: Node) -> dict[str, bool] | None:
    condition, chosen, other = node.args
    computed = other if is_constant(chosen) else chosen
    if not (is_constant(condition) and is_constant(chosen) != is_constant(other) and is_float(computed)):
        return None
    return {"keeps_chosen": computed is chosen} if dtype(computed) == dtype(node) else None


@lowering("fixed-mask", aten.where.self, when=_fills_fixed_places)
def fixed_mask(condition: Tensor, chosen: Tensor, other: Tensor, *, keeps_chosen: bool) -> Tensor:
    """Exact wherever the computed side is finite."""
    kept, computed, filling = (condition, chosen, other) if keeps_chosen else (~condition, other, chosen)
    return computed * kept.to(computed.dtype) + torch.where(kept, 0, filling).to(computed.dtype)
