"""Passes over a tensor that the export to XNNPACK saves, on ExecuTorch's own runtime."""

import pytest
import torch
from executorch.backends.xnnpack import xnnpack_preprocess
from export_helpers import in_float64, lowered, relative_error
from target_helpers import Function, noise
from torch import nn

from burstport.export import export
from burstport.runtime import load

SCALE = noise(16, 1, 1)


class NormedBlock(nn.Module):
    """A norm over the channels as research code writes it, and a layer scale."""

    def __init__(self, channels, **first):
        super().__init__()
        self.gain, self.shift, self.scale = (nn.Parameter(torch.randn(channels, 1, 1)) for _ in range(3))
        self.first, self.second = nn.Conv2d(channels, channels, **first), nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        mean = x.mean(1, keepdim=True)
        normed = (x - mean) / ((x - mean).square().mean(1, keepdim=True) + 1e-6).sqrt()
        return x + self.second(self.first(self.gain * normed + self.shift).sigmoid() - 0.5) * self.scale


@pytest.fixture
def operators(monkeypatch):
    """The kinds of XNNPACK's operators that are written."""
    kinds, serialize = [], xnnpack_preprocess.serialize_xnnpack_binary

    def watched(graph, *rest):
        kinds.extend(type(node.xnode_union).__name__ for node in graph.xnodes)
        return serialize(graph, *rest)

    monkeypatch.setattr(xnnpack_preprocess, "serialize_xnnpack_binary", watched)
    return kinds


def test_a_convolutional_network_is_transposed_only_at_its_ends(tmp_path, operators):
    torch.manual_seed(0)
    blocks = (
        NormedBlock(16, kernel_size=1),
        NormedBlock(16, kernel_size=3, padding=1),
        NormedBlock(16, kernel_size=1, groups=2),
    )
    network, x = nn.Sequential(nn.Conv2d(3, 16, 1), *blocks), noise(2, 3, 7, 16)
    bundle = export(network, (x,), tmp_path / "bundle")
    assert relative_error(load(bundle)(x.numpy()), in_float64(network, (x,))) < 1e-5
    assert operators.count("XNNStaticTranspose") == 2
    used = bundle.entry("forward").lowerings
    assert (used["common-subexpression"], used["fold-layer-scale"], used["fold-norm-affine"]) == (3, 3, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, layer: layer(x * SCALE + 1000 * SCALE),
        lambda x, layer: layer(x) * SCALE.flatten(),
        lambda x, layer: layer(x) * torch.full((16, 1, 1), torch.inf),
        lambda x, layer: (y := layer(x)) * SCALE + y,
    ],
    ids=["no norm", "along a row", "infinite", "read twice"],
)
def test_a_scale_that_weights_cannot_hold_stays(function):
    _, used = lowered(Function(function, nn.Conv2d(16, 16, 1)), (noise(1, 16, 16, 16),))
    assert not used & {"fold-layer-scale", "fold-norm-affine"}
