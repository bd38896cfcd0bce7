"""What verify takes each tensor for, which inputs it tries, and when indices may differ."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from export_helpers import Function
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError
from burstport.export import Picture, Signature, export
from burstport.export.capture import capture
from burstport.export.subject import describe
from burstport.runtime import verify
from burstport.runtime.parity.gates import GATES, judge
from burstport.runtime.parity.reference import save_reference
from burstport.runtime.parity.ties import index_tolerances
from burstport.vectors import Case

PICTURE = torch.rand(1, 3, 48, 64, generator=torch.Generator().manual_seed(0))
# Each encodes a picture in 0…1, and should be recognized as this.
ENCODINGS = {
    "plain": (lambda x: x, "a picture from 0 to 1, NCHW"),
    "0-255": (lambda x: 255 * x, "a picture from 0 to 255, NCHW"),
    "signed": (lambda x: 2 * x - 1, "a picture from -1 to 1, NCHW"),
    "NHWC": (lambda x: x.permute(0, 2, 3, 1), "a picture from 0 to 1, NHWC"),
    "dark": (lambda x: x / 50, "a picture from 0 to 1, NCHW"),
    "uint8": (lambda x: (255 * x).round().byte(), "a picture from 0 to 255, NCHW"),
    "uint8 HWC": (lambda x: (255 * x[0]).byte().permute(1, 2, 0), "a picture from 0 to 255, NHWC"),
    "rounded": (lambda x: (255 * x).round() / 255, "a picture from 0 to 1, NCHW"),
}


def interface(function, inputs=PICTURE, signature=None):
    return describe(Function(function), inputs, signature).interface("forward")


def problems(found, case, output, precision):
    return [x for check in judge("forward", found.outputs, case, [output], GATES[precision]) for x in check.problems]


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_picture_in_any_encoding_gets_the_picture_gates(name):
    encode, meaning = ENCODINGS[name]
    found = interface(lambda x: encode(0.9 * x + 0.013))
    case = found.cases[1]
    assert (found.outputs[0].meaning(), found.outputs[0].assumed) == (meaning, True)

    def with_noise(level):
        noise = level * torch.randn(PICTURE.shape, generator=torch.Generator().manual_seed(1))
        return encode((0.9 * torch.tensor(case.inputs[0]) + 0.013 + noise).clamp(0, 1)).numpy()

    assert problems(found, case, with_noise(3e-6), "fp32") == []
    assert problems(found, case, with_noise(1e-3), "fp16") == []
    assert problems(found, case, with_noise(0.02), "int8")[0].startswith("PSNR 3")


@pytest.mark.parametrize("psnr", [65, 72])
def test_a_uint8_picture_is_scored_as_it_was_before_rounding(psnr):
    found = interface(lambda x: (255 * (0.9 * x + 0.013)).round().byte())
    case = found.cases[1]
    output = np.uint8(np.rint(255 * (0.9 * case.inputs[0] + 0.013 + 10 ** (-psnr / 20))))
    (check,) = judge("forward", found.outputs, case, [output], GATES["fp32"])
    assert check.figures["psnr"] == pytest.approx(psnr, abs=2) and check.problems


def test_a_uint8_picture_that_is_truncated_instead_of_rounded_fails():
    found = interface(lambda x: (255 * x).round().byte())
    assert problems(found, found.cases[1], np.uint8(255 * found.cases[1].inputs[0]), "fp32")


@pytest.mark.parametrize("name", ["0-255", "signed", "NHWC", "uint8", "uint8 HWC"])
def test_an_input_picture_is_varied_in_its_own_encoding(name):
    encode, meaning = ENCODINGS[name]
    found = interface(lambda x: x.float().mean(), encode(PICTURE))
    peaks = {case.name: found.inputs[0].picture.to_planes(case.inputs[0]).max() for case in found.cases}
    assert found.inputs[0].meaning() == meaning and peaks["dark"] < 0.07 and 0.5 < peaks["other"] <= 1


def test_what_is_no_picture_is_not_taken_for_one():
    found = interface(lambda x: (x[:, :2], x.mean((2, 3)), x.argmax(1, True).byte(), x.topk(3, 1)[1], x > 0.5))
    assert [spec.kind for spec in found.outputs] == ["tensor", "tensor", "index", "index", "index"]


def test_a_signature_overrides_what_would_be_assumed():
    declared = Signature(inputs=[Picture(range=(0, 255))], outputs=["tensor", Picture(layout="NHW", linear=True), None])
    found = interface(lambda x: (x, x[:, 0] / 255, x), torch.zeros_like(PICTURE), declared)
    assert [(spec.kind, spec.assumed) for spec in found.outputs] == [
        ("tensor", False),
        ("linear", False),
        ("display", True),
    ]
    assert found.cases[1].inputs[0].max() > 128


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Signature(outputs=["tensor", "tensor"]), "lists 2 outputs, and the network has 1"),
        (lambda: Signature(outputs=[Picture()]), "no NCHW picture"),
        (lambda: Signature(outputs=["index"]), "cannot be declared"),
        (lambda: Signature(outputs=["image"]), "lists of Picture"),
        (lambda: Signature(outputs=Picture()), "lists of Picture"),
        (lambda: Signature(inputs=[Picture(range=255)]), "black, white"),
        (lambda: Signature(inputs=[Picture(range=(1, 0))]), "black, white"),
        (lambda: Signature(inputs=[Picture(layout="BGR")]), "layout is one of"),
        (dict, "not dict"),
    ],
)
def test_a_wrong_signature_is_refused(make, cause):
    with pytest.raises(BurstportError, match=cause):
        interface(lambda x: x.mean((2, 3)), signature=make())


@given(
    st.sampled_from([torch.float32, torch.int64, torch.int8, torch.uint8, torch.bool]),
    st.sampled_from([(), (1,), (2,), (2, 5), (1, 3, 8, 8)]),
    st.sampled_from([0, 1, 7]),
)
def test_any_constant_example_is_varied(dtype, shape, value):
    found = interface(lambda x: x.float() + 1, torch.full(shape, value).to(dtype))
    assert len(found.cases) > 1 and all(x.inputs[0].shape == shape for x in found.cases)
    assert {x.inputs[0].dtype.name for x in found.cases} == {found.inputs[0].dtype}


def test_integers_that_the_network_rejects_are_left_out():
    found = describe(nn.Embedding(4, 2), torch.zeros(9, dtype=torch.long)).interface("forward")
    assert {int(case.inputs[0].max()) for case in found.cases} == {0, 1}


def test_a_network_that_takes_only_its_example_does_not_pass_until_it_is_given_another(tmp_path):
    bundle = export(Function(lambda x: (x - 5).sqrt()), torch.full((40,), 5.0), tmp_path / "b", "onnx")
    [problem] = verify(bundle).problems
    assert "No input other than the traced one" in problem
    np.savez(tmp_path / "same.npz", input_0=np.full(40, 5, np.float32))
    np.savez(tmp_path / "real.npz", input_0=np.linspace(5, 9, 40, dtype=np.float32))
    assert not verify(bundle, [tmp_path / "same.npz"]).passed and verify(bundle, [tmp_path / "real.npz"]).passed


def tolerance_of(function, scores, folder, error=1e-4):
    scores = torch.tensor(scores)
    save_reference(capture(Function(function), [scores]), folder / "graph.safetensors")
    spec = TensorSpec("out", [], "int64", "index")
    return index_tolerances(folder / "graph.safetensors", [scores.numpy()], [spec], error)[0].tolist()


ANY = np.inf
ROWS = [[1.0, 3.0, 3.00001, 0.0], [4.0, 1.0, 2.0, 1.0], [2.0, 2.0, 2.0, 2.0]]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.argmax(1), [ANY, 0, ANY]),
        (lambda x: x.T.min(0, keepdim=True)[1], [[0, ANY, ANY]]),
        (lambda x: x.argmax(), 0),
        (lambda x: x.topk(2)[1] + 10, [[ANY, ANY], [0, 0], [ANY, ANY]]),
        (lambda x: x.topk(3, largest=False)[1][:2], [[0, 0, ANY], [ANY, ANY, 0]]),
        (lambda x: x[1].sort(descending=True)[1], [0, 0, ANY, ANY]),
        (lambda x: x.argmax(1) // 4, [0, 0, 0]),
        (lambda x: x[0] > 3, [0, 1, 1, 0]),
        (lambda x: (x[1] * 1.25).round().long(), [0, 0, 1, 0]),
        (lambda x: F.max_pool2d(x[None], (1, 4), return_indices=True)[1].flatten(), [ANY, 0, ANY]),
    ],
)
def test_only_ties_may_differ(function, expected, tmp_path):
    assert tolerance_of(function, ROWS, tmp_path) == expected


def test_a_tie_is_as_wide_as_the_precision_and_ignores_masks(tmp_path):
    scores = [[1.0, 1.005, -1e9, -1e9], [1.0, 2.0, -torch.inf, 0.0]]
    assert tolerance_of(lambda x: x.argmax(1), scores, tmp_path) == [0, 0]
    assert tolerance_of(lambda x: x.argmax(1), scores, tmp_path, error=0.01) == [ANY, 0]


def test_one_wrong_index_fails_and_any_number_of_ties_pass(tmp_path):
    module = Function(lambda x: torch.cat([x, x[:, :1]], 1).argmax(1))  # the first channel ties with the last
    bundle = export(module, PICTURE, tmp_path / "b", "onnx")
    assert verify(bundle).passed
    found, case = bundle.entry("forward"), bundle.golden("forward", "traced")
    [expected] = case.outputs
    swapped = np.where(expected == 0, 3, expected)
    assert np.mean(swapped != expected) > 0.25 and problems(found, case, swapped, "fp32") == []
    swapped.flat[np.argmin(case.tolerances[0])] ^= 1
    assert problems(found, case, swapped, "fp32") == ["wrong indices 0.00033 misses the gate of 0"]


def test_without_recorded_ties_the_share_decides():
    found, expected = interface(lambda x: x.argmax(1)), np.zeros((1, 48, 64), int)
    assert "differing indices" in problems(found, Case("old", [], [expected]), expected + 1, "fp32")[0]


BUILD = """
import torch
from burstport.export import Picture, Signature

class Two(torch.nn.Module):
    def forward(self, x):
        return x * 255, x * 0.5

def build():
    return Two(), torch.zeros(1, 8, 8, 3), Signature(outputs=[None, Picture(linear=True)])
"""


def test_the_commands_say_what_was_declared_and_assumed(command, tmp_path):
    (tmp_path / "net.py").write_text(BUILD)
    code, out, _ = command("export", "net.py:build", "--target", "onnx", "-o", "b")
    assert code == 0 and "output_1: float32 (1, 8, 8, 3), declared as a linear picture from 0 to 1, NHWC" in out
    stored = json.loads((tmp_path / "b/manifest.json").read_text())["entry_points"]["forward"]["outputs"][0]
    assert stored["picture"] == vars(Picture(layout="NHWC")) | {"range": [0, 255]}
    code, out, _ = command("verify", "b")
    assert (
        code == 0 and "output_0 was assumed to be a picture from 0 to 255, NHWC." in out and "output_1 was" not in out
    )
