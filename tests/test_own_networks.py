"""Users' networks, unchanged: what exports, and how the rest is reported."""

import copy
import sys
import threading
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from export_helpers import Function, lowered
from research_networks import NETWORKS, FourWays
from torch import nn
from torch.fx.immutable_collections import immutable_dict

from burstport.errors import BurstportError
from burstport.export import export
from burstport.export.converter_errors import explained
from burstport.export.eager import run
from burstport.export.graph import calls
from burstport.export.targets import xnnpack
from burstport.runtime import load, verify

PICTURE = torch.rand(1, 3, 8, 8)
LOOKUPS = {"aten.embedding", "aten.clamp", "dim_order_ops._to_dim_order_copy"}
TARGETS = ["executorch", *(pytest.param(target, marks=pytest.mark.slow) for target in ("onnx", "coreml"))]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", NETWORKS)
def test_research_code_exports_and_verifies(kind, target, tmp_path):
    torch.manual_seed(0)
    network = kind()
    bundle = export(network, network.example_inputs(), tmp_path / "b", target)
    assert verify(bundle).problems == []
    if target == "executorch":
        assert {stray.operator for stray in bundle.entry("forward").outside_delegate} <= LOOKUPS


def test_an_installed_cuda_package_is_swapped_only_for_the_export(monkeypatch, tmp_path):
    def stand_in_for_the_cuda_kernel(*args, **kwargs):
        raise RuntimeError("Expected u.is_cuda() to be true, but got false.")

    name = "mamba_ssm.ops.selective_scan_interface"
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    network = FourWays()
    network.selective_scan = sys.modules[name].selective_scan_fn = stand_in_for_the_cuda_kernel
    assert "scan-chunks" in export(network, torch.rand(1, 3, 2, 2), tmp_path / "b").entry("forward").lowerings
    assert network.selective_scan is stand_in_for_the_cuda_kernel


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.mean() > 0 else -x, "branches on the values"),
        (lambda x: x[x > 0.5], "makes a size"),
        (lambda x: x + torch.rand_like(x), "random numbers"),
        (lambda x: torch.from_numpy(np.cos(x.numpy())), "a NumPy array"),
        (lambda x: x[:, 1:].as_strided((4,), (1,), 0), "as_strided"),
        (lambda x: torch.lgamma(x), "cannot take lgamma"),
    ],
)
def test_what_cannot_be_exported_is_reported_with_its_module_and_line(function, cause, tmp_path):
    module = nn.Sequential()
    module.add_module("odd_layer", Function(function))
    with pytest.raises(BurstportError, match=cause) as caught:
        export(module, (PICTURE,), tmp_path / "b")
    assert "odd_layer (" in str(caught.value) and ".py:" in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_converter_that_swaps_operands_never_writes_a_bundle(tmp_path, monkeypatch, precision):
    from burstport.export.targets import xnnpack_converter

    def swapping(program, delegate=xnnpack_converter.delegate):
        for node in calls(program, torch.ops.aten.sub.Tensor):
            node.args = node.args[::-1]
        return delegate(program)

    monkeypatch.setattr(xnnpack_converter, "delegate", swapping)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), Function(lambda x: 1 - x))
    with pytest.raises(BurstportError, match="executorch does not compute output_0 as PyTorch does"):
        export(network, (PICTURE,), tmp_path / "b", precision=precision)
    assert not list(tmp_path.iterdir())


def test_hidden_state_never_becomes_a_bundle(tmp_path):
    calls = []
    with pytest.raises(BurstportError, match="does not compute output_0 as PyTorch does"):
        export(Function(lambda x: x * (calls.append(1) or len(calls))), (PICTURE,), tmp_path / "b")


def test_a_kernel_that_is_merged_on_every_call(tmp_path):
    class Merged(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts, self.merged = nn.Parameter(torch.randn(2, 3, 3, 1, 1)), nn.Conv2d(3, 3, 1)

        def forward(self, x):
            self.merged.weight.data = self.parts.data.sum(0)
            return self.merged(x)

    assert verify(export(Merged(), (PICTURE,), tmp_path / "b")).passed


def test_as_strided_reads_memory_in_its_true_order():
    def windows(x):
        return (x * 2).permute(0, 2, 3, 1).as_strided((3, 5, 2), (64, 9, 1), 2) + F.relu(x.mT).as_strided((2,), (3,))

    np.testing.assert_array_equal(run(lowered(windows, (PICTURE,))[0], (PICTURE,))[0], windows(PICTURE))


@pytest.mark.parametrize("form", xnnpack.FORMS["deform"])
def test_every_form_computes_the_same(form):
    torch.manual_seed(0)
    network = NETWORKS[0]()
    inputs = network.example_inputs()
    program, _ = lowered(network, inputs, xnnpack.FORMS["deform"][form])
    np.testing.assert_allclose(run(program, inputs)[0], run(network, inputs)[0], atol=1e-5)


class MergesInEval(nn.Module):
    """As re-parameterized blocks do, and in each of the ways that `train()` would not undo."""

    def __init__(self):
        super().__init__()
        self.wide, self.point = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 3, 1)
        self.lock, self.history = threading.Lock(), []  # a lock cannot be deep-copied
        self.settings = immutable_dict(scale=2)

    def train(self, mode=True):
        if not mode and hasattr(self, "point"):
            self.wide.weight.data += F.pad(self.point.weight.data, [1] * 4)
            self.wide.bias.data = self.wide.bias.data + self.point.bias.data
            self.wide.requires_grad_(False)
            self.history.append("merged")
            del self.point
        return super().train(mode)

    def forward(self, x):
        return self.wide(x) + self.point(x) if self.training else self.wide(x)


def test_the_modules_own_eval_is_called_and_then_undone(tmp_path):
    module = nn.Sequential(MergesInEval(), nn.Identity().eval())
    before, expected = copy.deepcopy(module.state_dict()), run(module, (PICTURE,))[0]
    [actual] = load(export(module, PICTURE, tmp_path / "b", "onnx"))(PICTURE)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module[0].training and not module[1].training and module[0].history == []
    assert all(weight.requires_grad for weight in module.parameters())


def test_a_pt2_file_with_dynamic_shapes_needs_a_size(command):
    sides = {2: torch.export.Dim("height", max=64), 3: torch.export.Dim("width", max=64)}
    torch.export.save(torch.export.export(nn.Conv2d(3, 3, 1), (PICTURE,), dynamic_shapes=[sides]), "net.pt2")
    export_it = ("export", "net.pt2", "--target", "onnx", "-o", "b")
    for shape, cause in [
        (None, "has dynamic shapes, and a bundle has one fixed size. Choose it, as in: --input-shape 1x3x8x8"),
        ("3x8x8", "right rank"),
        ("1x5x8x8", "does not take those shapes"),
        ("1x3x20000x20000", "may hold"),
        ("1,3", "joined by x"),
    ]:
        code, _, error = command(*export_it, *(["--input-shape", shape] if shape else []))
        assert code == 2 and cause in error
    assert command(*export_it, "--input-shape", "1x3x20x12")[0] == 0
    assert load("b")(torch.rand(1, 3, 20, 12))[0].shape == (1, 3, 20, 12)


class Keyed(nn.Module):
    def forward(self, x, *, gain, power):
        return gain * x**power


@pytest.mark.parametrize("shapes", [(), ("--input-shape", "1x3x5x8", "--input-shape", "3x1x1")])
def test_a_pt2_file_with_keywords_and_constants(shapes, command):
    gain, free = torch.rand(3, 1, 1), {"x": {2: torch.export.Dim("height", max=64)}, "gain": None, "power": None}
    program = torch.export.export(
        Keyed(), (PICTURE,), {"gain": gain, "power": 2}, dynamic_shapes=(shapes and free) or None
    )
    torch.export.save(program, "net.pt2")
    assert command("export", "net.pt2", "--target", "onnx", "-o", "b", *shapes)[0] == 0
    assert [spec.name for spec in load("b").bundle.entry("forward").inputs] == ["input_0", "gain"]
    x = torch.rand(1, 3, 5 if shapes else 8, 8)
    np.testing.assert_allclose(load("b")(x, gain)[0], gain * x**2, rtol=1e-5)


def test_channel_attention_with_as_many_channels_as_rows(tmp_path):
    def attend(x):
        tokens = x.relu().reshape(2, 1, 4, 16)
        return ((tokens @ tokens.mT).softmax(-1) @ tokens).reshape(x.shape).relu()

    assert verify(export(Function(attend), torch.randn(2, 4, 4, 4), tmp_path / "b", "onnx")).passed


class Mirrored(nn.Module):
    """In the style of BasicVSR++: once it has seen a mirrored clip, it takes a short cut for good."""

    is_mirrored = False

    def forward(self, clip):
        first, second = clip.chunk(2, 1)
        if torch.norm(first - second.flip(1)) == 0:
            self.is_mirrored = True
        return first[:, 0] if self.is_mirrored else clip.mean(1)


def test_measuring_a_network_leaves_no_mark_on_what_is_traced(tmp_path):
    clip = torch.rand(1, 4, 3, 8, 8)
    export(Mirrored(), clip, tmp_path / "b", "onnx", branches="traced")
    np.testing.assert_allclose(load(tmp_path / "b")(clip)[0], clip.mean(1), atol=1e-6)


def test_a_huge_tile_is_refused_before_any_work(command):
    code, _, error = command("export", "mca-ssm", "--tile", "20000", "-o", "b")
    assert code == 2 and "to 512; not 20000" in error


@pytest.mark.parametrize(
    ("error", "cause"), [(KeyError("val"), "KeyError: 'val'"), (AssertionError(), "AssertionError")]
)
def test_an_error_with_no_words_of_its_own_still_has_a_cause(error, cause):
    program, _ = lowered(torch.relu, (PICTURE,))
    with pytest.raises(BurstportError, match=f"onnx: {cause}. Export"), explained(program, "onnx"):
        raise error
