"""Elementwise functions that a runtime lacks or gets wrong, from simpler ones."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ..graph import aten, dtype, is_float, shape
from .rewriting import Lowering, by_formula, lowering, only, trace_in

_COMPARISONS = tuple(
    overload for op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge) for overload in (op.Tensor, op.Scalar)
)
_PROMOTING = (
    *(overload for op in (aten.add, aten.sub, aten.mul, aten.div) for overload in (op.Tensor, op.Scalar)),
    *(overload for op in (aten.remainder, aten.fmod) for overload in (op.Tensor, op.Scalar)),
    *(aten.div.Tensor_mode, aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar, aten.where.self),
    *(aten.clamp.Tensor, aten.sum.dim_IntList, aten.mean.dim, aten.cumsum.default),
    *(
        getattr(aten, name).default
        for name in (
            "minimum", "maximum", "atan2", "cat", "clamp", "sqrt", "rsqrt", "exp", "log", "log2", "sin", "cos", "tanh",
            "sigmoid", "reciprocal",
        )
    ),
)  # fmt: skip


def _promote(node: Node) -> Node | None:
    """Cast the operands to the dtype that PyTorch computes in. Each converter has other rules, or none."""
    operands = node.all_input_nodes
    if node.target in _COMPARISONS:
        left, right = (torch.empty(shape(x), dtype=dtype(x), device="meta") if x in operands else x for x in node.args)
        common = torch.result_type(left, right)  # type: ignore[arg-type]
    else:
        common = dtype(node)
    first = int(node.target is aten.where.self)  # its condition stays boolean
    before, args = node.args, node.args[first:]
    cast = map_arg(args, lambda x: x if dtype(x) == common else trace_in(node, lambda x: x.to(common), (x,)))
    node.args = (*before[:first], *cast)
    if "dtype" in node.kwargs and common.is_floating_point:
        node.kwargs = {name: setting for name, setting in node.kwargs.items() if name != "dtype"}
    return None if node.args == before else node


promote = Lowering("promote", (*_PROMOTING, *_COMPARISONS), _promote)


# Converters take the bitwise forms for integers only.
boolean_logic = only(
    by_formula(
        "boolean-logic",
        {
            aten.bitwise_and.Tensor: torch.logical_and,
            aten.bitwise_or.Tensor: torch.logical_or,
            aten.bitwise_xor.Tensor: torch.logical_xor,
            aten.bitwise_not.default: torch.logical_not,
            aten.add.Tensor: lambda x, y, _: torch.logical_or(x, torch.as_tensor(y)),
            aten.mul.Tensor: lambda x, y: torch.logical_and(x, torch.as_tensor(y)),
            aten.ne.Tensor: torch.logical_xor,
            aten.eq.Tensor: lambda x, y: torch.logical_xor(x, y).logical_not(),
        },
    ),
    lambda node: all(dtype(x) == torch.bool for x in (node, *node.all_input_nodes)),
)


def is_negative(x: Tensor) -> Tensor:
    """The sign bit, which −0 has too."""
    return torch.logical_or(x < 0, x.new_ones(()) / x < 0) if x.is_floating_point() else x < 0


def _round_decimals(x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


def _skipping_nan(pick: Any, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x != x, y, torch.where(y != y, x, pick(x, y)))


# No runtime has these.
rare_functions = by_formula(
    "rare-functions",
    {
        aten.erfc.default: lambda x: 1 - x.erf(),
        aten.exp2.default: lambda x: (x * math.log(2)).exp(),
        aten.hypot.default: lambda x, y: (x * x + y * y).sqrt(),
        aten.signbit.default: is_negative,
        aten.copysign.Tensor: lambda x, y: torch.where(is_negative(torch.as_tensor(y)), -x.abs(), x.abs()),
        aten.round.decimals: _round_decimals,
        aten.fmax.default: functools.partial(_skipping_nan, torch.maximum),
        aten.fmin.default: functools.partial(_skipping_nan, torch.minimum),
        aten.remainder.Scalar_Tensor: lambda x, y: torch.full((), x) % y,
    },
)


@lowering("atan2", aten.atan2.default)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Converters divide y by x, which gives NaN at the origin and the wrong side of π on the axis."""
    small, large = torch.minimum(x.abs(), y.abs()), torch.maximum(x.abs(), y.abs())
    angle = (small / torch.where(large > 0, large, 1.0)).atan()
    angle = torch.where(y.abs() > x.abs(), math.pi / 2 - angle, angle)
    angle = torch.where(is_negative(x), math.pi - angle, angle)
    return torch.where(is_negative(y), -angle, angle)


def _floored_remainder(x: Tensor, y: Tensor | int) -> Tensor:
    return x - torch.div(x, y, rounding_mode="floor") * y


# ExecuTorch's kernel gives integers C's remainder, which has the sign of the dividend.
integer_remainder = only(
    by_formula("integer-remainder", dict.fromkeys((aten.remainder.Scalar, aten.remainder.Tensor), _floored_remainder)),
    lambda node: not is_float(node),
)


def _trunc(x: Tensor) -> Tensor:
    return x.sign() * x.abs().floor() if x.is_floating_point() else x


def _truncate_first(node: Node) -> Node | None:
    """Core AI's optimizer drops a cast to integers that is cast back, and the rounding with it."""
    if not is_float(node.args[0]) or is_float(node):
        return None
    node.update_arg(0, trace_in(node, (lambda x: x != 0) if dtype(node) == torch.bool else _trunc, node.args[:1]))
    return node


truncate_first = Lowering("truncate-first", (aten._to_copy.default,), _truncate_first)


def _fmod(x: Tensor, y: Tensor | float) -> Tensor:
    return x.sign() * (x.abs() % (y.abs() if isinstance(y, Tensor) else abs(y)))


def _log_of_sum(x: Tensor, offset: int) -> Tensor:
    return (x + (x * x + offset).sqrt()).log()


# Core ML lacks these.
basic_functions = by_formula(
    "basic-functions",
    {
        aten.trunc.default: _trunc,
        aten.fmod.Scalar: _fmod,
        aten.fmod.Tensor: _fmod,
        aten.asinh.default: lambda x: x.sign() * _log_of_sum(x.abs(), 1),
        aten.acosh.default: lambda x: _log_of_sum(x, -1),
        aten.isinf.default: lambda x: x.abs() > torch.finfo(x.dtype).max,
    },
)
