"""Finding the norms that would magnify fp16's rounding until the output misses its gate.

A norm subtracts the mean and divides by the spread. Where values lie close together and far from zero, as a few often
do, their rounding becomes a large share of the result. No arithmetic inside the norm can undo that.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..graph import arguments, calls
from ..lowerings.reductions import NORMS
from .budget import GateMeter
from .observers import copy_of, watch

INCOMING_ERROR = 1e-3  # relative; what a few fp16 operators leave in a norm's input
MAX_HARMLESS_GAIN = 4  # a mean in units of the spread, up to which a norm is no worse than other operators


def find_magnifying_norms(program: GraphModule, gate: GateMeter) -> list[Node]:
    """The 0, 1, 2, 4 or more norms of highest gain, without whose magnified error every case meets the gate."""
    gains = _gains(program, gate)
    suspects = sorted((norm for norm in gains if gains[norm] > MAX_HARMLESS_GAIN), key=gains.__getitem__, reverse=True)
    count = 0
    while count < len(suspects) and gate.missed(_with_noise(program, suspects[count:])):
        count = 2 * count or 1
    return suspects[:count]


def _gains(program: GraphModule, gate: GateMeter) -> dict[Node, float]:
    gains = dict.fromkeys(calls(program, *NORMS), 0.0)

    def look(node: Node, x: Any) -> None:
        for norm in (user for user in node.users if user in gains and user.args[0] is node and x.numel()):
            variance, mean = torch.var_mean(_rows(norm, x), -1, correction=0)
            gains[norm] = max(gains[norm], (mean.abs() * (variance + arguments(norm)["eps"]).rsqrt()).max().item())

    for case in gate.cases if gains else ():
        watch(program, [torch.from_numpy(x) for x in case.inputs], look)
    return gains


def _rows(norm: Node, x: Tensor) -> Tensor:
    """`x`, with one row for each set of values that `norm` normalizes together."""
    given = arguments(norm)
    if "normalized_shape" in given:
        return x.flatten(-len(given["normalized_shape"]))
    return x.reshape(len(x), given.get("group", x.shape[1]), -1)


def _with_noise(program: GraphModule, norms: Collection[Node]) -> GraphModule:
    """A copy, in which the inputs of these norms have the share of their rounding that is due to their mean."""
    noisy, by_name = copy_of(program), {norm.name: norm for norm in norms}

    def add_noise(x: Tensor, name: str) -> Tensor:
        rows = _rows(by_name[name], x)
        noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
        return (rows + INCOMING_ERROR * rows.mean(-1, keepdim=True) * noise).reshape(x.shape)

    for node in [node for node in calls(noisy) if node.name in by_name]:
        with noisy.graph.inserting_before(node):
            node.update_arg(0, noisy.graph.call_function(add_noise, (node.args[0], node.name)))
    noisy.recompile()
    return noisy
