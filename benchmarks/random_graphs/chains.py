"""Seeded chains of steps, each with the error that rounding alone could cause in it."""

import copy
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .draw import Draw, input_shape
from .operators import OPERATORS, SMOOTH

MIN_STEPS, MAX_STEPS = 3, 10
MAX_ELEMENTS = 200_000
SHARE_OF_SKIPS = 0.15
CALIBRATION_INPUTS = 3
# Relative noise that stands for each precision's rounding, and the error that is always allowed.
NOISE = {"fp32": 2e-6, "fp16": 1e-3, "int8-weights": 1e-2, "int8": 1e-2}
MIN_TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "int8-weights": 0.1, "int8": 0.1}
MAX_SENSITIVITY = {"fp32": 1e-3, "fp16": 1e-2, "int8-weights": 0.05, "int8": 0.05}
MARGIN = 5  # times the measured sensitivity

HEADER = """\
import math

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from burstport.ops import selective_scan
"""


@dataclass(frozen=True)
class Step:
    operator: str
    seed: int
    members: tuple[str, ...]
    lines: tuple[str, ...]

    def source(self, name: str) -> str:
        members = [f"self.m{at} = {member}" for at, member in enumerate(self.members)]
        setup, body = ["super().__init__()", f"torch.manual_seed({self.seed})", *members], self.lines
        blocks = ("".join(f"        {line}\n" for line in block) for block in (setup, body))
        return "\n\nclass {}(nn.Module):\n    def __init__(self):\n{}\n    def forward(self, x):\n{}".format(
            name, *blocks
        )

    def build(self) -> nn.Module:
        scope: dict[str, Any] = {}
        exec(HEADER + self.source("Step"), scope)
        return scope["Step"]().eval()


@dataclass(frozen=True)
class Chain:
    """`values[n]` holds what enters step `n`: for the traced input, the one that is judged, and any calibration."""

    seed: int
    steps: list[Step]
    values: list[list[Tensor]]
    tolerance: float

    def part(self, start: int, end: int) -> Chain:
        return replace(self, steps=self.steps[start:end], values=self.values[start : end + 1])


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    error = float((actual.double() - expected).norm() / expected.double().norm().clamp(min=1e-30))
    return math.inf if math.isnan(error) else error


@torch.no_grad()
def draw_chain(seed: int, precision: str = "fp32", names: Sequence[str] = (), length: int | None = None) -> Chain:
    """A step is drawn again if it would make the chain so sensitive to rounding that no comparison could be fair.

    Sensitivity is measured in eager PyTorch: in float64, and with noise of either sign added before every step.
    """
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    names = names or [*(OPERATORS if precision == "fp32" else SMOOTH), *["picture_layer"] * 3]
    length = length or rng.randint(MIN_STEPS, MAX_STEPS)
    layers_at = None if precision == "fp32" else rng.randrange(length)
    while True:
        shape, count = input_shape(rng), 2 if precision == "fp32" else 2 + CALIBRATION_INPUTS
        chain = Chain(seed, [], [[torch.randn(shape, generator=generator) for _ in range(count)]], 0)
        variants = [chain.values[0][1].double(), *[chain.values[0][1]] * 2]
        for _ in range(20 * length):
            name = "wide_layers" if len(chain.steps) == layers_at else rng.choice(names)
            if tried := _try_step(name, rng, chain.values[-1], variants, NOISE[precision]):
                step, values, varied = tried
                sensitivity = max(relative_error(variant, values[1]) for variant in varied)
                if sensitivity < MAX_SENSITIVITY[precision]:
                    tolerance = max(MIN_TOLERANCE[precision], MARGIN * sensitivity)
                    chain, variants = Chain(seed, [*chain.steps, step], [*chain.values, values], tolerance), varied
            if len(chain.steps) == length:
                return chain


def _try_step(
    name: str, rng: random.Random, inputs: list[Tensor], variants: list[Tensor], noise: float
) -> tuple[Step, list[Tensor], list[Tensor]] | None:
    draw, seed = Draw(rng, inputs[0].shape), rng.randrange(2**31)
    try:
        expression = OPERATORS[name](draw)
        # A tensor with two users is converted differently from one in a plain chain.
        ending = [f"y = {expression}", "return y + x if y.shape == x.shape else y"]
        lines = [*draw.lines, *(ending if rng.random() < SHARE_OF_SKIPS else [f"return {expression}"])]
        step = Step(name, seed, tuple(draw.members), tuple(lines))
        module = step.build()
        first = module(inputs[0])
        if not (1 < first.numel() <= MAX_ELEMENTS and first.dim() <= 5):
            return None
        values = [x.contiguous() for x in (first, *map(module, inputs[1:]))]
        if not all(x.std() > 1e-2 and x.abs().max() < 1e3 for x in values) or torch.equal(*values[:2]):
            return None
        exact, up, down = variants
        jitter = noise * (up.abs() + up.square().mean().sqrt()) * (up != 0) * torch.randn_like(up).sign()
        return step, values, [copy.deepcopy(module).double()(exact), module(up + jitter), module(down - jitter)]
    except RuntimeError, ValueError, IndexError, TypeError, AssertionError:
        return None
