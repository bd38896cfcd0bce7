"""Activations whose arguments a converter ignores or mishandles, in forms that have no such arguments."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import arguments, aten, is_constant, is_float, shape
from .rewriting import Lowering, lowering, trace_in

_CLAMPS = (aten.relu.default, aten.hardtanh.default, aten.clamp.default)


def _bounds(node: Node) -> tuple[float, float]:
    _, low, high = (*arguments(node).values(), 0, None)[:3]
    return -math.inf if low is None else low, math.inf if high is None else high


def _merge_clamps(node: Node) -> Node | None:
    """Make one clamp of two in a row, with finite bounds that leave a range.

    XNNPACK's converter fuses both into the layer before them, where the second overwrites the first.
    """
    source = node.all_input_nodes[0]
    bounds = [_bounds(node)]
    while source.target in _CLAMPS and len(source.users) == 1:
        bounds.insert(0, _bounds(source))
        source = source.all_input_nodes[0]
    low, high = -math.inf, math.inf
    for floor, ceiling in bounds:
        low, high = (min(max(end, floor), ceiling) for end in (low, high))
    has_infinite_bound = any(isinstance(x, float) and math.isinf(x) for x in arguments(node).values())
    if not is_float(source):
        return None
    if len(bounds) == 1 and low < high and not has_infinite_bound:
        node.args = tuple(float(x) if isinstance(x, int) else x for x in node.args)  # Core ML takes no integer bounds
        return None

    def clamped(x: Tensor) -> Tensor:
        if low == high:
            return torch.full_like(x, low)
        finite = [float(end) if math.isfinite(end) else None for end in (low, high)]
        return x if finite == [None, None] else F.relu(x) if finite == [0, None] else x.clamp(*finite)

    return trace_in(node, clamped, (source,))


merge_clamps = Lowering("merge-clamps", _CLAMPS, _merge_clamps)


@lowering("tanh-gelu", aten.gelu.default, when=lambda node: arguments(node)["approximate"] == "tanh")
def tanh_gelu(x: Tensor, _: str) -> Tensor:
    """XNNPACK and ONNX's opset compute the exact GELU. (1 + tanh u) / 2 is the sigmoid of 2u."""
    scale = 2 * math.sqrt(2 / math.pi)
    return x * torch.sigmoid(x * (x * x * (0.044715 * scale) + scale))


@lowering("elu", aten.elu.default)
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    """SELU and CELU are this operator too, with scales that converters drop."""
    return F.relu(x) * scale + (torch.exp(x.clamp(max=0) * input_scale) - 1) * (alpha * scale)


def is_scaled_elu(node: Node) -> bool:
    _, alpha, scale, input_scale = arguments(node).values()
    return alpha <= 0 or scale != 1 or input_scale != 1


@lowering("low-softplus", aten.softplus.default, when=lambda node: arguments(node)["threshold"] < 15)
def low_softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    """Converters ignore the threshold, which matters only when it is low."""
    return torch.where(x * beta > threshold, x, torch.log(1 + torch.exp((x * beta).clamp(max=threshold))) / beta)


def _is_unusual_prelu(node: Node) -> Any:
    return len(shape(node)) != 4 or not is_constant(node.args[1])


@lowering("prelu", aten.prelu.default, when=_is_unusual_prelu)
def prelu(x: Tensor, slopes: Tensor) -> Tensor:
    return F.relu(x) + x.clamp(max=0) * slopes.reshape([-1, *[1] * (x.dim() - 2)] if x.dim() else [])
