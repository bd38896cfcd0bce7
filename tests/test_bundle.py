"""Bundles on the real runtimes: exporting, loading, and what verify catches."""

import functools
import itertools
import json
import os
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
from burstport.runtime import bench, load, verify, write_report
from burstport.runtime.parity.reference import load_reference

TARGETS = ["executorch", "onnx"]
only_onnx = pytest.mark.parametrize("exported", ["onnx"], indirect=True)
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


@only_onnx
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


@only_onnx
@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("format_version", 99, "newer"),
        ("format_version", "2", "no format_version"),
        ("files", 1, "Expected `object`, got `int` - at `..files`"),
        ("files", {}, "no hash of forward.onnx"),
        ("precision", "int4", "no precision 'int4'"),
        ("target", "tflite", "cannot run a bundle for tflite"),
        ("entry_points", {}, "no entry point called forward"),
        ("entry_points/forward/artifact", "../x", "outside"),
        ("entry_points/forward/golden", {}, "no golden cases"),
        ("entry_points/forward/inputs/0/dtype", "object", "cannot be object"),
        ("entry_points/forward/inputs/0/shape", [1, 3, 48, 64], r"exported as float32 \(1, 3, 24, 32\)"),
        ("entry_points/forward/outputs/0/picture/range", [1, 1], "damaged .*range"),
        ("entry_points/forward/fingerprints/0/start", "xyz", "hexadecimal"),
    ],
)
def test_a_manifest_edited_by_hand_is_refused_with_the_cause(bundle, place, value, cause):
    edit_manifest(bundle, place.split("/"), value)
    with pytest.raises(BurstportError, match=cause):
        verify(bundle.folder)


def edit_manifest(bundle, keys, value):
    fields = holder = json.loads((bundle.folder / "manifest.json").read_text())
    *parents, last = (int(key) if str(key).isdigit() else key for key in keys)
    for key in parents:
        holder = holder[key]
    holder[last] = value
    (bundle.folder / "manifest.json").write_text(json.dumps(fields))


@only_onnx
def test_no_edit_of_one_field_gives_a_traceback(bundle):
    def places(item, keys=()):
        children = item.items() if isinstance(item, dict) else enumerate(item[:1]) if isinstance(item, list) else ()
        return [keys, *(place for key, child in children for place in places(child, (*keys, key)))]

    text, refused = (bundle.folder / "manifest.json").read_text(), 0
    for keys, value in itertools.product(places(json.loads(text))[1:], (None, "", -1, [])):
        (bundle.folder / "manifest.json").write_text(text)
        edit_manifest(bundle, keys, value)
        try:
            refused += not verify(bundle.folder, save=False).passed
        except BurstportError as error:
            refused += 1
            assert "()" not in str(error).replace(" (), ", "").replace("float32 ()", "")
    assert refused > 150


@only_onnx
def test_a_bundle_whose_files_are_links_into_a_cache_opens(bundle, tmp_path):
    (tmp_path / "blobs").mkdir()
    for at, path in enumerate([path for path in bundle.folder.rglob("*") if path.is_file()]):
        path.symlink_to(os.path.relpath(path.rename(tmp_path / "blobs" / str(at)), path.parent))
    np.savez(tmp_path / "mine.npz", input_0=PICTURE.flip(2).numpy())
    assert verify(bundle.folder).passed and verify(bundle.folder, [tmp_path / "mine.npz"]).passed
    assert load(bundle.folder)(PICTURE)[0].shape == PICTURE.shape

    (bundle.folder / "forward.onnx").resolve().write_text("a private file")
    with pytest.raises(BurstportError, match="leads outside the bundle"):
        verify(bundle.folder)


@only_onnx
def test_results_and_the_report_hold_no_folder_of_the_users(bundle, tmp_path):
    inputs = [tmp_path / folder / "mine.npz" for folder in ("Jo Smith", "Jo Smith/other")]
    for path in inputs:
        path.parent.mkdir()
        np.savez(path, input_0=PICTURE.flip(2).numpy())
    assert [check.case for check in verify(bundle, inputs).checks] == ["mine.npz (1)", "mine.npz (2)"]
    bundle.artifacts["forward"].write_text("cut short")
    assert "copy/forward.onnx" in verify(bundle, inputs).problems[1]
    for path in (write_report([bundle], tmp_path / "report.html"), *bundle.folder.glob("results/*")):
        assert tmp_path.name not in path.read_text() and "Smith" not in path.read_text()


def export_again(folder, while_running=lambda: None, **options):
    """Export another network there. `while_running` happens once, in the middle of the export."""
    once = functools.cache(while_running)
    return export(Function(lambda x: (once(), x * 0.5)[1]), (PICTURE,), folder, "onnx", **options)


@pytest.mark.parametrize("damage", [None, "{", '{"format_version": 1}'])
def test_overwrite_replaces_only_what_export_wrote(bundle, tmp_path, damage):
    result, folder = verify(bundle), bundle.folder
    (folder / ".git").mkdir()
    kept = [folder / name for name in (".git/HEAD", "golden/.note")]
    for path in kept:
        path.write_text("mine")
    (folder / "photos").symlink_to(tmp_path)
    folder.chmod(0o2750)
    if damage:
        (folder / "manifest.json").write_text(damage)
    new = export_again(folder, (folder / "saved meanwhile.txt").touch, overwrite=True)
    assert verify(new, save=False).passed and not (folder / "forward.pte").exists()
    assert all(path.exists() for path in (*kept, folder / result.saved_as, folder / "saved meanwhile.txt"))
    assert (folder / "photos").is_symlink() and folder.stat().st_mode & 0o7777 == 0o2750


def test_another_programs_manifest_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(BurstportError, match="is not a bundle"):
        export_again(tmp_path, overwrite=True)


def test_the_working_folder_takes_one_export_at_a_time(tmp_path, monkeypatch):
    def second_export():
        with pytest.raises(BurstportError, match="is writing"):
            export_again(tmp_path)

    monkeypatch.chdir(tmp_path)
    for name in ("lost+found", ".partial-0123abcd"):
        Path(name).mkdir()
    assert verify(export_again(".", second_export), save=False).passed
    written = ["forward.onnx", "golden", "host_steps", "lost+found", "manifest.json", "reference"]
    assert sorted(os.listdir()) == written  # noqa: PTH208


def test_a_failed_export_loses_nothing(bundle):
    with pytest.raises(BurstportError, match="--overwrite"):
        export(sharpener(), (PICTURE,), bundle.folder)
    with pytest.raises(BurstportError, match="random numbers"):
        export(sharpener(torch.randn_like), (PICTURE,), bundle.folder, overwrite=True)
    assert not bundle.changed_files() and [path.name for path in bundle.folder.parent.iterdir()] == ["copy"]
    (bundle.folder / "notes.txt").touch()
    with pytest.raises(BurstportError, match="txt is no part of the bundle"):
        export(sharpener(), (PICTURE,), bundle.folder, overwrite=True)


def test_a_module_in_training_is_exported_for_inference_and_left_as_it_was(tmp_path):
    module = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout())
    [actual] = load(export(module, PICTURE, tmp_path / "b"))(PICTURE)
    assert module[1].training and not module[0].num_batches_tracked
    np.testing.assert_allclose(actual, PICTURE, rtol=1e-4)


@only_onnx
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
