"""Small networks and checks that the tests of the GPU and NPU targets share."""

import importlib.util

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from burstport.bundle import Bundle
from burstport.export import export
from burstport.export.bounds import mark_reach
from burstport.export.capture import capture
from burstport.export.lowerings import lower
from burstport.export.quantization.choice import PLAIN_LAYERS
from burstport.runtime import load
from burstport.runtime.parity.gates import GATES, judge
from burstport.runtime.runners import qualcomm

needs_qnn = pytest.mark.skipif(
    not (qualcomm.QnnSimulator.is_available() and importlib.util.find_spec("onnxruntime_qnn")),
    reason="Qualcomm's library needs x86-64 Linux and the qnn extra",
)


class Function(nn.Module):
    """`function(*inputs, *layers)` as a network."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def lowered_for(lowerings, function, *inputs, uses, tolerance=2e-5):
    """Lower `function`, check that it took the lowering `uses` and computes the same, and return its graph."""
    module = function if isinstance(function, nn.Module) else Function(function)
    program = capture(module, inputs)
    lower(program, PLAIN_LAYERS)
    mark_reach(program)
    assert uses in lower(program, lowerings)
    with torch.no_grad():
        torch.testing.assert_close(program(*inputs)[0], module(*inputs), atol=tolerance, rtol=1e-5)
    return program


def parity_problems(bundle: Bundle):
    """What `verify` would object to, in this process."""
    loaded, gate, problems = load(bundle, threads=1), GATES[bundle.manifest.precision], []
    for name, entry in bundle.manifest.entry_points.items():
        for case in (bundle.golden(name, case) for case in entry.golden):
            checks = judge(name, entry.outputs, case, loaded[name](*case.inputs), gate)
            problems += [f"{name}, {case.name}: {problem}" for check in checks for problem in check.problems]
    return problems


def worst_error(bundle, module, inputs):
    with torch.no_grad():
        return np.abs(load(bundle, threads=1)(*(x.numpy() for x in inputs))[0] - module(*inputs).numpy()).max()


def exported(tmp_path, module, inputs, target, precision, **options):
    return export(module, inputs, tmp_path / f"{target}-{precision}", target, precision, **options)


class Small(nn.Module):
    """A burst network in miniature: frames, bounded deformable alignment, dense layers, and a skip."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.offsets = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 2, 1)
        self.sample = nn.Conv2d(4, 16, 1)
        self.first, self.second = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(64, 32, 3, padding=1)
        self.head = nn.Conv2d(32, 12, 3, padding=1)

    def forward(self, frames):
        x = self.embed(frames[0])
        x = deform_conv2d(x, self.offsets(x).tanh(), self.sample.weight).reshape(1, 32, *x.shape[2:])
        x = x + self.second(torch.cat([x, self.first(x).relu()], 1))
        return F.interpolate(frames[:, 0], scale_factor=2, mode="bilinear") + F.pixel_shuffle(self.head(x), 2) / 8

    @staticmethod
    def inputs(seed=0):
        return (noise(1, 2, 3, 16, 16, seed=seed).sigmoid(),)


def export_small(tmp_path, target, precision, **options):
    if precision == "int8":
        options["calibration"] = [Small.inputs(seed) for seed in range(3)]
    return exported(tmp_path, Small(), Small.inputs(), target, precision, **options)


def far_warp():
    """Sampling anywhere in a picture so wide that fp16 would be a quarter of a pixel out, between two layers."""
    torch.manual_seed(0)
    module = nn.ModuleDict(
        {"before": nn.Conv2d(2, 4, 1), "sampler": Function(F.grid_sample), "after": nn.Conv2d(4, 2, 1)}
    )
    network = Function(lambda x, grid, m: m["after"](m["sampler"](m["before"](x), grid * 1.1)), module)
    return network, (noise(1, 2, 4, 1024), noise(1, 8, 8, 2).tanh())


def undelegated(bundle, entry_point="forward"):
    return {(op.operator.removeprefix("aten."), op.module) for op in bundle.entry(entry_point).outside_delegate}
