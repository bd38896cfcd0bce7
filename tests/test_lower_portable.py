"""Operators and arguments that converters lack or get wrong. Each case is checked as a graph, and on the runtimes."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from export_helpers import Function, assert_exact, in_float64, lowered, operators, relative_error
from torch import fft, nn

from burstport.export import export
from burstport.export.eager import run
from burstport.runtime import load

torch.manual_seed(0)
PICTURE = torch.randn(2, 2, 5, 7)
ROWS, ABOVE = torch.tensor([3, 0, -1]), torch.ones(7, 7).triu(1) > 0
TARGETS = ["executorch", "onnx", "coreml"]


def places(x):
    return (x.sin().abs() * 2.9).long()


def bayer(x):
    y = torch.zeros_like(x)
    y[..., ::2, 1::2] = x[..., ::2, :-1:2]
    return y


def assigned_rows(x):
    y = x.cos()
    y[:, :, ROWS] = x[:, :, :3]
    return y


def hidden_row(x):
    return F.scaled_dot_product_attention(x, x, x, torch.where(x[..., :1] > 0, x[..., :5], -math.inf))


def two_masks(x):
    return (x.mT @ x).masked_fill(ABOVE, -math.inf).masked_fill(ABOVE.triu(3), -math.inf).softmax(-1)


# Each name begins with the lowering that the case needs. A converter got these wrong, or refused them.
FAULTS = {
    "irregular-resize factor": lambda x: F.interpolate(x, scale_factor=(0.5, 1.3), mode="bilinear"),
    "irregular-resize antialiased": lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True),
    "irregular-resize one row": lambda x: F.interpolate(x, (1, 4), mode="bilinear"),
    "attention with a hidden row": hidden_row,
    "fixed-mask twice": two_masks,
    "tanh-gelu": lambda x: F.gelu(x, approximate="tanh"),
    "elu": lambda x: F.selu(x) + F.celu(x, 2),
    "merge-clamps": lambda x: F.hardtanh(F.relu(x + x.sin())) + F.relu6(x),
    "batch-norm": lambda x: F.batch_norm(x[0], x.new_ones(5), x.new_ones(5) * 2),
    "negative-padding": lambda x: F.pad(x, (2, -1, -2, 0)) + F.pad(x, (2, -1, -2, 0), "reflect"),
    "integer-remainder": lambda x: ((places(x) - 7) % 5).to(x.dtype),
    "promote": lambda x: torch.atan2(places(x) - 1, places(x.flip(0)) - 1).to(x.dtype),
    "sort with ties": lambda x: x.gather(3, places(x).argsort(dim=3, descending=True, stable=True)),
    "split-complex": lambda x: fft.irfft2(fft.rfft2(x) * (0.5 + 1j), x.shape[2:]),
    "plain-average": lambda x: F.avg_pool2d(x[0], 3, 2, 1, ceil_mode=True, divisor_override=2),
    "zero-insertion padded": lambda x: F.conv_transpose2d(x, x.new_ones(2, 1, 2, 3), None, 3, (0, 1), 1),
    "plain-scatter": lambda x: x.scatter_add(3, places(x)[:, :1], x),
}
OTHERS = {
    "irregular-resize bicubic": lambda x: F.interpolate(x, (3, 9), mode="bicubic", antialias=True),
    "irregular-resize to one column": lambda x: F.interpolate(x, (3, 1), mode="bilinear", antialias=True),
    "irregular-resize trilinear": lambda x: F.interpolate(x[None], scale_factor=(2, 0.7, 1.5), mode="trilinear"),
    "plain-max": lambda x: F.max_pool2d(x, (2, 3), (3, 1), 1, (2, 1), ceil_mode=True),
    "pool-volume": lambda x: F.avg_pool3d(x, 2, 1, 1, count_include_pad=False) + F.max_pool3d(x, 2, 1, 1),
    "adaptive-max": lambda x: F.adaptive_max_pool2d(x, (3, 4)),
    "zero-insertion": lambda x: F.conv_transpose2d(x, x[:, :, :2, :3], x[0, 0, 0, :4], (2, 3), 1, (1, 0), 2, (1, 2)),
    "computed-1d": lambda x: F.conv1d(x[0], x[1, :, :, :3], padding=1),
    "prelu": lambda x: F.prelu(x[0], x[1, 0, :, 0]),
    "low-softplus": lambda x: F.softplus(x, 2, 1),
    "rare-functions": lambda x: x.erfc() + x.exp2() + x.hypot(x.cos()) + x.copysign(x.cos()) + x.fmax(x.sin()),
    "assign-slice with steps": bayer,
    "index": lambda x: x[places(x)[0, 0, :, :1] % 2, :, ROWS],
    "index-put": assigned_rows,
    "index-put accumulating": lambda x: x.index_add(3, places(x)[0, 0, 0], x.cos()),
    "plain-scatter maximum": lambda x: x.scatter_reduce(2, places(x), x.cos(), "amax", include_self=False),
    "plain-scatter mean": lambda x: x.scatter_reduce(2, places(x), x.cos(), "mean"),
    "cropped-gather": lambda x: x.gather(3, places(x)[:1, :, :2]),
    "masked-scatter": lambda x: x.masked_scatter(x > 0, x.cos()),
    "diagonal": lambda x: x.diagonal(1, 3, 2),
    "assign-diagonal": lambda x: x.diagonal_scatter(x[..., 0], 0, 2, 3),
    "order-statistics": lambda x: x.median(2)[0] + x.kthvalue(2, 2)[0] + x.max() + x.median(),
    "flat-position": lambda x: x + x.argmax(),
    "running-reductions": lambda x: x.cumprod(3) + x.cummax(2)[0] + x.logcumsumexp(3),
    "products": lambda x: x.prod(3),
    "search": lambda x: x + torch.bucketize(x, torch.tensor([-1, 0.5], dtype=x.dtype)),
    "distances": lambda x: torch.cdist(x, x.cos(), 1),
    "warp-bicubic": lambda x: F.grid_sample(x, x[..., :2], "bicubic", "reflection", False),
    "warp-volume": lambda x: F.grid_sample(x[None], x[None, ..., :3], "bilinear", "zeros", True),
    "split-complex polar": lambda x: fft.ifft2(torch.polar(fft.fft2(x).abs(), fft.fft2(x).angle().cos())).imag,
    "split-complex quotient": lambda x: torch.view_as_real(fft.fftshift(fft.fft(x)).conj() / torch.complex(x, x + 3)),
}
CASES = FAULTS | OTHERS


@pytest.mark.parametrize("case", CASES)
def test_a_lowering_is_exact(case):
    assert_exact(CASES[case], (PICTURE,), case.split()[0])


def wrong_on(target, cases, example, other, folder, tolerance=1e-4):
    module = Function(lambda x: [case(x) for case in cases.values()])
    actual = load(export(module, (example,), folder / "bundle", target, "fp32"))(other.numpy())
    results = zip(cases, actual, in_float64(module, (other,)), strict=True)
    return [name for name, ours, truth in results if not relative_error([ours], [truth]) < tolerance]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("cases", [FAULTS, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["faults", "others"])
def test_the_runtimes_agree_on_a_new_input(cases, target, tmp_path):
    unchanged = {"input": lambda x: x, "input again": lambda x: x}
    assert wrong_on(target, cases | unchanged, PICTURE, PICTURE.flip(0, 3) * 1.5, tmp_path) == []


@pytest.mark.parametrize("target", TARGETS)
def test_norms_lose_nothing_to_a_flat_or_bright_tile(target, tmp_path):
    cases = {
        "instance": lambda x: F.instance_norm(x) + 1,
        "group": lambda x: F.group_norm(x, 2) + 1,
        "layer": lambda x: F.layer_norm(x, [30, 30]) + F.layer_norm(x, [30]) + 1,
    }
    tile = torch.stack([torch.full((30, 30), 255.0), 4000 + 2 * torch.randn(30, 30)])[None]
    assert wrong_on(target, cases, torch.randn(1, 2, 30, 30), tile, tmp_path, 1e-3) == []


def test_what_xnnpack_alone_refused(tmp_path):
    def reshaped_twice(x):
        y = F.conv2d(x.reshape(2, 5, 7, 2).permute(0, 3, 1, 2), torch.ones(2, 2, 1, 1, dtype=x.dtype)).cos()
        return y.reshape(10, 14).index_select(0, ROWS[:2]).flatten()[:6] + y.reshape(20, 7).cumsum(0)[3, :6]

    def filled_by_one_value(x):
        y = x[0, 0].cos()
        y[:1:3, 2::9] = 0.5
        return y

    cases = {
        "two copies of one strided tensor": reshaped_twice,
        "a constant with a stride of 0": filled_by_one_value,
        "eight axes": lambda x: x.reshape(2, 1, 2, 1, 5, 1, 7, 1).permute(6, 3, 1, 5, 4, 7, 2, 0).sin().flatten(),
    }
    assert wrong_on("executorch", cases, PICTURE, PICTURE.flip(3), tmp_path) == []


@pytest.mark.parametrize("side", [256, 2049, 16384])
def test_resizing_and_pooling_a_long_axis(side):
    def resized(x):
        return F.interpolate(x, scale_factor=2, mode="bicubic"), F.adaptive_avg_pool2d(x, (2, 37))

    program = assert_exact(resized, (torch.randn(1, 1, 2, side),), "separable-resize")
    assert sum(weights.numel() for weights in program.buffers()) < 2**21


def test_a_large_identity_matrix():
    x = torch.randn(2, 300)
    np.testing.assert_array_equal(run(lowered(lambda x: x @ torch.eye(300), (x,))[0], (x,))[0], x)


@pytest.mark.parametrize("length", [1, 600, 521], ids=["one", "composite", "prime"])
def test_fourier_transforms_of_any_length(length):
    def filtered(x):
        return fft.irfft(fft.rfft(x, norm="ortho") * (1 + 1j), length), fft.ifft(x).real

    assert not {"complex", "view_as_real"} & operators(
        assert_exact(filtered, (torch.randn(2, length),), "split-complex")
    )


def test_moves_and_masks_do_not_multiply_what_is_not_finite():
    def moved(x):
        hidden = x.masked_fill(x > 0, -math.inf)
        return (
            hidden.flip(3),
            F.interpolate(hidden, scale_factor=1.5),
            torch.where(ABOVE[:5], x / ABOVE[:5] * ABOVE[:5], 0),
        )

    np.testing.assert_equal(run(lowered(moved, (PICTURE,))[0], (PICTURE,)), run(moved, (PICTURE,)))


@pytest.mark.parametrize("width", [40, 200])
@pytest.mark.parametrize(("mode", "factor"), [("nearest", 1.3), ("nearest", 2.3), ("bilinear", 1.3)])
def test_a_short_side_is_resized_as_pytorch_does_beside_a_long_one(width, mode, factor):
    def resized(x):
        return F.interpolate(x, scale_factor=factor, mode=mode)

    inputs = (torch.rand(1, 2, 3, width, generator=torch.Generator().manual_seed(0)),)
    np.testing.assert_allclose(run(lowered(resized, inputs)[0], inputs), run(resized, inputs), atol=1e-4)


class Samplers(nn.Module):
    def __init__(self):
        super().__init__()
        self.deform = torchvision.ops.DeformConv2d(2, 2, 1)

    def forward(self, x, offset):
        grid = offset.permute(0, 2, 3, 1)
        return self.deform(x, offset), F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "reflection")


@pytest.mark.parametrize("target", TARGETS)
def test_a_position_that_is_not_finite_spoils_only_its_own_pixel(target, tmp_path):
    module, offset = Samplers(), torch.randn(2, 2, 5, 7)
    method = load(export(module, (PICTURE, offset), tmp_path / "bundle", target, "fp32"))
    expected = run(module, (PICTURE, offset))
    offset[:, :, 0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    for actual, clean in zip(method(PICTURE.numpy(), offset.numpy()), expected, strict=True):
        np.testing.assert_allclose(actual[:, :, 1:], clean[:, :, 1:], atol=1e-5)
