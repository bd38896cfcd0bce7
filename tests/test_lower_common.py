"""The lowerings of ordinary operators. Every case is checked as a graph, and all together on ExecuTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from export_helpers import Function, assert_exact, in_float64, lowered, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from burstport.export import export
from burstport.export.eager import run
from burstport.export.graph import aten, calls, shape
from burstport.export.lowerings import layouts, matmul
from burstport.runtime import load

torch.manual_seed(0)
PICTURE = torch.randn(2, 4, 6, 12)
FILTERS = torch.linspace(-1, 1, 36).view(4, 1, 3, 3)
KEEP = torch.ones(6, 6, dtype=torch.bool).triu()
WEIGHT = torch.randn(5, 6)


def assigned(x):
    y = torch.zeros_like(x)
    y[:, 1:3, :-1] = x[:, :2, 1:]
    y[1, :, -1] += x[0, :, 0]
    return y


CASES = {
    "attention": lambda x: F.scaled_dot_product_attention(x, x.cos(), x[..., :5], x[0, :, :, :6], scale=0.3),
    "attention causal": lambda x: F.scaled_dot_product_attention(x, x.cos(), x, is_causal=True),
    "attention masked": lambda x: F.scaled_dot_product_attention(x, x.cos(), x, KEEP),
    "correlation": lambda x: F.conv2d(x, x[:, :2, :3, :2], x[:, 0, 0, 0], (1, 2), 1, groups=2),
    "batched-product": lambda x: torch.addmm(x[0, 0, :, :6], x[0, 0], x[1, 1].T, beta=2, alpha=0.5),
    "shared-matrix": lambda x: torch.bmm(WEIGHT.to(x.dtype).expand(8, 5, 6), x.flatten(0, 1)),
    "shared-matrix right": lambda x: torch.bmm(x.flatten(0, 1).mT, WEIGHT.T.to(x.dtype).expand(8, 6, 5)),
    "overlapping-windows": lambda x: F.unfold(x, (4, 6), stride=(2, 4), padding=1),
    "overlapping-windows dilated": lambda x: F.unfold(x, (2, 3), dilation=(3, 2), stride=(1, 3), padding=(0, 2)),
    "sliding-windows": lambda x: x.unfold(2, 3, 2).unfold(3, 2, 5),
    "roll": lambda x: torch.roll(x, (-2, 13), (2, 3)) + torch.roll(x, 5),
    "border": lambda x: F.pad(x, (2, 0, 1, 3), "replicate") + F.pad(x, (0, 2, 4, 0), "reflect"),
    "pixel-shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel-unshuffle": lambda x: F.pixel_unshuffle(x, 3),
    "nearest-enlargement": lambda x: F.interpolate(x, scale_factor=(2, 3)),
    "padded-average": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "separable-resize": lambda x: F.interpolate(x, (9, 5), mode="bicubic") + F.adaptive_avg_pool2d(x, (9, 5)),
    "irregular-resize": lambda x: F.interpolate(x, scale_factor=1.7),
    "assign-slice": assigned,
    "fixed-mask": lambda x: x[..., :6].masked_fill(~KEEP, -torch.inf).softmax(-1),
    "group-norm": lambda x: F.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]),
    "instance-norm": lambda x: F.instance_norm(x, weight=x[0, :, 0, 0]),
    "variance": lambda x: x.var((1, 3)) + x.var(1, unbiased=False)[..., 0],
    "extreme": lambda x: x.amax((1, 2)) + x[:, :3].min(1)[0][:, 0],
    "adaptive-max": lambda x: F.adaptive_max_pool2d(x, (3, 4)),
    "planar-broadcast": lambda x: x[:1, 1:2] - x,
    "planar-channels": lambda x: torch.cat([x[:, 2:], x[:, :1]], 1),
    "batch-as-channels pooled": lambda x: F.avg_pool2d(x, 2),
    "batch-as-channels enlarged": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "batch-as-channels filtered": lambda x: F.conv2d(x, FILTERS.to(x), FILTERS[:, 0, 0, 1].to(x), 2, 1, groups=4),
    "select": lambda x: x[:, -1],
    "split": lambda x: x.split([1, 3], 1)[1],
    "strided-slice": lambda x: x[:, 1::2, -5:, 2:100:3],
    "flip": lambda x: x.flip(1, 3),
    "repeat": lambda x: x[0].repeat(2, 1, 3, 1),
    "expand": lambda x: torch.cat([x[:1, :, :1].expand(2, -1, 3, -1), x * x[:, :1].expand_as(x)], 2),
    "sum": lambda x: x.sum((0, 3)) + x.mean(1).mean(-1).sum(0) + x.sum(2, keepdim=True).mean(),
    "layer-norm": lambda x: F.layer_norm(x + 30, [12], x[0, 0, 0], x[1, 1, 1]) + F.layer_norm(x, [4, 6, 12]),
    "softmax": lambda x: x.softmax(1) + x.softmax(-1),
    "softplus": lambda x: F.softplus(20 * x, beta=2),
    "power": lambda x: x**3 + (x.abs() + 1) ** -0.5 + x.abs() ** 0.5,
    "reciprocal": lambda x: 2 / (1 + x.square()) + torch.add(1 - x, x[0, 0], alpha=3),
    "fuse-layouts": lambda x: x.reshape(2, 2, 2, 2, 3, 3, 4).permute(6, 4, 2, 0, 5, 3, 1).reshape(12, 48).T,
}


@pytest.mark.parametrize("case", CASES)
def test_a_lowering_is_exact(case):
    assert_exact(CASES[case], (PICTURE,), case.split()[0])


def test_all_of_them_make_one_delegate_call_after_a_convolution(tmp_path):
    """A convolution first, because XNNPACK then holds the tensor channels-last."""
    module = nn.Sequential(nn.Conv2d(4, 4, 1), Function(lambda x: [case(x) for case in CASES.values()]))
    entry = export(module, (PICTURE,), tmp_path / "bundle").entry("forward")
    assert (entry.delegate_calls, entry.outside_delegate) == (1, [])
    results = zip(CASES, load(tmp_path / "bundle")(PICTURE.numpy()), in_float64(module, (PICTURE,)), strict=True)
    assert [name for name, actual, expected in results if not relative_error([actual], [expected]) < 1e-4] == []


def test_softplus_keeps_small_values_to_their_last_digits():
    x = torch.linspace(-14, 30, 1000)
    actual, expected = run(lowered(F.softplus, (x,))[0], (x,))[0], F.softplus(x.double()).numpy()
    assert abs(actual / expected - 1).max() < 2e-6


def test_long_axes():
    assert_exact(lambda x: x.flip(1), (torch.randn(2, 200, 3),), "flip")
    assert_exact(lambda x: x.sum(1) + x[:, :1031].mean(1), (torch.rand(2, 6000, 3),), "sum")


def test_conv3d():
    layer = nn.Conv3d(4, 6, (3, 2, 3), stride=(2, 1, 2), padding=(2, 0, 1), dilation=(2, 1, 1), groups=2)
    assert_exact(layer, (torch.randn(2, 4, 7, 5, 6),), "conv3d")


def test_a_scale_folds_into_its_layer():
    module = nn.Sequential(nn.Conv2d(4, 3, 1), Function(lambda x: 0.2 * x))
    assert len(calls(assert_exact(module, (PICTURE,), "fold-scale", [matmul.fold_scale]))) == 1


@settings(max_examples=20)
@given(st.randoms(use_true_random=True), st.sampled_from([4, 5, 6]))
def test_any_chain_of_moves_keeps_its_values_and_fits_the_rank(random, rank):
    factors = [2, 2, 2, 3, 3, 2, 5]
    moves = []
    for _ in range(random.randint(1, 3)):
        random.shuffle(factors)
        cuts = sorted(random.sample(range(1, 7), random.randint(1, 6)))
        sizes = [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, 7], strict=True)]
        moves.append((sizes, random.sample(range(len(sizes)), len(sizes))))

    def chain(x):
        for sizes, order in moves:
            x = x.reshape(sizes).permute(order)
        return x.flatten() + 1

    x = torch.arange(720.0)
    program, _ = lowered(chain, (x,), [layouts.fuse_layouts(rank)])
    assert (run(program, (x,))[0] == chain(x).numpy()).all()
    assert all(len(shape(node)) <= rank for node in calls(program, aten.permute.default))
