"""Channel equalization: scaling up the small channels of a tensor that enters int8, where all share one scale."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..graph import add_call, add_constant, aten, tidy, value
from .capabilities import QuantCapabilities
from .layers import is_plain_convolution, source_of, weight_of
from .observers import Inputs, watch
from .region import Int8Region, find_region

MAX_GAIN = 16  # a channel that was small in calibration may be larger in other pictures
MIN_BENEFIT = 1.7  # the factor by which rounding noise must fall, to be worth a pass over the tensor


def equalize_inputs(
    program: GraphModule, chosen: Mapping[Node, str], capabilities: QuantCapabilities, samples: Sequence[Inputs]
) -> None:
    """Scale up the small input channels of `chosen` layers, and their weights down to match. Mutates `program`."""
    region = find_region(program, {layer for layer in chosen if chosen[layer] == "int8"}, capabilities)
    quantize_inputs = chosen if capabilities.weight_only == "dynamic" else region.layers
    layers = [layer for layer in quantize_inputs if reads_floats(layer, region)]
    peaks = gather_peaks(program, map(source_of, layers), samples)
    for layer in layers:
        weight, graph = value(weight_of(layer)), program.graph
        if (gains := input_gains(peaks[source_of(layer)], weight)) is not None:
            with graph.inserting_before(layer):
                amplified = add_call(graph, aten.mul.Tensor, (source_of(layer), add_constant(graph, gains)), layer)
                layer.args = (amplified, add_constant(graph, weight / gains, learned=True), *layer.args[2:])
    tidy(program)


def reads_floats(layer: Node, region: Int8Region) -> bool:
    """Whether the layer is a plain convolution whose input arrives as floats, and is quantized just for it."""
    return is_plain_convolution(layer) and source_of(layer) not in region.writes


def gather_peaks(program: GraphModule, tensors: Iterable[Node], samples: Sequence[Inputs]) -> dict[Node, list[Tensor]]:
    """For each of `tensors`, the largest magnitude in each channel, once for each sample."""
    peaks: dict[Node, list[Tensor]] = {node: [] for node in tensors}
    for inputs in samples if peaks else ():
        watch(program, inputs, lambda node, x: peaks[node].append(channel_peaks(x)) if node in peaks else None)
    return peaks


def channel_peaks(x: Tensor) -> Tensor:
    return x.abs().amax((0, 2, 3))


def input_gains(peaks: list[Tensor], weight: Tensor) -> Tensor | None:
    """The factor for each input channel, as (1, channels, 1, 1), or None if equalizing would gain too little."""
    loudness, importance = torch.stack(peaks).norm(dim=0), weight.square().sum((0, 2, 3))
    gains = (loudness.max() / loudness).clamp(max=MAX_GAIN)
    return gains.view(1, -1, 1, 1) if importance.sum() > MIN_BENEFIT * (importance / gains**2).sum() else None
