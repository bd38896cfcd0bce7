"""Choosing the scale and zero point of each int8 tensor, from its histograms on the calibration inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.errors import BurstportError

from ..graph import value
from .capabilities import QuantCapabilities
from .layers import bias_of, is_transposed, source_of, weight_of
from .observers import Inputs, watch
from .region import ADD, MUL, Int8Region

BINS = 1024
# Clipping spoils one edge or highlight, where it shows, and new pictures clip more than those calibrated on.
CLIPPING_PENALTY = 5
MIN_SCALE = 1e-9


@dataclass(frozen=True)
class QParams:
    """Quantization parameters: the int8 value n stands for scale · (n − zero_point)."""

    scale: float
    zero_point: int

    @classmethod
    def starting_at(cls, low: float, scale: float) -> QParams:
        """The parameters with this `scale` for which −128 stands for about `low`."""
        return cls(scale, min(round(-low / scale), 255) - 128)


class Histograms:
    """Each tensor's histograms on the calibration inputs. They are kept by node name, to serve graph copies."""

    def __init__(self, samples: Sequence[Inputs]) -> None:
        self.samples = list(samples)
        self._bins: dict[str, list[Tensor]] = {}
        self._ranges: dict[tuple[object, ...], tuple[float, float]] = {}

    def gather(self, program: GraphModule, tensors: Iterable[Node]) -> None:
        """Take the histograms that these tensors lack. `samples` may have grown since the last call."""
        counts = {node: self._bins.setdefault(node.name, []) for node in tensors}
        for at, inputs in enumerate(self.samples):
            missing = {node: bins for node, bins in counts.items() if len(bins) == at}

            def count(node: Node, x: Tensor, missing: dict[Node, list[Tensor]] = missing) -> None:
                if node in missing:
                    missing[node].append(histogram(x))

            if missing:
                watch(program, inputs, count)

    def best_range(self, tensors: Sequence[Node], *, symmetric: bool) -> tuple[float, float]:
        """The range for a group of tensors that share one. A search asks for each many times."""
        key = (*(node.name for node in tensors), len(self.samples), symmetric)
        if key not in self._ranges:
            self._ranges[key] = best_range(self.of(tensors), symmetric=symmetric)
        return self._ranges[key]

    def of(self, tensors: Iterable[Node]) -> list[Tensor]:
        return [bins for node in tensors for bins in self._bins[node.name]]


def histogram(x: Tensor) -> Tensor:
    """Return a (2, bins) tensor: the value of each bin that is not empty, and the share of `x` in it."""
    low, high = (end.item() for end in x.aminmax())
    if not high - low < torch.inf:
        raise BurstportError("A calibration input makes NaN or infinity inside the network. Leave that input out.")
    if x.is_cpu and x.dtype == torch.float32 and high - low > MIN_SCALE:  # OpenCV counts several times as fast
        values, past = x.detach().reshape(1, -1).numpy(), float(np.nextafter(np.float32(high), np.float32(np.inf)))
        counts = torch.from_numpy(cv2.calcHist([values], [0], None, [BINS], [low, past])).flatten()
    else:
        counts = torch.histc(x, BINS, low, high).cpu()
    shares = counts / x.numel()
    return torch.stack([torch.linspace(low, high, BINS), shares])[:, shares > 0]


def best_range(histograms: list[Tensor], *, symmetric: bool) -> tuple[float, float]:
    """Return the (low, high) range, with 0 in it, that minimizes clipping error plus rounding error."""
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


def choose_qparams(
    program: GraphModule, region: Int8Region, histograms: Histograms, capabilities: QuantCapabilities
) -> dict[Node, QParams]:
    """Return the quantization parameters of every int8 tensor in `region`."""
    symmetric = capabilities.activations == "symmetric"
    group_of = {node: at for at, group in enumerate(region.shared) for node in group}
    histograms.gather(program, group_of)
    ranges = [histograms.best_range(group, symmetric=symmetric) for group in region.shared]
    scales = [max((high - low) / (254 if symmetric else 255), MIN_SCALE) for low, high in ranges]

    # Integer kernels rescale by a limited factor, which a branch that is dead or switched off would exceed.
    for node, operands in [*region.reads.items(), *reversed(region.reads.items())]:
        result, given = group_of[region.result_of(node)], [group_of[x] for x in operands]
        if node in region.layers:
            coarsest = weight_scales(node, capabilities.max_weight).max().item()
            scales[result] = max(scales[result], scales[given[0]] * coarsest / 128)
        elif node.target is MUL:
            scales[result] = max(scales[result], scales[given[0]] * scales[given[1]] / 128)
        for at in given if node.target is ADD else ():
            scales[result], scales[at] = max(scales[result], scales[at] / 128), max(scales[at], scales[result] / 512)

    qparams = [
        QParams(scale, 0) if symmetric else QParams.starting_at(low, scale)
        for scale, (low, _) in zip(scales, ranges, strict=True)
    ]
    return {node: qparams[at] for node, at in group_of.items()}


def channel_axis(layer: Node) -> int:
    return int(is_transposed(layer))


def weight_scales(layer: Node, levels: int) -> Tensor:
    return channel_scales(value(weight_of(layer)).movedim(channel_axis(layer), 0), levels)


def channel_scales(weight: Tensor, levels: int) -> Tensor:
    """One scale for each output channel, along axis 0, which puts that channel's largest weight at ±`levels`."""
    return (weight.flatten(1).abs().amax(1) / levels).clamp(min=MIN_SCALE)


def integer_weight_scales(layer: Node, region: Int8Region, qparams: dict[Node, QParams], levels: int) -> Tensor:
    """Like `weight_scales`, but raised where a channel's int32 bias or its requantization would overflow."""
    scales, step = weight_scales(layer, levels), qparams[source_of(layer)].scale
    if bias_of(layer) is not None:
        scales = torch.maximum(scales, value(bias_of(layer)).abs() / (step * 2**30))
    return scales.clamp(min=qparams[region.result_of(layer)].scale / (step * 2**30))
