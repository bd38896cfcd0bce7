"""Evening out the channels of tensors that enter or leave int8, where all of them must share one scale."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..graph import add_call, add_constant, aten, shape, tidy, value
from .arithmetic import Arithmetic
from .layers import bias_of, is_transposed, source_of, weight_of
from .region import Region, find_region
from .watching import Inputs, watch

LARGEST_GAIN = 16  # a channel that calibration found quiet may be louder elsewhere
LEAST_BENEFIT = 1.7  # the factor by which rounding noise must fall, to be worth a pass over the tensor


def balance_channels(program: GraphModule, layers: Collection[Node], samples: Sequence[Inputs]) -> None:
    """Amplify quiet channels on one side of the boundary, and undo that on the other. In float, nothing changes."""
    entering, leaving = boundary_layers(find_region(program, layers, Arithmetic()))
    peaks: dict[Node, list[Tensor]] = {node: [] for node in (*map(source_of, entering), *leaving)}
    for inputs in samples if peaks else ():
        watch(program, inputs, lambda node, x: peaks[node].append(channel_peaks(x)) if node in peaks else None)
    gains = {layer: input_gains(peaks[source_of(layer)], value(weight_of(layer))) for layer in entering}
    for layer, gain in gains.items():
        if gain is not None:
            _amplify_input(layer, gain)
    for layer in leaving:
        if (gain := output_gains(peaks[layer])) is not None:
            _amplify_output(layer, gain)
    tidy(program)


def boundary_layers(region: Region) -> tuple[list[Node], list[Node]]:
    """The plain convolutions that read floats, and those whose results are read only as floats."""
    plain = [x for x in region.layers if x.target is aten.convolution.default and x.args[8] == 1]
    plain = [x for x in plain if len(shape(x)) == 4 and not is_transposed(x)]
    entering = [x for x in plain if source_of(x) not in region.writes]
    return entering, [x for x in plain if not any(user in region.reads for user in x.users)]


def channel_peaks(x: Tensor) -> Tensor:
    return x.abs().amax((0, 2, 3))


def input_gains(peaks: list[Tensor], weight: Tensor) -> Tensor | None:
    """A gain for each channel, from its peak in each sample, or None if the channels are even enough."""
    return _gains(peaks, weight.square().sum((0, 2, 3)))


def output_gains(peaks: list[Tensor]) -> Tensor | None:
    return _gains(peaks, torch.ones_like(peaks[0]))


def _gains(peaks: list[Tensor], importance: Tensor) -> Tensor | None:
    loudness = torch.stack(peaks).norm(dim=0)
    gains = (loudness.max() / loudness).clamp(max=LARGEST_GAIN)
    return gains if importance.sum() > LEAST_BENEFIT * (importance / gains**2).sum() else None


def _amplify_input(layer: Node, gains: Tensor) -> None:
    graph, gains = layer.graph, gains.view(1, -1, 1, 1)
    with graph.inserting_before(layer):
        amplified = add_call(graph, aten.mul.Tensor, (source_of(layer), add_constant(graph, gains)), layer)
        layer.args = (amplified, add_constant(graph, value(weight_of(layer)) / gains, learned=True), *layer.args[2:])


def _amplify_output(layer: Node, gains: Tensor) -> None:
    """The node becomes the product that undoes the gain, so that its name still stands for the same values."""
    graph, bias = layer.graph, bias_of(layer)
    with graph.inserting_before(layer):
        weight = add_constant(graph, value(weight_of(layer)) * gains.view(-1, 1, 1, 1), learned=True)
        bias = bias and add_constant(graph, value(bias) * gains, learned=True)
        amplified = add_call(graph, aten.convolution.default, (source_of(layer), weight, bias, *layer.args[3:]), layer)
        layer.target, layer.args = aten.mul.Tensor, (amplified, add_constant(graph, 1 / gains.view(1, -1, 1, 1)))
