"""Tensors whose sides are all equal. A converter that judges a rewrite by sizes alone then pairs the wrong values."""

import random

import numpy as np
import pytest
import torch
from target_helpers import Function, exported, noise
from torch.nn import functional as F

from burstport.runtime import load

SIDE = 4
CUBE = (SIDE,) * 3
SHAPES = [(1, *CUBE), CUBE, CUBE, (SIDE, 1, SIDE, SIDE), (SIDE**2, SIDE), (SIDE, SIDE**2), (1, SIDE**2, SIDE)]
MATRICES, MATRIX, KERNEL = noise(*CUBE, seed=1) / 2, noise(SIDE, SIDE, seed=2) / 2, noise(SIDE, SIDE, 3, 3, seed=3) / 6


def move(x, rng):
    x = x.reshape(rng.choice(SHAPES))
    return x.permute(rng.sample(range(x.dim()), x.dim()))


def convolve(x, _):
    return F.conv2d(x.reshape(1, *CUBE), KERNEL, MATRIX[0], padding=1)


STEPS = [
    *[move] * 8,
    *[convolve] * 2,
    lambda x, _: F.conv1d(x.reshape(CUBE), KERNEL[..., 0], padding=1),
    lambda x, _: F.linear(x.reshape(CUBE), MATRIX, MATRIX[1]),
    lambda x, _: x.reshape(CUBE) @ MATRICES,
    lambda x, _: MATRICES @ x.reshape(CUBE),
    lambda x, _: x.reshape(CUBE).tanh() @ x.reshape(CUBE).mT,
    lambda x, rng: x.reshape(CUBE) + MATRIX[2].reshape(-1, *[1] * rng.randrange(3)),
    lambda x, rng: x - x.mean(rng.randrange(x.dim()), keepdim=True),
    lambda x, rng: x.softmax(rng.randrange(x.dim())),
    lambda x, rng: x.reshape(CUBE).topk(SIDE, rng.randrange(3)).values,
    lambda x, _: x.tanh(),
]


def chain(x, seed):
    rng = random.Random(seed)
    for step in [convolve, *rng.choices(STEPS, k=3)]:
        x = step(x, rng)
    return x


def wrong_chains(tmp_path, target, seeds):
    network = Function(lambda *xs: [chain(x, seed) for x, seed in zip(xs, seeds, strict=True)])
    traced, inputs = ([noise(1, *CUBE, seed=first + seed) for seed in seeds] for first in (0, 1))
    results = load(exported(tmp_path, network, traced, target, "fp32"))(*(x.numpy() for x in inputs))
    pairs = zip(seeds, results, network(*inputs), strict=True)
    return [seed for seed, actual, expected in pairs if not np.allclose(actual, expected, atol=1e-4)]


@pytest.mark.parametrize("target", ["litert", "coreai"])
@pytest.mark.parametrize(
    "seeds", [[*range(18, 30), 154], pytest.param(range(30, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_moves_between_layers(tmp_path, target, seeds):
    pytest.importorskip(f"{target}_torch")
    assert not wrong_chains(tmp_path, target, seeds)


def test_each_permutation_of_a_convolutions_only_picture(tmp_path):
    pytest.importorskip("litert_torch")
    orders = (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)
    network = Function(lambda x: torch.stack([convolve(x, None)[0].permute(order) for order in orders]))
    x = noise(1, *CUBE, seed=1)
    bundle = exported(tmp_path, network, [noise(1, *CUBE)], "litert", "fp32")
    np.testing.assert_allclose(load(bundle)(x.numpy())[0], network(x), atol=1e-5)
