"""Rounding a convolution's weights so that their errors cancel on the calibration inputs, as GPTQ does.

Neighbouring pixels are alike, so the error of one weight can be taken up by those that are not yet rounded, and what
is left by the bias.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional as F

from ..graph import add_constant, arguments, shape, value
from .layers import bias_of, is_plain_convolution, numel, source_of, weight_of
from .observers import Inputs, watch
from .ranges import channel_scales

MAX_PATCH_VALUES = 2400  # a layer's covariance holds the square of this
MAX_SAMPLES, PATCHES_PER_SAMPLE = 24, 1024
DAMPING = 0.01  # of the mean variance, for inputs unlike the calibration's


def compensated_arguments(
    program: GraphModule, layers: Iterable[Node], levels: int, samples: Sequence[Inputs]
) -> dict[Node, tuple[Any, ...]]:
    """For each plain convolution of `layers`, arguments whose weights lie on the int8 grid. Adds their constants."""
    able = [x for x in layers if is_plain_convolution(x) and numel(weight_of(x)) // shape(x)[1] <= MAX_PATCH_VALUES]
    found = {}
    for layer, covariance in _covariances(program, able, samples[:: -(-len(samples) // MAX_SAMPLES)]).items():
        weight, bias = value(weight_of(layer)), bias_of(layer)
        rounded, shift = round_with_compensation(weight.flatten(1), covariance, levels)
        with program.graph.inserting_before(layer):
            tensors = rounded.reshape(weight.shape), shift + (value(bias) if bias else 0)
            constants = [add_constant(program.graph, x, learned=True) for x in tensors]
        found[layer] = (source_of(layer), *constants, *layer.args[3:])
    return found


def _covariances(program: GraphModule, layers: list[Node], samples: Sequence[Inputs]) -> dict[Node, Tensor]:
    """The second moments of the patches that each layer reads, with a last value of 1 for its bias."""
    sums: dict[Node, Any] = dict.fromkeys(layers, 0)

    def look(node: Node, x: Tensor) -> None:
        for layer in (user for user in node.users if user in sums and source_of(user) is node):
            given, step = arguments(layer), int((x[:, 0].numel() / PATCHES_PER_SAMPLE) ** 0.5) or 1
            strides = tuple(step * stride for stride in given["stride"])
            patches = F.unfold(x, shape(weight_of(layer))[2:], given["dilation"], given["padding"], strides)
            patches = F.pad(patches.mT.flatten(0, 1), (0, 1), value=1)
            sums[layer] = sums[layer] + patches.T @ patches

    for inputs in samples if layers else ():
        watch(program, inputs, look)
    return sums


def round_with_compensation(weight: Tensor, covariance: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """Round (outputs, inputs) to its own channel scales. Returns the result, and what to add to the bias."""
    scales, largest = channel_scales(weight, levels).double(), weight.abs().argmax(1)
    steps = F.pad(weight.double() / scales[:, None], (0, 1))
    ends = steps.gather(1, largest[:, None])[:, 0].round()
    covariance = covariance.double()
    covariance.diagonal()[:-1] += DAMPING * covariance.diagonal()[:-1].mean() + 1e-9 * covariance[-1, -1]
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(covariance)), upper=True)
    for at in range(weight.shape[1]):
        # The largest weight stays at the end of the range, since the scale is found from it again.
        rounded = torch.where(largest == at, ends, steps[:, at].round().clamp(-levels, levels))
        steps[:, at:] -= torch.outer((steps[:, at] - rounded) / spread[at, at], spread[at, at:])
    result = (steps * scales[:, None]).float()
    return result[:, :-1], result[:, -1]
