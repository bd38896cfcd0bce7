"""Winograd convolution, on ExecuTorch's own runtime."""

import random

import pytest
import torch
from export_helpers import in_float64, lowered, relative_error
from torch import nn

from burstport.export import export
from burstport.export.lowerings.winograd import transform_weights
from burstport.export.targets import xnnpack_winograd
from burstport.models.blocks.restoration import DenseBlock
from burstport.runtime import load
from burstport.runtime.parity.layers import first_diverging_layer


class SideBySide(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


def random_layer(draw):
    groups = draw.choice([1, 1, 2])
    inputs, outputs, padding = groups * draw.randint(2, 5), groups * draw.randint(1, 5), draw.choices([0, 1, 1], k=2)
    side = draw.choice([2, 3])
    layer = nn.Conv2d(inputs, outputs, side, padding=padding, groups=groups, bias=draw.random() < 0.7)
    sides = [draw.choice([max(1, side - 2 * pad), draw.randint(3, 12), draw.randint(13, 40)]) for pad in padding]
    after = draw.choice([nn.Identity(), nn.ReLU(), nn.Hardtanh(-0.3, 0.2), nn.LeakyReLU()])
    return nn.Sequential(layer, after), torch.randn(draw.randint(1, 2), inputs, *sides)


@pytest.mark.parametrize("form", ["winograd-1d", "winograd-2d"])
@pytest.mark.parametrize("strip_values", [500, 2**20])
def test_any_size_is_exact(tmp_path, monkeypatch, form, strip_values):
    monkeypatch.setattr(xnnpack_winograd, "STRIP_VALUES", strip_values)
    monkeypatch.setattr(xnnpack_winograd, "MIN_TILES_PER_CHANNEL", 1)
    torch.manual_seed(0)
    draw = random.Random(f"{form} {strip_values}")
    layers, inputs = zip(*(random_layer(draw) for _ in range(20)), strict=True)
    bundle = export(SideBySide(layers), inputs, tmp_path / "bundle", conv=form)
    assert (bundle.entry("forward").lowerings[form], bundle.entry("forward").outside_delegate) == (20, [])
    assert relative_error(load(bundle)(*(x.numpy() for x in inputs)), in_float64(SideBySide(layers), inputs)) < 1e-5


@pytest.mark.parametrize("form", ["winograd-1d", "winograd-2d"])
def test_a_dense_block_transforms_each_feature_once(tmp_path, monkeypatch, form):
    monkeypatch.setattr(xnnpack_winograd, "STRIP_VALUES", 2000)
    monkeypatch.setattr(xnnpack_winograd, "MIN_TILES_PER_CHANNEL", 1)
    block, x = DenseBlock(8, [4] * 6, fuse_kernel=3, slope=0.2, scale=1), torch.randn(1, 8, 23, 18)
    convolve, parts_by_layer = xnnpack_winograd.convolve, []

    def watched(builder, parts, *rest):
        parts_by_layer.append(len(parts))
        return convolve(builder, parts, *rest)

    monkeypatch.setattr(xnnpack_winograd, "convolve", watched)
    bundle = export(block, (x,), tmp_path / "bundle", conv=form)
    assert relative_error(load(bundle)(x.numpy()), in_float64(block, (x,))) < 1e-5
    assert parts_by_layer == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("layer", "side", "expected"),
    [
        (nn.Conv2d(128, 128, 3, padding=1), 64, {"winograd-2d"}),
        (nn.Conv2d(32, 32, 3, padding=1), 96, {"winograd-1d"}),
        (nn.Conv2d(48, 96, 2, padding=1), 96, {"winograd-2d"}),
        (nn.Conv2d(32, 32, 2), 96, set()),
        (nn.Conv2d(3, 64, 3, padding=1), 96, set()),
        (nn.Conv2d(512, 512, 3, padding=1), 3, set()),
        (nn.Conv2d(128, 128, 3, padding=1, stride=2), 64, set()),
        (nn.Conv2d(128, 128, 3, padding=2, dilation=2), 64, set()),
        (nn.Conv2d(128, 128, 3, padding=1, groups=128), 64, set()),
    ],
    ids=["wide", "narrow", "2×2", "narrow 2×2", "few inputs", "few pixels", "strided", "dilated", "depthwise"],
)
def test_the_form_is_chosen_by_layer(layer, side, expected):
    _, used = lowered(layer, (torch.zeros(1, layer.in_channels, side, side),))
    assert {name for name in used if "winograd" in name} == expected


@pytest.mark.parametrize("precision", ["fp16", "int8-weights"])
def test_reduced_precision_stays_direct(tmp_path, precision):
    layers = nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1) for _ in range(3)))
    entry = export(layers, (torch.randn(1, 8, 16, 16),), tmp_path / "b", precision=precision, conv="winograd-2d").entry(
        "forward"
    )
    in_fp32 = [layer for layer in entry.quantization.layers if layer.precision == "fp32"]
    assert entry.lowerings.get("winograd-2d", 0) == len(in_fp32) < 3


@pytest.mark.parametrize("form", ["winograd-1d", "winograd-2d"])
def test_a_damaged_kernel_is_traced_to_its_layer(tmp_path, form):
    layers = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1))
    bundle = export(layers, (torch.randn(1, 8, 16, 16),), tmp_path / "bundle", conv=form)
    assert first_diverging_layer(bundle, "forward", None) is None
    artifact = bundle.artifacts["forward"]
    last = transform_weights(layers[1].weight.detach().numpy(), int(form[-2])).tobytes()[-32:]
    artifact.write_bytes(artifact.read_bytes().replace(last, bytes(32)))
    assert first_diverging_layer(bundle, "forward", None) == "1"
