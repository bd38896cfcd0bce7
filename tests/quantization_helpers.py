"""Small networks with the structures that reduced precision must respect."""

import torch
from torch import nn
from torch.nn import functional as F

from burstport.export.capture import capture
from burstport.export.lowerings import lower
from burstport.export.quantization.calibration import Sample
from burstport.export.quantization.capabilities import QuantCapabilities
from burstport.export.quantization.choice import PLAIN_LAYERS
from burstport.export.quantization.plan import PrecisionPlan
from burstport.scenes import Scene

SIDE = 48


def conv(inputs, outputs, kernel=3):
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


class Restorer(nn.Module):
    """An image skip around a normalized, a dense and a residual block."""

    def __init__(self, width=16):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = conv(3, width), nn.BatchNorm2d(width)
        self.grow, self.fuse, self.refine = conv(width, width), conv(2 * width, width), conv(width, width)
        self.last = conv(width, 3)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, picture):
        x = F.relu(self.norm(self.first(picture)))
        x = x + self.fuse(torch.cat([x, F.relu(self.grow(x))], 1))
        # A running sum is outside XNNPACK, so tensors cross from one delegate call to the next.
        x = self.refine(x) + 0.01 * x.cumsum(1)
        return picture + 0.1 * self.last(x)


def pictures(count=3):
    scenes = (Scene(seed).draw(SIDE, SIDE) for seed in range(300, 300 + count))
    return [(torch.from_numpy(scene).permute(2, 0, 1)[None].contiguous(),) for scene in scenes]


def plain_graph(module, inputs):
    program = capture(module.eval(), inputs)
    lower(program, PLAIN_LAYERS)
    return program


def decide(module, precision, inputs, max_drop=None, kind="display"):
    return PrecisionPlan(
        plain_graph(module, inputs[0]), precision, QuantCapabilities(), list(map(Sample, inputs)), [kind], max_drop
    )


def summary_of(plan):
    return plan.summarize(plan.simulation)


def layer_precisions(summary):
    return {layer.module: layer.reason or layer.precision for layer in summary.layers}
