"""What is timed: single operators at fixed sizes, and whole networks."""

import torch
import torchvision
from torch import Tensor, nn

from burstport.models import MODELS, load_model
from burstport.ops import selective_scan
from burstport.scenes import Scene

Workload = tuple[nn.Module, tuple[Tensor, ...]]


class Scan(nn.Module):
    def __init__(self, channels: int, state: int) -> None:
        super().__init__()
        self.A = nn.Parameter(-torch.arange(1.0, state + 1).repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))

    def forward(self, u: Tensor, delta: Tensor, B: Tensor, C: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return selective_scan(u, delta, self.A, B, C, self.D)


def deform(offset_groups: int, channels: int = 64, side: int = 128) -> Workload:
    """Modulated, 3×3, with offsets of a few pixels and no bound on them."""
    inputs = (
        torch.randn(1, channels, side, side),
        2 * torch.randn(1, 18 * offset_groups, side, side),
        torch.rand(1, 9 * offset_groups, side, side),
    )
    return torchvision.ops.DeformConv2d(channels, channels, 3, padding=1), inputs


def scan(length: int = 4096, channels: int = 128, state: int = 16) -> Workload:
    u, delta = torch.randn(1, channels, length), 0.001 + 0.1 * torch.rand(1, channels, length)
    return Scan(channels, state), (u, delta, torch.randn(1, state, length), torch.randn(1, state, length))


def plain_convolutions(channels: int = 64, side: int = 160) -> Workload:
    """The yardstick for a network's multiply-add rate."""
    layers = [layer for _ in range(4) for layer in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers), (torch.randn(1, channels, side, side),)


def network(name: str) -> Workload:
    entry = load_model(name).entry_points()["forward"]
    return entry.module, entry.make_inputs(Scene())


OPERATORS = {"deform-8": lambda: deform(8), "deform-1": lambda: deform(1), "scan": scan}
NETWORKS = [*MODELS, *(f"{model}:paper" for model in MODELS)]
YARDSTICK = "convolutions"


def workload(name: str) -> Workload:
    torch.manual_seed(0)
    return plain_convolutions() if name == YARDSTICK else OPERATORS[name]() if name in OPERATORS else network(name)
