"""From what the calibration inputs put through a graph, to the scale and zero point of each int8 tensor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.errors import BurstportError

from ..graph import value
from .capabilities import QuantCapabilities
from .layers import bias_of, is_transposed, source_of, weight_of
from .observers import Inputs, watch
from .region import ADD, MUL, Region

BINS = 1024
# Clipping spoils one edge or highlight, where it shows, and new pictures clip more than those calibrated on.
CLIPPING_PENALTY = 5
MIN_SCALE = 1e-9


@dataclass(frozen=True)
class QParams:
    """The 256 values scale · (n − zero), for n from −128 to 127."""

    scale: float
    zero: int


class Histograms:
    """Of each tensor, over the calibration inputs. They go by name, so they hold for copies of the graph."""

    def __init__(self, samples: Sequence[Inputs]) -> None:
        self.samples = samples
        self._bins: dict[str, list[Tensor]] = {}

    def gather(self, program: GraphModule, tensors: Iterable[Node]) -> None:
        missing = {node for node in tensors if node.name not in self._bins}

        def count(node: Node, x: Tensor) -> None:
            if node in missing:
                self._bins.setdefault(node.name, []).append(histogram(x))

        for inputs in self.samples if missing else ():
            watch(program, inputs, count)

    def of(self, tensors: Iterable[Node]) -> list[Tensor]:
        return [bins for node in tensors for bins in self._bins[node.name]]


def histogram(x: Tensor) -> Tensor:
    """(2, bins): values, and the share of `x` at each."""
    low, high = (end.item() for end in x.aminmax())
    if not high - low < torch.inf:
        raise BurstportError("A calibration input makes NaN or infinity inside the network. Leave that input out.")
    shares = torch.histc(x, BINS, low, high).cpu() / x.numel()
    return torch.stack([torch.linspace(low, high, BINS), shares])[:, shares > 0]


def best_range(histograms: list[Tensor], *, symmetric: bool) -> tuple[float, float]:
    """The range, with 0 in it, at which clipping and rounding together do the least harm."""
    values, shares = torch.cat(histograms, 1).double()
    fractions, weights = torch.logspace(0, -2, 64, dtype=torch.double), CLIPPING_PENALTY * shares / shares.sum()

    def ends(signed: Tensor) -> tuple[Tensor, Tensor]:
        reaches = signed.max().clamp(min=0) * fractions
        return reaches, (signed - reaches[:, None]).relu().square() @ weights

    if symmetric:
        highs, clipped = ends(values.abs())
        high = highs[(clipped + (highs / 127) ** 2 / 12).argmin()].item()
        return -high, high
    (lows, below), (highs, above) = ends(-values), ends(values)
    harm = below[:, None] + above + ((lows[:, None] + highs) / 255) ** 2 / 12
    low, high = divmod(int(harm.argmin()), len(fractions))
    return -lows[low].item(), highs[high].item()


def choose_grids(
    program: GraphModule, region: Region, seen: Histograms, arithmetic: QuantCapabilities
) -> dict[Node, QParams]:
    symmetric = arithmetic.activations == "symmetric"
    group_of = {node: at for at, group in enumerate(region.shared) for node in group}
    seen.gather(program, group_of)
    ranges = [best_range(seen.of(group), symmetric=symmetric) for group in region.shared]
    scales = [max((high - low) / (254 if symmetric else 255), MIN_SCALE) for low, high in ranges]

    # Integer kernels rescale by a limited factor, which a branch that is dead or switched off would exceed.
    for node, operands in [*region.reads.items(), *reversed(region.reads.items())] if region.writes else ():
        result, given = group_of[region.result_of(node)], [group_of[x] for x in operands]
        if node in region.layers:
            coarsest = weight_scales(node, arithmetic.largest_weight).max().item()
            scales[result] = max(scales[result], scales[given[0]] * coarsest / 128)
        elif node.target is MUL:
            scales[result] = max(scales[result], scales[given[0]] * scales[given[1]] / 128)
        for at in given if node.target is ADD else ():
            scales[result], scales[at] = max(scales[result], scales[at] / 128), max(scales[at], scales[result] / 512)

    grids = [
        QParams(scale, 0 if symmetric else min(round(-low / scale), 255) - 128)
        for scale, (low, _) in zip(scales, ranges, strict=True)
    ]
    return {node: grids[at] for node, at in group_of.items()}


def channel_axis(layer: Node) -> int:
    return int(is_transposed(layer))


def weight_scales(layer: Node, levels: int) -> Tensor:
    """One for each output channel, which puts its largest weight at ±`levels`."""
    largest = value(weight_of(layer)).movedim(channel_axis(layer), 0).flatten(1).abs().amax(1)
    return (largest / levels).clamp(min=MIN_SCALE)


def integer_weight_scales(layer: Node, region: Region, grids: dict[Node, QParams], levels: int) -> Tensor:
    """Raised where a channel's weights are so small that its int32 bias or its rescaling would overflow."""
    scales, step = weight_scales(layer, levels), grids[source_of(layer)].scale
    if bias_of(layer) is not None:
        scales = torch.maximum(scales, value(bias_of(layer)).abs() / (step * 2**30))
    return scales.clamp(min=grids[region.result_of(layer)].scale / (step * 2**30)) if region.writes else scales
