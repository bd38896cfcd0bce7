"""Sums, means, norms and softmax along any axis, from matrix products."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..graph import arguments, aten, is_float, only_first_result_used, shape
from .indexing import MAX_SLICES
from .rewriting import Lowering, lowering, trace_in
from .sampling import SIMD_WIDTH

MAX_SUM = 1024  # longer ones are summed in stages, which keeps their rounding error small


def weighted_sum(x: Tensor, axes: list[int], weight: float) -> Tensor:
    """`weight` times the sum over `axes`, which are kept with size 1."""
    axes = sorted(axis % x.dim() for axis in axes)
    result = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    count = math.prod(x.shape[axis] for axis in axes)
    x = x.movedim(axes, list(range(axes[0], axes[0] + len(axes))))
    x = x.reshape(math.prod(x.shape[: axes[0]]), count, -1)
    while x.shape[1] > 1:
        outer, count, inner = x.shape
        stage = count if count <= MAX_SUM else max(n for n in range(1, MAX_SUM + 1) if count % n == 0)
        stage = stage if stage > 1 else count
        x = x.reshape(-1, stage, inner)
        if inner == 1:
            x = x.reshape(-1, stage) @ x.new_full((stage, 1), weight)
        elif stage <= MAX_SLICES:
            x = sum(x.split(1, 1)[1:], x[:, :1]) * weight
        else:
            x = torch.bmm(x.new_full((len(x), 1, stage), weight), x)
        x, weight = x.reshape(outer, -1, inner), 1
    return (x * weight).reshape(result)


def _needs_lowering(node: Node) -> dict[str, bool] | None:
    given, rank = arguments(node), len(shape(node.args[0]))
    is_mean = node.target is aten.mean.dim
    is_pooling = is_mean and rank == 4 and given["keepdim"] and sorted(a % 4 for a in given["dim"] or []) == [2, 3]
    return {"mean": is_mean} if rank and is_float(given["self"]) and not given["dtype"] and not is_pooling else None


@lowering("sum", aten.sum.dim_IntList, aten.mean.dim, when=_needs_lowering)
def sums(x: Tensor, axes: list[int] | None, keep: bool, _: Any, *, mean: bool) -> Tensor:
    axes = axes or list(range(x.dim()))
    total = weighted_sum(x, axes, 1 / math.prod(x.shape[axis] for axis in axes) if mean else 1)
    return total if keep else total.squeeze(axes)


def _sums_many_channels(node: Node) -> dict[str, bool] | None:
    sizes, axes = shape(node.args[0]), arguments(node)["dim"]
    return _needs_lowering(node) if len(sizes) == 4 and sizes[1] >= SIMD_WIDTH // 2 and axes in ([1], [-3]) else None


@lowering("channel-sum", aten.sum.dim_IntList, aten.mean.dim, when=_sums_many_channels)
def channel_sums(x: Tensor, _: list[int], keep: bool, __: Any, *, mean: bool) -> Tensor:
    """For a runtime that holds a convolution's result channels-last, where this permute moves nothing."""
    total = weighted_sum(x.permute(0, 2, 3, 1), [3], 1 / x.shape[1] if mean else 1).squeeze(3)
    return total[:, None] if keep else total


@lowering("mean", aten.mean.default, when=lambda node: len(shape(node.args[0])) > 0 and not node.kwargs)
def mean_of_all(x: Tensor, _: Any) -> Tensor:
    return weighted_sum(x, list(range(x.dim())), 1 / x.numel()).reshape(())


@lowering("layer-norm", aten.native_layer_norm.default)
def layer_norm(x: Tensor, sizes: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> list[Tensor]:
    width = math.prod(sizes)
    rows = x.reshape(-1, width)

    def mean(rows: Tensor) -> Tensor:
        if width > SIMD_WIDTH:
            return weighted_sum(rows, [1], 1 / width)
        return rows @ rows.new_full((width, width), 1 / width)  # repeated, since broadcasting along short rows is slow

    # Without each row's first value, the mean's rounding error scales with the spread and not with the level.
    if width > SIMD_WIDTH:
        shifted = rows - rows[:, :1]
        centred = shifted - mean(shifted)
    else:
        identity = torch.eye(width, dtype=x.dtype)
        centred = (rows @ (identity - identity[:, :1])) @ (identity - 1 / width)
    centre, scale = mean(rows), (mean(centred * centred) + eps).rsqrt()
    rows = centred * scale
    rows = rows if weight is None else rows * weight.flatten()
    rows = rows if bias is None else rows + bias.flatten()
    moments = [part[:, :1].reshape(*x.shape[: -len(sizes)], *[1] * len(sizes)) for part in (centre, scale)]
    return [rows.reshape(x.shape), *moments]


@lowering("group-norm", aten.native_group_norm.default)
def group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any) -> list[Tensor]:
    batch, channels, _, groups, eps = settings
    rows = x.reshape(batch, groups, -1)
    rows, *moments = torch.native_layer_norm(rows, rows.shape[2:], None, None, eps)
    return [
        _per_channel(rows.reshape(batch, channels, -1), weight, bias).reshape(x.shape),
        *(m[..., 0] for m in moments),
    ]


@lowering("instance-norm", aten._native_batch_norm_legit.no_stats)
def instance_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any) -> list[Tensor]:
    rows = x.transpose(0, 1).reshape(1, x.shape[1], -1)
    rows, *moments = torch.native_layer_norm(rows, rows.shape[2:], None, None, settings[-1])
    normed = _per_channel(rows, weight, bias).reshape(x.transpose(0, 1).shape).transpose(0, 1)
    return [normed, *(moment.flatten() for moment in moments)]


def _minus_first(x: Tensor, axes: Iterable[int]) -> Tensor:
    first = x
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    return x - first


def _shift_input(node: Node) -> Node | None:
    """Subtract each group's first value, which changes no norm. A runtime's kernel then loses no digits to the mean."""
    given = arguments(node)

    def shifted(x: Tensor) -> Tensor:
        if "group" in given:
            return _minus_first(x.reshape(len(x), given["group"], -1), [2]).reshape(x.shape)
        if "normalized_shape" in given:
            return _minus_first(x, range(-len(given["normalized_shape"]), 0))
        return _minus_first(x, [0, *range(2, x.dim())])

    if not only_first_result_used(node):
        return None
    node.update_arg(0, trace_in(node, shifted, node.args[:1]))
    return node


NORMS = (aten.native_layer_norm.default, aten.native_group_norm.default, aten._native_batch_norm_legit.no_stats)
shifted_norm = Lowering("shifted-norm", NORMS, _shift_input)


@lowering("batch-norm", aten._native_batch_norm_legit_no_training.default, when=only_first_result_used)
def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *statistics: Any) -> list[Tensor]:
    """A scale and a shift for each channel, where no convolution comes first to absorb them."""
    mean, variance, _, eps = statistics
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    channels = [-1, *[1] * (x.dim() - 2)]
    return [x * scale.reshape(channels) + shift.reshape(channels)]


def _per_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight[:, None]
    return x if bias is None else x + bias[:, None]


@lowering("variance", aten.var.correction)
def variance(x: Tensor, axes: list[int] | None, correction: float | None, keep: bool) -> Tensor:
    x = torch.atleast_1d(x)
    axes = axes or list(range(x.dim()))
    shifted = _minus_first(x, axes)
    centred = shifted - shifted.mean(axes, keepdim=True)
    degrees_of_freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    total = weighted_sum(centred * centred, axes, 1 / degrees_of_freedom if degrees_of_freedom > 0 else math.inf)
    return total if keep else total.squeeze(axes)


def _extreme(node: Node) -> dict[str, Any] | None:
    with_indices = node.target in (aten.max.dim, aten.min.dim)
    if not is_float(node.args[0]) or not shape(node.args[0]) or (with_indices and not only_first_result_used(node)):
        return None
    pick = torch.maximum if node.target in (aten.amax.default, aten.max.dim) else torch.minimum
    return {"pick": pick, "with_indices": with_indices}


@lowering("extreme", aten.amax.default, aten.amin.default, aten.max.dim, aten.min.dim, when=_extreme)
def extreme(x: Tensor, axes: int | list[int], keep: bool, *, pick: Any, with_indices: bool) -> Any:
    """Reduce an axis by comparing its halves, again and again. The halves of an odd length overlap by one element."""
    axes = [axes] if isinstance(axes, int) else axes or list(range(x.dim()))
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            x = pick(x.narrow(axis, 0, (size + 1) // 2), x.narrow(axis, size // 2, (size + 1) // 2))
    x = x if keep else x.squeeze(axes)
    return [x] if with_indices else x


@lowering("softmax", aten._softmax.default, when=lambda node: len(shape(node)) > 0)
def softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    """Apply softmax to the rows of a matrix. XNNPACK would mistake an NHWC tensor's channels for its last axis."""
    moved = x.movedim(axis, -1)
    return moved.reshape(-1, x.shape[axis]).softmax(1).reshape(moved.shape).movedim(-1, axis)
