"""The substitutes for CUDA-only packages, each against its definition, and in networks of the published styles."""

import importlib.machinery
import itertools
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from export_helpers import Function, assert_exact, relative_error
from research_networks import UNTIDY_NETWORKS
from torch import nn
from torch.testing import assert_close

from burstport.export import export
from burstport.export.capture import capture
from burstport.export.cuda_packages import substituted
from burstport.export.eager import run
from burstport.runtime import load

imported = importlib.import_module


def stepwise_mamba(weights, tokens):
    """One token at a time, as in the paper."""
    inner, gates = F.linear(tokens, weights["in_proj.weight"]).chunk(2, -1)
    rates, taps = -weights["A_log"].exp(), weights["conv1d.weight"][:, 0].T
    state, results = torch.zeros_like(rates), []
    for at, gate in enumerate(gates):
        recent = inner[max(0, at + 1 - len(taps)) : at + 1]
        x = F.silu((recent * taps[-len(recent) :]).sum(0) + weights["conv1d.bias"])
        step, entry, readout = (weights["x_proj.weight"] @ x).split([1, 3, 3])
        delta = F.softplus(weights["dt_proj.weight"] @ step + weights["dt_proj.bias"])[:, None]
        state = (delta * rates).exp() * state + delta * x[:, None] * entry
        results.append(weights["out_proj.weight"] @ ((state @ readout + weights["D"] * x) * F.silu(gate)))
    return torch.stack(results)


def test_mamba_has_the_published_weights_and_values():
    torch.manual_seed(0)
    assert imported("mamba_ssm").Mamba is imported("mamba_ssm.modules.mamba_simple").Mamba
    layer, tokens = imported("mamba_ssm").Mamba(4, d_state=3), torch.randn(1, 7, 4)
    assert {name: tuple(x.shape) for name, x in layer.state_dict().items()} == {
        "A_log": (8, 3),
        "D": (8,),
        "in_proj.weight": (16, 4),
        "conv1d.weight": (8, 1, 4),
        "conv1d.bias": (8,),
        "x_proj.weight": (7, 8),
        "dt_proj.weight": (8, 1),
        "dt_proj.bias": (8,),
        "out_proj.weight": (4, 8),
    }
    nn.init.normal_(layer.dt_proj.bias)  # or the steps would be too small for the state to show
    assert_close(layer(tokens)[0], stepwise_mamba(layer.state_dict(), tokens[0]), atol=1e-6, rtol=1e-5)
    assert_exact(layer, (tokens,), "scan-chunks")


def test_a_causal_convolution_goes_on_from_its_final_states():
    convolve, x, weight = imported("causal_conv1d").causal_conv1d_fn, torch.randn(1, 2, 9), torch.randn(2, 3)
    first, states = convolve(x[..., :4], weight, return_final_states=True)
    whole = F.conv1d(x, weight[:, None], padding=2, groups=2)[..., :9]
    assert_close(torch.cat([first, convolve(x[..., 4:], weight, initial_states=states)], 2), whole)


class KernelScan(torch.autograd.Function):
    """In the style of VMamba, which calls the kernel itself."""

    @staticmethod
    def forward(ctx, u, rates, selected):
        y, states, *_ = imported("selective_scan_cuda_oflex").fwd(
            u, u, rates, selected, selected, None, None, True, 1, True
        )
        ctx.save_for_backward(u, states)
        return y


def test_the_scan_kernels():
    u, z, rates, selected = torch.randn(1, 2, 5), torch.randn(1, 2, 5), -torch.rand(2, 3), torch.randn(1, 1, 3, 5)
    scan = imported("mamba_ssm.ops.selective_scan_interface").selective_scan_fn
    y, states, gated = imported("selective_scan_cuda").fwd(u, u, rates, selected, selected, None, z, None, True)
    assert_close((gated, states[:, :, -1, 1::2]), scan(u, u, rates, selected, selected, None, z, None, True, True))
    inputs = (u, rates, selected)
    np.testing.assert_allclose(run(capture(Function(KernelScan.apply), inputs), inputs)[0], y, atol=1e-6)


def test_every_deformable_convolution_is_torchvisions():
    x, offset, mask = torch.randn(1, 4, 6, 7), torch.randn(1, 24, 6, 4), torch.rand(1, 12, 6, 4)
    weight, bias, geometry = torch.randn(2, 4, 3, 2), torch.randn(2), ((1, 2), (2, 1), (2, 2))
    plain = torchvision.ops.deform_conv2d(x, offset, weight, None, *geometry)
    modulated = torchvision.ops.deform_conv2d(x, offset, weight, bias, *geometry, mask)
    mmcv, basicsr = imported("mmcv.ops"), imported("basicsr.ops.dcn")
    assert_close(mmcv.deform_conv2d(x, offset, weight, *geometry, 1, 2, False, 32), plain)
    assert_close(basicsr.modulated_deform_conv(x, offset, mask, weight, bias, *geometry, 1, 2), modulated)
    assert_close(imported("_ext").dcn_v2_forward(x, weight, bias, offset, mask, 3, 2, 1, 2, 2, 1, 2, 2, 2), modulated)
    layer = basicsr.DeformConvPack(4, 2, 3, padding=1, deformable_groups=2)
    assert list(layer.state_dict()) == ["weight", "conv_offset.weight", "conv_offset.bias"]
    assert_close(layer(x), F.conv2d(x, layer.weight, padding=1))  # its offsets start at zero


@pytest.mark.parametrize(("kernel", "stride", "padding", "gap"), [(1, 1, 0, 1), (3, 2, 1, 2)])
def test_the_cost_volume(kernel, stride, padding, gap):
    first, second = torch.randn(2, 1, 2, 5, 6)
    sampler = imported("spatial_correlation_sampler").SpatialCorrelationSampler
    actual = sampler(kernel, (3, 5), stride, padding, dilation_patch=gap)(first, second)
    expected = torch.zeros(1, 3, 5, (5 + 2 * padding - kernel) // stride + 1, (6 + 2 * padding - kernel) // stride + 1)
    for down, across, row, column, i, j in itertools.product(*map(range, (*expected.shape[1:], kernel, kernel))):
        y, x = row * stride - padding + i, column * stride - padding + j
        v, u = y + (down - 1) * gap, x + (across - 2) * gap
        if min(y, x, v, u) >= 0 and max(y, v) < 5 and max(x, u) < 6:
            expected[0, down, across, row, column] += first[0, :, y, x] @ second[0, :, v, u]
    assert_close(actual, expected)


@pytest.mark.parametrize("statement", ["from mamba_ssm import Mamba2", "import mmcv.cnn", "from mmcv.ops import nms"])
def test_a_name_that_is_not_supplied_has_a_remedy(statement):
    with pytest.raises(ImportError, match=rf"has no \S*{statement.split()[-1]}, only .* Install"):
        exec(statement)


def test_an_installed_kernel_is_swapped_inside_its_own_module(monkeypatch):
    stand_in = types.ModuleType("_ext")
    stand_in.dcn_v2_forward = kernel = lambda *args: pytest.fail("the CUDA kernel ran")
    monkeypatch.setitem(sys.modules, "_ext", stand_in)
    with substituted(nn.Identity()):
        assert stand_in.dcn_v2_forward is not kernel
    assert stand_in.dcn_v2_forward is kernel


@pytest.mark.parametrize(
    "target", ["onnx", *(pytest.param(x, marks=pytest.mark.slow) for x in ("executorch", "coreml"))]
)
@pytest.mark.parametrize("kind", UNTIDY_NETWORKS)
def test_untidy_research_code_exports_unchanged(kind, target, tmp_path):
    torch.manual_seed(0)
    network = kind().eval()
    method, inputs = (
        load(export(network, network.example_inputs(), tmp_path / "b", target, "fp32")),
        network.example_inputs(),
    )
    with substituted(network):
        assert relative_error(method(*(x.numpy() for x in inputs)), run(network, inputs)) < 1e-4


CUPY_FILE = """
import cupy, torch

kernel_Correlation_updateOutput = '''kernel_Correlation_updateOutput: a stand-in, with only what export recognizes it by
    dx = top_channel % 9 - 4; dy = top_channel / 9 - 4; total_sum / (float)sumelems'''

@cupy.util.memoize(for_each_device=True)
def launch():
    raise NotImplementedError

class _FunctionCorrelation(torch.autograd.Function):
    forward = staticmethod(lambda context, first, second: launch())

def correlate(first, second):
    return _FunctionCorrelation.apply(first, second)
"""


def test_the_cupy_cost_volume_is_supplied_only_to_its_own_file(monkeypatch, tmp_path):
    (tmp_path / "cost_volume.py").write_text(CUPY_FILE)
    (tmp_path / "other_kernel.py").write_text(CUPY_FILE.replace("9 - 4", "7 - 3"))
    monkeypatch.syspath_prepend(tmp_path)
    if importlib.machinery.PathFinder.find_spec("cupy"):
        pytest.skip("CuPy is installed")
    with pytest.raises(ImportError, match="cupy"):
        importlib.import_module("other_kernel")
    try:
        correlate = importlib.import_module("cost_volume").correlate
        first, second = torch.randn(2, 1, 3, 6, 7)
        (volume,) = load(export(Function(correlate), (first, second), tmp_path / "b", "onnx").folder)(first, second)
    finally:
        del sys.modules["cupy"], sys.modules["cost_volume"]
    down, across = 2, -1
    expected = (first[0, :, 1, 3] * second[0, :, 1 + down, 3 + across]).mean().item()
    assert volume.shape == (1, 81, 6, 7)
    assert volume[0, 9 * (down + 4) + across + 4, 1, 3] == pytest.approx(expected, abs=1e-6)
