"""Complex tensors as pairs of real ones, since no target has complex numbers.

Each complex result is rewritten as `complex(real, imag)`. Its users are rewritten in turn to read the two parts, and
the `complex` node is then dead.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..graph import add_call, add_constant, arguments, aten, dtype, is_constant, shape, value
from . import fourier
from .fourier import Pair
from .rewriting import Lowering, made_by, trace_in


def _is_complex(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta["val"], Tensor) and dtype(node).is_complex


def _pair(x: Any) -> Pair:
    return x if isinstance(x, Pair) else Pair(torch.as_tensor(x), None)


def _add(x: Any, y: Any, alpha: float, sign: int) -> Pair:
    parts = zip(_pair(x).parts(), _pair(y).parts(), strict=True)
    return Pair(*(left + right * (sign * alpha) for left, right in parts))


def _squared_magnitude(x: Pair) -> Tensor:
    real, imag = x.parts()
    return real * real + imag * imag


def _conjugate(x: Pair) -> Pair:
    return Pair(x.real, -x.parts()[1])


def _divide(x: Any, y: Any) -> Pair:
    if not isinstance(y, Pair):
        return x.map(lambda part: part / y)
    squared = _squared_magnitude(y)
    return _pair(x).times(_conjugate(y)).map(lambda part: part / squared)


def _polar(magnitude: Tensor, angle: Tensor) -> Pair:
    return Pair(magnitude * angle.cos(), magnitude * angle.sin())


def _angle(x: Any) -> Tensor:
    real, imag = _pair(x).parts()
    return torch.atan2(imag, real)


def _power(x: Pair, exponent: float) -> Pair:
    return x.times(x) if exponent == 2 else _polar(_squared_magnitude(x) ** (exponent / 2), _angle(x) * exponent)


def _cast(x: Any, to: torch.dtype, *_: Any) -> Pair | Tensor:
    return _pair(x).map(lambda part: part.to(to.to_real())) if to.is_complex else x.real.to(to)


def _where(condition: Tensor, x: Any, y: Any) -> Pair:
    return Pair(*(torch.where(condition, *both) for both in zip(_pair(x).parts(), _pair(y).parts(), strict=True)))


def _cat(tensors: list[Any], axis: int) -> Pair:
    return Pair(*(torch.cat(parts, axis) for parts in zip(*(_pair(x).parts() for x in tensors), strict=True)))


def _pad(x: Pair, widths: list[int], fill: float) -> Pair:
    return Pair(*(aten.constant_pad_nd(part, widths, own) for part, own in zip(x.parts(), (fill, 0), strict=True)))


def _on_each_part(operator: Any, operands: int) -> Callable[..., Any]:
    """For an operator that is linear in its first `operands` arguments, and takes the others positionally."""

    def apply(*args: Any) -> Any:
        sides = zip(*(_pair(x).parts() for x in args[:operands]), strict=True)
        settings = args[operands : 3 if operator in _SUMS or operator is aten.gather.default else None]
        real, imag = (operator(*parts, *settings) for parts in sides)
        return Pair(real, imag) if isinstance(real, Tensor) else list(map(Pair, real, imag, strict=True))

    return apply


_SUMS = (aten.sum.dim_IntList, aten.mean.dim)
_LINEAR_IN_ONE = (
    *_SUMS, aten.reshape.default, aten.permute.default, aten.expand.default, aten.repeat.default, aten.slice.Tensor,
    aten.select.int, aten.split_with_sizes.default, aten.flip.default, aten.roll.default, aten.index_select.default,
    aten.index.Tensor, aten.gather.default, aten.neg.default,
)  # fmt: skip
_LINEAR_IN_TWO = (aten.slice_scatter.default, aten.select_scatter.default, aten.copy.default)
_FORMULAS: dict[Any, Callable[..., Any]] = {
    **{operator: _on_each_part(operator, 1) for operator in _LINEAR_IN_ONE},
    **{operator: _on_each_part(operator, 2) for operator in _LINEAR_IN_TWO},
    **dict.fromkeys((aten.add.Tensor, aten.add.Scalar), functools.partial(_add, sign=1)),
    **dict.fromkeys((aten.sub.Tensor, aten.sub.Scalar), functools.partial(_add, sign=-1)),
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), lambda x, y: _pair(x).times(_pair(y))),
    **dict.fromkeys((aten.mm.default, aten.bmm.default), lambda x, y: x.times(y, torch.matmul)),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), _divide),
    **dict.fromkeys((aten._conj.default, aten._conj_physical.default), _conjugate),
    aten.reciprocal.default: lambda x: _divide(1.0, x),
    aten.abs.default: lambda x: _squared_magnitude(x).sqrt(),
    aten.angle.default: _angle,
    aten.exp.default: lambda x: _polar(x.real.exp(), x.imag),
    aten.pow.Tensor_Scalar: _power,
    aten.polar.default: _polar,
    aten.view_as_real.default: lambda x: torch.stack(x.parts(), -1),
    aten.view_as_complex.default: lambda x: Pair(*x.unbind(-1)),
    aten.mean.default: lambda x, _: x.map(torch.mean),
    aten._to_copy.default: _cast,
    aten.where.self: _where,
    aten.cat.default: _cat,
    aten.constant_pad_nd.default: _pad,
    aten._fft_r2c.default: lambda x, *settings: fourier.real_to_complex(_pair(x), *settings),
    aten._fft_c2c.default: fourier.complex_to_complex,
    aten._fft_c2r.default: fourier.complex_to_real,
}


def _parts(node: Node) -> list[Any]:
    if is_constant(node):
        tensor = value(node)
        return [add_constant(node.graph, x.clone(), learned=node.meta["learned"]) for x in (tensor.real, tensor.imag)]
    return list(node.args)


def _split(node: Node) -> Any:
    operands = list(filter(_is_complex, node.all_input_nodes))
    if not (operands or _is_complex(node) or node.target is aten.angle.default):
        return None
    if not all(is_constant(x) or x.target is aten.complex.default for x in operands):
        return None
    reals = [x for x in node.all_input_nodes if x not in operands]

    def on_parts(real_tensors: list[Tensor], parts: list[list[Tensor]]) -> list[list[Tensor]]:
        known: dict[Node, Any] = dict(zip(reals, real_tensors, strict=True))
        known |= {x: Pair(*torch.broadcast_tensors(*both)) for x, both in zip(operands, parts, strict=True)}
        args = [map_aggregate(x, lambda x: known[x] if isinstance(x, Node) else x) for x in arguments(node).values()]
        results = _FORMULAS[node.target](*args)
        results = results if isinstance(results, list) else [results]
        return [list(torch.broadcast_tensors(*x.parts())) if isinstance(x, Pair) else [x] for x in results]

    results = [
        parts[0] if len(parts) == 1 else add_call(node.graph, aten.complex.default, parts, node)
        for parts in trace_in(node, on_parts, (reals, [_parts(x) for x in operands]))
    ]
    return results[0] if isinstance(node.meta["val"], Tensor) else results


split_complex = Lowering("split-complex", tuple(_FORMULAS), _split)


def _pick_part(node: Node) -> Node | None:
    """`z.real` and `z.imag` select from the two parts stacked. Take the part itself."""
    stacked, axis, at = arguments(node).values()
    if stacked.target is not aten.cat.default or not made_by(stacked, split_complex):
        return None
    rank, parts = len(shape(stacked)), stacked.args[0]
    if axis % rank != arguments(stacked)["dim"] % rank or len(parts) != shape(stacked)[axis]:
        return None
    return (
        trace_in(node, lambda part: part.reshape(shape(node)), (parts[at],))
        if all(shape(x)[axis] for x in parts)
        else None
    )


pick_part = Lowering("pick-part", (aten.select.int,), _pick_part)
