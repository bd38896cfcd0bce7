"""Reading and writing by index tensors, as the simplest forms of `index_select`, `gather` and `scatter`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import arguments, aten, dtype, is_constant, shape, value
from .rewriting import Lowering, lowering, trace_in
from .sorting import MAX_COMPARISONS

Indices = Sequence[Tensor | None]


def _flat_index(sizes: Sequence[int], indices: Indices) -> tuple[Tensor, list[int], int]:
    """Merge the index tensors into one, for the indexed axes flattened together.

    Also returns those axes, and where PyTorch puts the index's own axes in the result.
    """
    given = {axis: index.long() for axis, index in enumerate(indices) if index is not None}
    axes, flat = list(given), None
    for axis, index in given.items():
        index = torch.where(index < 0, index + sizes[axis], index)
        flat = index if flat is None else flat * sizes[axis] + index
    assert flat is not None
    return flat, axes, axes[0] if axes[-1] - axes[0] < len(axes) else 0


def _has_integer_indices(node: Node) -> bool:
    return all(index is None or dtype(index) in (torch.int32, torch.int64) for index in arguments(node)["indices"])


@lowering("index", aten.index.Tensor, when=_has_integer_indices)
def index(x: Tensor, indices: Indices) -> Tensor:
    flat, axes, place = _flat_index(x.shape, indices)
    moved = x.movedim(axes, list(range(place, place + len(axes))))
    before, after = moved.shape[:place], moved.shape[place + len(axes) :]
    found = moved.reshape(before.numel(), -1, after.numel()).index_select(1, flat.flatten())
    return found.reshape([*before, *flat.shape, *after])


def _index_put(node: Node) -> Node | None:
    x, indices, values, accumulate = arguments(node).values()
    if not _has_integer_indices(node):
        return None
    origins = None  # for constant indices: the row that each row of the result comes from
    if not accumulate and all(index is None or is_constant(index) for index in indices):
        flat, axes, _ = _flat_index(shape(x), [index and value(index) for index in indices])
        origins = torch.arange(math.prod(shape(x)[axis] for axis in axes))
        origins.numpy()[flat.flatten().numpy()] = range(len(origins), len(origins) + flat.numel())

    def put(x: Tensor, indices: Indices, values: Tensor) -> Tensor:
        flat, axes, place = _flat_index(x.shape, indices)
        front = list(range(len(axes)))
        moved = x.movedim(axes, front)
        others = moved.shape[len(axes) :]
        values = values.to(x.dtype).reshape(values.shape[max(0, values.dim() - len(others) - flat.dim()) :])
        values = values.expand([*others[:place], *flat.shape, *others[place:]])
        values = values.reshape(others[:place].numel(), flat.numel(), -1).transpose(0, 1).reshape(flat.numel(), -1)
        rows = moved.reshape(-1, others.numel())
        if origins is not None:
            rows = torch.cat([rows, values]).index_select(0, origins)
        else:
            rows = (torch.scatter_add if accumulate else torch.scatter)(
                rows, 0, flat.reshape(-1, 1).expand_as(values), values
            )
        return rows.reshape(moved.shape).movedim(front, axes)

    return trace_in(node, put, (x, indices, values))


index_put = Lowering("index-put", (aten.index_put.default,), _index_put)


def _cropped(x: Tensor, sizes: Sequence[int], but: int | None = None) -> Tensor:
    """The leading corner of `x` with the given sizes, left whole along the axis `but`."""
    return x[tuple(slice(None if axis == but else size) for axis, size in enumerate(sizes))]


def _index_is_smaller(node: Node) -> bool:
    x, axis, index = list(arguments(node).values())[:3]
    return any(shape(x)[at] != size for at, size in enumerate(shape(index)) if at != axis % len(shape(x)))


@lowering("cropped-gather", aten.gather.default, when=_index_is_smaller)
def cropped_gather(x: Tensor, axis: int, index: Tensor, _: bool) -> Tensor:
    return _cropped(x, index.shape, axis % x.dim()).gather(axis, index)


def _reduced(x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str | None, include_self: bool) -> Tensor:
    if reduce is None:
        return x.scatter(axis, index, source)
    counts = torch.zeros_like(x).scatter_add(axis, index, torch.ones_like(source))
    if reduce in ("add", "sum", "mean"):
        total = (x if include_self else torch.where(counts > 0, 0, x)).scatter_add(axis, index, source)
        if reduce != "mean":
            return total
        rounding = None if x.is_floating_point() else "floor"
        return torch.div(total, (counts + int(include_self)).clamp(min=1), rounding_mode=rounding)

    # Runtimes only add, so each place is compared with every index.
    limits = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(torch.int32)
    neutral, collapse, combine = {
        "amax": (limits.min, torch.amax, torch.maximum),
        "amin": (limits.max, torch.amin, torch.minimum),
    }.get(reduce, (1, torch.prod, torch.mul))
    moved = x.movedim(axis, -1)
    index, source = (part.movedim(axis, -1).reshape(-1, 1, part.shape[axis]) for part in (index, source))
    arrived = collapse(torch.where(index == torch.arange(x.shape[axis])[:, None], source, neutral), -1)
    arrived = arrived.to(x.dtype).reshape(moved.shape).movedim(-1, axis)
    return combine(x, arrived) if include_self else torch.where(counts > 0, arrived, x)


def _plain_scatter(node: Node) -> Node | None:
    given = arguments(node)
    x, axis, index, source = list(given.values())[:4]
    reduce = "add" if node.target is aten.scatter_add.default else given.get("reduce")
    if not shape(x) or not shape(index):
        return None
    axis %= len(shape(x))
    is_plain = node.target in (aten.scatter.src, aten.scatter_add.default) and shape(source) == shape(index)
    compares = reduce not in (None, "add", "sum", "mean")
    if (is_plain and not _index_is_smaller(node)) or (
        compares and math.prod(shape(index)) * shape(x)[axis] > MAX_COMPARISONS
    ):
        return None

    def scattered(x: Tensor, index: Tensor, source: Tensor | float) -> Tensor:
        source = _cropped(source, index.shape) if isinstance(source, Tensor) else x.new_full(index.shape, source)
        result = _reduced(_cropped(x, index.shape, axis), axis, index, source, reduce, given.get("include_self", True))
        for other in range(x.dim()):  # put back what lies beyond the index
            rest = _cropped(x, [*x.shape[: other + 1], *result.shape[other + 1 :]])
            if (size := result.shape[other]) < x.shape[other]:
                result = torch.cat([result, rest.narrow(other, size, x.shape[other] - size)], other)
        return result

    return trace_in(node, scattered, (x, index, source))


_SCATTERS: tuple[Any, ...] = (aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
plain_scatter = Lowering(
    "plain-scatter", (*_SCATTERS, aten.scatter_add.default, aten.scatter_reduce.two), _plain_scatter
)


@lowering("masked-scatter", aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().long().cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.flatten().index_select(0, places).reshape(x.shape), x)


@lowering("diagonal", aten.diagonal.default)
def diagonal(x: Tensor, *settings: int) -> Tensor:
    places = torch.arange(x.numel()).reshape(x.shape).diagonal(*settings)
    return x.flatten().index_select(0, places.flatten()).reshape(places.shape)


@lowering("assign-diagonal", aten.diagonal_scatter.default)
def assign_diagonal(x: Tensor, part: Tensor, *settings: int) -> Tensor:
    places = torch.arange(x.numel()).reshape(x.shape).diagonal(*settings)
    return x.flatten().index_put((places.flatten(),), part.flatten()).reshape(x.shape)
