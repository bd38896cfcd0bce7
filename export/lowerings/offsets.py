"""A bounded `grid_sample` in which no tensor holds a position, so that all of it is safe in fp16.

The grid is split into what is constant, which is turned into pixels while exporting, and what varies.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg
from torch.nn import functional as F

from ..graph import add_call, add_constant, arguments, aten, dtype, is_constant, shape, value
from .positions import BILINEAR, REFLECTION, ZEROS
from .rewriting import Lowering, trace_in
from .sampling import sample_shifted

# Sums and moves are linear in all of their operands. Scalings are linear in one, if the other is a constant.
_SUMS = (aten.add.Tensor, aten.sub.Tensor)
_MOVES = (aten.reshape.default, aten.permute.default, aten.cat.default, aten.slice.Tensor, aten.flip.default)
_SCALINGS = (aten.mul.Tensor, aten.div.Tensor)


def _split(node: Any, like: Node, known: dict[Node, Any]) -> tuple[Node | None, Tensor]:
    """Split `node` into a varying part (None if there is none) and a constant, which add up to it."""
    if not isinstance(node, Node) or is_constant(node):
        return None, torch.as_tensor(value(node) if isinstance(node, Node) else node, dtype=torch.float64)
    if node not in known:
        known[node] = _split_call(node, like, known) or (node, torch.zeros(shape(node), dtype=torch.float64))
    return known[node]


def _split_call(node: Node, like: Node, known: dict[Node, Any]) -> tuple[Node, Tensor] | None:
    target: Any = node.target
    computed = [x for x in node.args if isinstance(x, Node) and not is_constant(x)]
    is_scaling = target in _SCALINGS and len(computed) == 1 and (target is aten.mul.Tensor or node.args[0] in computed)
    if node.kwargs or not (is_scaling or target in _SUMS + _MOVES):
        return None

    def varying(x: Any) -> Any:
        part, constant = _split(x, like, known)
        if part is None:
            return x if is_scaling else add_constant(like.graph, torch.zeros_like(constant, dtype=dtype(node)))
        return part

    args: Any = map_arg(node.args, varying) if target in _MOVES else [varying(x) for x in node.args]
    constant = target(*map_arg(node.args, lambda x: _split(x, like, known)[1]))
    if target in _SUMS and computed == [node.args[0]] and shape(args[0]) == shape(node):
        return args[0], constant
    return add_call(like.graph, target, args, like), constant


def warp_offsets(max_copies: int) -> Lowering:
    """Warp by summing at most `max_copies` shifted copies, weighted by the flow and never by absolute positions."""

    def rewrite(node: Node) -> Any:
        x, grid, mode, padding, align_corners = arguments(node).values()
        reach = node.meta.get("reach")
        if not reach or mode != BILINEAR or padding == REFLECTION or (2 * reach + 1) ** 2 > max_copies:
            return None
        varying, constant = _split(grid, node, {})
        height, width = shape(x)[2:]
        size = torch.tensor([width, height], dtype=torch.float64).view(1, 2, 1, 1)
        scale = (size - 1 if align_corners else size) / 2
        pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
        start = constant.permute(0, 3, 1, 2) * scale + (size - 1) / 2 - pixels
        if varying is None:
            varying = add_constant(node.graph, torch.zeros(shape(grid), dtype=dtype(grid)))
        constants = [add_constant(node.graph, part.to(dtype(grid))) for part in (scale, start)]

        def warped(x: Tensor, varying: Tensor, scale: Tensor, start: Tensor) -> Tensor:
            right, down = (varying.permute(0, 3, 1, 2) * scale + start).split(1, 1)
            padded = F.pad(x, [reach] * 4, "constant" if padding == ZEROS else "replicate")
            bands = [padded.narrow(2, top, height) for top in range(2 * reach + 1)]
            return sample_shifted(lambda y, x: bands[y + reach].narrow(3, x + reach, width), down, right, None, reach)

        return trace_in(node, warped, (x, varying, *constants))

    return Lowering("warp-offsets", (aten.grid_sampler_2d.default,), rewrite)
