"""Lowering a function of tensors, and comparing it with float64."""

import copy

import numpy as np
import torch

from burstport.export.bounds import mark_reach
from burstport.export.capture import capture
from burstport.export.conversion import COMMON_LOWERINGS
from burstport.export.eager import run
from burstport.export.graph import calls, operator_name
from burstport.export.lowerings import lower
from burstport.export.targets import xnnpack


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(function):
    return function if isinstance(function, torch.nn.Module) else Function(function)


ALL = (*COMMON_LOWERINGS, *xnnpack.TARGETS["executorch"].lowerings_for({}))


def lowered(function, inputs, lowerings=ALL):
    """The lowered graph, and the names of the lowerings that it took."""
    program = capture(as_module(function).eval(), inputs)
    mark_reach(program)
    return program, set(lower(program, lowerings))


def in_float64(function, inputs):
    module = copy.deepcopy(as_module(function)).double().eval()
    return run(module, [x.double() if x.is_floating_point() else x for x in inputs])


def relative_error(actual, expected):
    assert [x.shape for x in actual] == [x.shape for x in expected]
    return max(np.linalg.norm(a - e) / max(np.linalg.norm(e), 1e-30) for a, e in zip(actual, expected, strict=True))


def assert_exact(function, inputs, lowering, *lowerings):
    program, used = lowered(function, inputs, *lowerings)
    assert lowering in used
    assert relative_error(run(program, inputs), in_float64(function, inputs)) < 1e-5
    return program


def operators(program):
    return {operator_name(node) for node in calls(program)}
