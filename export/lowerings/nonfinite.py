"""Whether a tensor may hold infinity or NaN. Lowerings that multiply by zero ask, since 0·∞ is NaN."""

import math
import operator
from collections.abc import Iterator

import torch
from torch.fx import Node

from ..graph import aten, is_constant, is_float, value

_MOVES = {
    operator.getitem, aten.reshape.default, aten.permute.default, aten.expand.default, aten.repeat.default,
    aten.slice.Tensor, aten.select.int, aten.cat.default, aten.split_with_sizes.default, aten.flip.default,
    aten.roll.default, aten.constant_pad_nd.default, aten.index_select.default, aten.gather.default,
    aten.embedding.default, aten.scatter.src, aten.index_put.default, aten._to_copy.default, aten.amax.default,
    aten.amin.default,
}  # fmt: skip
_LOGARITHMS = {aten.log.default, aten.log2.default, aten.log10.default, aten.log1p.default}
# These are undefined for some finite inputs.
_PARTIAL = _LOGARITHMS | {
    aten.div.Tensor, aten.reciprocal.default, aten.sqrt.default, aten.rsqrt.default, aten.pow.Tensor_Scalar,
    aten.pow.Tensor_Tensor, aten.acos.default, aten.asin.default, aten.acosh.default, aten.atanh.default,
}  # fmt: skip


def may_be_infinite(node: Node, *, inputs_too: bool = False) -> bool:
    """Whether an infinite constant or a logarithm feeds `node`. With `inputs_too`, a network input counts as well."""
    return any(
        source.target in _LOGARITHMS
        or (inputs_too and source.op == "placeholder" and is_float(source))
        or (is_constant(source) and is_float(source) and bool(value(source).isinf().any()))
        or any(isinstance(x, float) and math.isinf(x) for x in source.args)
        for source in _sources(node)
    )


def may_be_nan(node: Node) -> bool:
    """Whether a division, root or logarithm feeds `node`."""
    return any(
        source.target in _PARTIAL and not isinstance(source.args[-1], int)  # whole powers and divisors are safe
        for source in _sources(node)
    )


def _sources(node: Node) -> Iterator[Node]:
    """`node` and whatever reaches it through elementwise operators and moves. A layer would spread a NaN anyway."""
    pending, seen = [node], {node}
    while pending:
        yield (node := pending.pop())
        if node.target in _MOVES or torch.Tag.pointwise in getattr(node.target, "tags", ()):
            pending += [source for source in node.all_input_nodes if source not in seen]
            seen.update(node.all_input_nodes)
