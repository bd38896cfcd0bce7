"""Large golden vectors are packed, verify is no less strict for it, and an app can still read them."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from burstport import vectors
from burstport.bundle import Bundle, write_manifest
from burstport.export import Picture, Signature, export
from burstport.models import load_model
from burstport.runtime import load, verify
from burstport.runtime.parity.gates import GATES, judge
from burstport.vectors import Case, Rounding, read_case, round_input, write_case


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.floats(1e-6, 1e6), st.booleans(), st.integers(0, 99))
def test_inputs_come_back_exact_and_outputs_within_a_step(tmp_path_factory, shape, scale, square_root, seed):
    array = np.float32(scale * np.random.default_rng(seed).normal(size=shape).cumsum(-1))
    path = tmp_path_factory.getbasetemp() / "case.npz"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vectors, "MIN_PACKED_BYTES", 0)
        case = Case("x", [round_input(array), array], [array, array])
        write_case(case, path, [Rounding(4096, square_root=square_root), None])
    found = read_case("x", path, 2, 2)
    assert "input_0.packed" in np.load(path) and all(map(np.array_equal, found.inputs, case.inputs, strict=True))
    assert np.abs(found.outputs[0] - array).max() == found.rounding_errors.get(0, 0) <= np.abs(array).max() / 4090
    np.testing.assert_array_equal(found.outputs[1], array)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.Sigmoid())
    nn.init.normal_(module[0].weight, std=0.7)
    folder, linear = tmp_path_factory.mktemp("large") / "b", Signature(outputs=[Picture(linear=True)])
    return export(module, torch.rand(1, 3, 300, 300), folder, "onnx", signature=linear)


def test_with_pytorch_the_figures_are_exact(large):
    assert large.path(large.entry("forward").golden["other"]).stat().st_size < 0.4 * 2 * 3 * 300 * 300 * 4
    result = verify(large, save=False)
    assert result.passed and result.worst["tone_mapped_psnr"] > 120 and result.notes == []


def test_without_pytorch_it_passes_and_says_that_the_figures_are_a_floor(large):
    code = (
        "import sys; sys.modules['torch'] = None; import burstport.runtime as r; v = r.verify(sys.argv[1], save=False);"
        "print(v.passed, round(v.worst['tone_mapped_psnr']), v.notes)"
    )
    passed, figure, notes = subprocess.check_output([sys.executable, "-c", code, large.folder], text=True).split(" ", 2)
    assert passed == "True" and 88 <= int(figure) < 95 and "true figures are better" in notes


def test_the_rounded_output_fails_all_that_the_exact_one_fails(large):
    case, specs = large.golden("forward", "other"), large.entry("forward").outputs
    [exact] = load(large)(*case.inputs)
    noise, speck = np.random.default_rng(0).normal(size=exact.shape).astype(np.float32), np.zeros_like(exact)
    speck[0, 1, 77, 201] = 1
    for fault, sizes in ((noise, np.geomspace(1e-5, 3e-4, 12)), (speck, np.geomspace(1e-3, 5e-2, 12))):
        verdicts = [
            [bool(judge("", specs, x, [exact + np.float32(size) * fault], GATES["fp32"])[0].problems) for size in sizes]
            for x in (replace(case, outputs=[exact]), case)
        ]
        assert verdicts[0] == verdicts[1] and len(set(verdicts[0])) == 2


def test_the_reference_cannot_overrule_the_stored_output(large, tmp_path):
    other = export(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sigmoid()), torch.rand(1, 3, 300, 300), tmp_path / "o", "onnx")
    bundle = Bundle.open(shutil.copytree(large.folder, tmp_path / "b"))
    for name in ("forward.onnx", "reference/forward.safetensors"):
        shutil.copy(other.folder / name, bundle.folder / name)
    write_manifest(bundle.folder, bundle.manifest)
    assert verify(bundle, save=False).worst["psnr"] < 40


def test_an_app_gets_raw_files_that_the_artifact_reproduces(large, command, tmp_path):
    assert command("vectors", large.folder, "--case", "dark", "-o", "v")[0] == 0
    [case] = json.loads((tmp_path / "v/vectors.json").read_text())["cases"]
    [given], [expected] = (
        [np.fromfile(tmp_path / "v" / x["file"], x["dtype"]).reshape(x["shape"]) for x in case[side]]
        for side in ("inputs", "outputs")
    )
    np.testing.assert_allclose(load(large)(given)[0], expected, atol=1e-6)
    assert verify(large, [tmp_path / "v/forward-dark.npz"], save=False).passed
    assert "not empty" in command("vectors", large.folder, "-o", "v")[2]
    assert "It has: traced" in command("vectors", large.folder, "--case", "x", "-o", "w")[2]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["executorch", "onnx"])
def test_the_largest_shipped_bundle_is_under_25_mb(target, tmp_path):
    bundle = export(load_model("mca-ssm"), None, tmp_path / "b", target)
    assert sum(path.stat().st_size for path in bundle.folder.rglob("*")) < 25e6
    assert verify(bundle).worst["tone_mapped_psnr"] > 100
