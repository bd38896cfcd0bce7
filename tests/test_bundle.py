"""Bundles on the real runtimes: exporting, loading, and what verify catches."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from export_helpers import Function, in_float64, relative_error
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from burstport.allowed_operators import CONSTANTS, OPERATORS, find_constant, find_operator
from burstport.bundle import Bundle, write_manifest
from burstport.errors import BurstportError
from burstport.export import export
from burstport.models import MODELS, PRESETS, load_model
from burstport.ops import selective_scan
from burstport.runtime import bench, load, verify
from burstport.runtime.parity.reference import load_reference

TARGETS = ["executorch", "onnx"]
PICTURE = torch.rand(1, 3, 24, 32, generator=torch.Generator().manual_seed(0))


def sharpener(after=lambda x: x):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1), nn.Sigmoid(), Function(after))


@pytest.fixture(scope="module", params=TARGETS)
def exported(request, tmp_path_factory):
    return export(sharpener(), (PICTURE,), tmp_path_factory.mktemp("bundles") / "Été 1", request.param)


@pytest.fixture
def bundle(exported, tmp_path):
    return Bundle.open(shutil.copytree(exported.folder, tmp_path / "copy"))


class BothOperators(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow = torchvision.ops.DeformConv2d(8, 32, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2))
        self.wide = torchvision.ops.DeformConv2d(32, 4, 1, groups=2, bias=False)

    def forward(self, x, offset, mask, delta, B):
        y = self.wide(self.narrow(x, offset, mask), offset[:, :2])
        u = y.flatten(2)[..., :53]
        rates = -torch.arange(1, 13, dtype=x.dtype).view(4, 3)
        return y, *selective_scan(u, delta, rates, B, B.flip(2), z=u, delta_softplus=True, return_last_state=True)


@pytest.mark.parametrize("target", TARGETS)
def test_both_operators_are_exact_on_the_runtime(target, tmp_path):
    torch.manual_seed(0)
    module, offset = BothOperators(), 4 * torch.randn(2, 24, 5, 13)
    offset[0, :, 0] = 1e4
    delta = torch.empty(2, 4, 53).uniform_(-9.2, 20)
    delta[1] = -9.2  # steps of 1e-4
    inputs = (torch.randn(2, 8, 9, 11), offset, torch.rand(2, 12, 5, 13), delta, torch.randn(2, 2, 3, 53))
    actual, expected = load(export(module, inputs, tmp_path / "b", target))(*inputs), in_float64(module, inputs)
    for example in (0, 1):
        assert relative_error([x[example] for x in actual], [x[example] for x in expected]) < 1e-4


def test_verify_passes_on_other_and_dark_inputs(bundle):
    result = verify(bundle)
    assert result.passed and result.evidence == "host" and result.worst["psnr"] > 110
    assert {check.case for check in result.checks} == {"traced", "other", "dark", "gradient"}


def test_verify_catches_a_corrupted_weight_even_under_a_valid_hash(bundle):
    weight, artifact = sharpener()[2].weight.flatten()[:1].detach().numpy(), bundle.artifacts["forward"]
    assert artifact.read_bytes().count(weight.tobytes()) == 1
    artifact.write_bytes(artifact.read_bytes().replace(weight.tobytes(), (weight + 0.05).tobytes()))
    with pytest.raises(BurstportError, match="has changed"):
        load(bundle)
    write_manifest(bundle.folder, bundle.manifest)
    result = verify(bundle.folder)
    assert not result.passed and result.worst["psnr"] < 80


@pytest.mark.parametrize("fault", [lambda x: x.flip(1), lambda x: (x + x.roll(1, 3)) / 2], ids=["swap", "half-pixel"])
def test_verify_catches_a_wrong_picture(bundle, tmp_path, fault):
    wrong = export(sharpener(fault), (PICTURE,), tmp_path / "wrong", bundle.manifest.target)
    shutil.copy(wrong.artifacts["forward"], bundle.artifacts["forward"])
    write_manifest(bundle.folder, bundle.manifest)
    result = verify(bundle.folder)
    assert not result.passed and result.worst["psnr"] < 70


def test_new_inputs_are_judged_by_the_reference(bundle, tmp_path):
    np.savez(tmp_path / "mine.npz", input_0=PICTURE.flip(2).numpy())
    assert verify(bundle, [tmp_path / "mine.npz"]).passed


@pytest.mark.parametrize("exported", ["onnx"], indirect=True)
@pytest.mark.parametrize("operator", ["aten.from_file.out", "aten.from_file.default", "aten.save", "aten.add.t", "x"])
def test_the_reference_runs_only_listed_operators(bundle, operator):
    path = bundle.path(bundle.entry("forward").reference)
    with safe_open(path, "pt") as file:
        graph = file.metadata()["graph"]
    save_file(load_file(path), path, {"graph": graph.replace("aten.relu.default", operator)})
    with pytest.raises(BurstportError, match="not a tensor operator"):
        load_reference(path)


def test_the_listed_names_exist_and_nothing_else_of_torch_is_a_constant():
    find_operator("aten.view_copy.out", Path("file"))
    for namespace, names in OPERATORS.items():
        assert [name for name in names if not hasattr(getattr(torch.ops, namespace), name)] == []
    assert all(
        isinstance(find_constant(x, Path()), torch.dtype | torch.layout | torch.memory_format) for x in CONSTANTS
    )
    with pytest.raises(BurstportError, match="not a constant"):
        find_constant("load", Path("file"))


def test_memory_order_and_thread_count_do_not_change_the_result(bundle):
    one, two = load(bundle, threads=1), load(bundle, threads=2)
    expected = one(PICTURE.numpy())
    channels_last = PICTURE.contiguous(memory_format=torch.channels_last).double().numpy()
    for loaded in (two, one):
        assert relative_error(loaded(channels_last), expected) < 1e-6
    assert expected[0].flags.c_contiguous


def test_wrong_arrays_are_named(bundle):
    with pytest.raises(BurstportError, match=r"exported as \(1, 3, 24, 32\), not \(3, 24, 32\)"):
        load(bundle)(PICTURE[0].numpy())
    with pytest.raises(BurstportError, match="is float32, not uint8"):
        load(bundle)(PICTURE.byte().numpy())


def test_bench_says_where_the_time_goes(bundle):
    latency = bench(bundle, threads=1, iterations=5).entry_points["forward"]
    assert len(latency.runs_ms) == 5 and 0 < latency.median_ms <= latency.p90_ms
    assert any("Conv" in operator for operator in latency.operators_ms)


def test_a_damaged_newer_or_escaping_manifest_is_refused(bundle):
    path = bundle.folder / "manifest.json"
    fields = json.loads(path.read_text())
    escaping = {"forward": fields["entry_points"]["forward"] | {"artifact": "../x"}}
    for change, cause in [
        ({"format_version": 99}, "newer"),
        ({"files": 1}, "damaged"),
        ({"entry_points": escaping}, "outside"),
    ]:
        path.write_text(json.dumps(fields | change))
        with pytest.raises(BurstportError, match=cause):
            load(bundle.folder)(PICTURE.numpy())


def test_a_failed_export_loses_nothing(bundle):
    with pytest.raises(BurstportError, match="--overwrite"):
        export(sharpener(), (PICTURE,), bundle.folder)
    with pytest.raises(BurstportError, match="random numbers"):
        export(sharpener(torch.randn_like), (PICTURE,), bundle.folder, overwrite=True)
    assert not bundle.changed_files() and [path.name for path in bundle.folder.parent.iterdir()] == ["copy"]
    (bundle.folder / "notes.txt").touch()
    with pytest.raises(BurstportError, match=r"would delete .*notes"):
        export(sharpener(), (PICTURE,), bundle.folder, overwrite=True)


def test_a_module_in_training_is_exported_for_inference_and_left_as_it_was(tmp_path):
    module = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout())
    [actual] = load(export(module, PICTURE, tmp_path / "b"))(PICTURE)
    assert module[1].training and not module[0].num_batches_tracked
    np.testing.assert_allclose(actual, PICTURE, rtol=1e-4)


@pytest.mark.parametrize("exported", ["onnx"], indirect=True)
def test_an_onnx_bundle_needs_no_pytorch(bundle):
    code = "import sys; sys.modules['torch'] = None; import burstport.runtime as r; print(r.verify(sys.argv[1]).passed)"
    assert subprocess.check_output([sys.executable, "-c", code, bundle.folder], text=True) == "True\n"


def check_network(name, target, folder):
    network = load_model(name)
    bundle = export(network, None, folder, target)
    assert verify(bundle).problems == []
    assert Bundle.open(folder).manifest.description == network.description
    return bundle.entry("forward")


@pytest.mark.parametrize("model", MODELS)
def test_a_tiny_network_is_one_delegate_call(model, tmp_path):
    entry = check_network(f"{model}:tiny", "executorch", tmp_path / "b")
    assert (entry.delegate_calls, entry.outside_delegate) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [f"{model}:{preset}" for model in MODELS for preset in PRESETS])
def test_every_preset_exports_and_verifies(name, target, tmp_path):
    check_network(name, target, tmp_path / "b")
