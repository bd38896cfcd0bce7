"""Sampling at computed positions."""

import math

from ..draw import Draw


def _grid(d: Draw) -> str:
    batch, _, *sides = d.reshape(d.pick(4, 4, 4, 5))
    flow = f"torch.stack([(x[:, 0] * (n + 1)).sin() for n in range({len(sides)})], -1)"
    identity = f"torch.eye({len(sides)}, {len(sides) + 1}).repeat({batch}, 1, 1)"
    near = f"{d.constant(f'F.affine_grid({identity}, {d.shape}, False)')} + {flow}.tanh() * {1 / max(sides)}"
    return d.pick(f"1.3 * {flow}", near)


def _sampler(d: Draw, mode: str) -> str:
    return f"F.grid_sample(x, {_grid(d)}, '{mode}', '{d.pick('zeros', 'border', 'reflection')}', {d.flag()})"


def warp(d: Draw) -> str:
    return _sampler(d, d.pick("bilinear", "bilinear", "bicubic"))


def nearest_warp(d: Draw) -> str:
    return _sampler(d, "nearest")


def deformable(d: Draw) -> str:
    channels, kernel = d.reshape(4)[1], d.several(2, 1, 3)
    groups, taps = d.divisor(channels), d.divisor(channels) * math.prod(kernel)
    geometry = f"{kernel}, {d.several(2, 1, 2)}, {d.several(2, 0, 2)}, {d.several(2, 1, 2)}"
    d.lines.append(f"y = {d.member(f'nn.Conv2d({channels}, {3 * taps}, {geometry})')}(x)")
    layer = d.member(f"torchvision.ops.DeformConv2d({channels}, {2 * groups}, {geometry}, {groups}, {d.flag()})")
    return f"{layer}(x, 3 * y[:, {taps}:]{d.pick('', '.tanh() / 3')}, {d.pick(None, f'y[:, :{taps}].sigmoid()')})"
