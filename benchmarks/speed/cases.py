"""What is timed: single operators at fixed sizes, and whole networks."""

import torch
import torchvision
from torch import Tensor, nn

from burstport.models import MODELS, load_model
from burstport.ops import selective_scan
from burstport.scenes import Scene

from ..published import FULL_SIZE, build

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


def plain_convolutions(channels: int, side: int) -> Workload:
    layers = [layer for _ in range(4) for layer in (nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers), (torch.randn(1, channels, side, side),)


def network(name: str) -> Workload:
    entry = load_model(name).entry_points()["forward"]
    return entry.module, entry.make_inputs(Scene())


def published(name: str) -> Workload:
    module, picture = build(name, full_size=True)
    return module, (picture,)


OPERATORS = {
    "convolutions-32": lambda: plain_convolutions(32, 160),
    "convolutions-64": lambda: plain_convolutions(64, 160),
    "convolutions-96": lambda: plain_convolutions(96, 96),
    "convolutions-128": lambda: plain_convolutions(128, 64),
    "convolutions-192": lambda: plain_convolutions(192, 48),
    "deform-8": lambda: deform(8),
    "deform-1": lambda: deform(1),
    "scan": scan,
}
INT8 = "-int8"  # after a network's name
GROUPS = {
    "mobile": list(MODELS),
    "int8": [model + INT8 for model in MODELS],
    "paper": [f"{model}:paper" for model in MODELS],
    "published": list(FULL_SIZE),
    "operators": list(OPERATORS),
}
CASES = [case for group in GROUPS.values() for case in group]
DEFAULT_CASES = [*GROUPS["mobile"], *GROUPS["int8"], *GROUPS["operators"]]


def workload(name: str) -> Workload:
    torch.manual_seed(0)
    return OPERATORS[name]() if name in OPERATORS else published(name) if name in FULL_SIZE else network(name)
