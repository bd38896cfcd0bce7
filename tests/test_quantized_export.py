"""Reduced precisions on the real runtimes, their calibration data, and what `verify` says when they fail."""

import functools
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from quantization_helpers import SIDE, Restorer, conv, layer_precisions, pictures
from target_helpers import Function, needs_qnn, noise, parity_problems, undelegated
from torch import nn
from typer.testing import CliRunner

from burstport.bundle import Bundle, Case
from burstport.cli.main import app
from burstport.errors import BurstportError
from burstport.export import export
from burstport.export.eager import run
from burstport.export.quantization import equalization
from burstport.export.quantization.calibration import gather_samples
from burstport.export.subject import describe
from burstport.export.targets import xnnpack_converter as converter
from burstport.models import MODELS, load_model
from burstport.runtime import load, verify
from burstport.runtime.parity.gates import GATES
from burstport.runtime.parity.layers import first_diverging_layer

PICTURE = np.full((1, 3, SIDE, SIDE), 0.5, np.float32)
TARGETS = ("executorch", "onnx")
# A word in the name of a kernel that must run. On x86, ONNX Runtime widens fp16 and int8 weights to fp32.
KERNELS = {
    ("executorch", "int8"): "QC8",
    ("executorch", "int8-weights"): "F32, QC8W",
    ("executorch", "fp16"): "F16",
    ("onnx", "int8"): "QLinearConv",
    ("onnx", "int8-weights"): "Conv",
    ("onnx", "fp16"): "Conv",
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def bundle(target, precision):
        calibration = pictures(4) if precision == "int8" else None
        out = tmp_path_factory.mktemp("bundle")
        return export(Restorer(), pictures(1)[0], out, target, precision, calibration=calibration)

    return bundle


@pytest.mark.parametrize(("target", "precision"), KERNELS)
def test_each_precision_runs_on_its_own_kernels_and_passes(exported, target, precision):
    bundle = exported(target, precision)
    result, entry = verify(bundle, save=False), Bundle.open(bundle.folder).entry("forward")
    assert result.passed, result.problems
    assert result.worst["psnr"] < 110  # fp32 would pass too
    assert KERNELS[target, precision] in " ".join(load(bundle, 1).runner("forward").profile([PICTURE]))
    assert layer_precisions(entry.quantization)["fuse"] == precision
    assert {op.operator for op in entry.outside_delegate} <= {"aten.cumsum"}


@pytest.mark.parametrize(("target", "precision"), [pair for pair in KERNELS if pair != ("executorch", "fp16")])
def test_weights_are_stored_small(exported, target, precision):
    stored = [x for x in exported(target, precision).entry("forward").fingerprints if x.module == "fuse"]
    assert max(x.length for x in stored) == Restorer().fuse.weight.numel() * (2 if precision == "fp16" else 1)


def test_padding_straight_after_an_int8_layer(tmp_path):
    torch.manual_seed(0)
    body = nn.Sequential(conv(3, 32), nn.ReLU(), conv(32, 32), nn.ZeroPad2d(1), nn.Tanh(), nn.Conv2d(32, 3, 3))
    module = Function(lambda picture, body: picture + 0.1 * body(picture), body)
    bundle = export(module, pictures(1)[0], tmp_path / "b", precision="int8", calibration=pictures(4))
    assert layer_precisions(bundle.entry("forward").quantization)["layers.0.2"] == "int8"
    result = verify(bundle, save=False)
    assert result.passed, result.problems


@pytest.mark.parametrize("target", [*TARGETS, "executorch-vulkan", pytest.param("executorch-qnn", marks=needs_qnn)])
def test_int8_conv1d_with_an_even_kernel_and_same_padding(tmp_path, target):
    def network(x, planar, first, second, third):
        x = first(planar(x).flatten(2))
        return third(x + second(x.relu())).flatten()

    torch.manual_seed(0)
    layers = (
        nn.Conv1d(32, 32, kernel, padding="same", dilation=dilation) for kernel, dilation in [(4, 1), (2, 3), (6, 1)]
    )
    inputs = [[noise(2, 8, 3, 7, seed=seed)] for seed in range(32)]
    bundle = export(Function(network, conv(8, 32), *layers), inputs[0], tmp_path, target, "int8", calibration=inputs)
    assert {layer.precision for layer in bundle.entry("forward").quantization.layers} == {"int8"}
    assert not parity_problems(bundle) and not undelegated(bundle)


def test_int8_conv1d_straight_from_a_batch_of_inputs(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv1d(2, 32, 1), nn.ReLU(), nn.Conv1d(32, 32, 3), nn.ReLU(), nn.Conv1d(32, 3, 1))
    inputs = [[noise(7, 2, 8, seed=seed)] for seed in range(16)]
    bundle = export(network, inputs[0], tmp_path, "executorch", "int8", calibration=inputs)
    assert "int8" in {layer.precision for layer in bundle.entry("forward").quantization.layers}
    assert not parity_problems(bundle)


def test_an_int8_result_that_is_read_channels_last_is_not_transposed_there_and_back(tmp_path, monkeypatch):
    def network(x, layer):
        return layer(x).permute(0, 2, 3, 1).reshape(-1, 4, 8).transpose(1, 2).sigmoid().flatten()

    def export_with(fuse, folder):
        """Returns the result, and how often the delegate transposes the layer's output."""
        transposes = []

        def fuse_and_count(graph):
            fuse(graph)
            moves = (x for x in graph.nodes if x.target in (converter.PERMUTE, converter.RELAYOUT))
            transposes.extend(x for x in moves if x.meta["val"].numel() == 32 * 6 * 7)

        monkeypatch.setattr(converter, "fuse_transposes", fuse_and_count)
        bundle = export(module, inputs, folder, "executorch", "int8", calibration=[inputs])
        return load(bundle, 1)(inputs[0].numpy())[0], len(transposes)

    module, inputs = Function(network, conv(16, 32)), [noise(1, 16, 6, 7)]
    fused, left = export_with(converter.fuse_transposes, tmp_path / "fused")
    stock, before = export_with(lambda graph: None, tmp_path / "stock")
    np.testing.assert_array_equal(fused, stock)
    assert (before, left) == (2, 1)


def test_onnx_runtime_leaves_a_float_layer_between_int8_ones_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(equalization, "MIN_BENEFIT", np.inf)  # its product would hide the layer too
    torch.manual_seed(0)
    module = nn.Sequential(conv(3, 32), conv(32, 32), nn.Conv2d(32, 32, 3, groups=32), conv(32, 32))
    bundle = export(module, pictures(1)[0], tmp_path / "out", "onnx", "int8", calibration=pictures(1))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "as run.onnx"), 3
    onnxruntime.InferenceSession(bundle.artifacts["forward"], options)
    kernels = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert [layer.precision for layer in bundle.entry("forward").quantization.layers] == [
        "int8",
        "int8",
        "fp32",
        "int8",
    ]
    assert kernels.count("QLinearConv") == 3


def test_branches_that_are_dead_or_switched_off_still_load(tmp_path):
    module = Restorer()
    nn.init.constant_(module.grow.bias, -100), nn.init.zeros_(module.fuse.weight), nn.init.zeros_(module.fuse.bias)
    nn.init.zeros_(module.refine.weight)
    result = verify(export(module, pictures(1)[0], tmp_path, "executorch", "int8", calibration=pictures()))
    assert result.passed, result.problems


@pytest.mark.parametrize("target", TARGETS)
def test_verify_names_the_layer_whose_weights_changed(exported, target, tmp_path):
    bundle = Bundle.open(shutil.copytree(exported(target, "int8").folder, tmp_path / "copy"))
    weights = max((x for x in bundle.entry("forward").fingerprints if x.module == "refine"), key=lambda x: x.length)
    stored = bytearray(bundle.artifacts["forward"].read_bytes())
    at = stored.index(bytes.fromhex(weights.start))
    stored[at + 100 : at + 700] = b"\x7f" * 600
    bundle.artifacts["forward"].write_bytes(stored)
    assert first_diverging_layer(bundle, "forward", bundle.golden("forward", "other")) == "refine"


def test_verify_names_the_layer_that_clips(tmp_path):
    class Late(nn.Module):
        """Only bright pictures reach `second`, and none is calibrated on."""

        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.first, self.second, self.last = conv(3, 16), conv(16, 16), conv(16, 3)

        def forward(self, picture):
            x = self.first(picture.clamp(max=0.2)).tanh() * (1 + 30 * (picture.mean() - 0.2).relu())
            return picture + 0.1 * self.last(self.second(x).tanh())

    dark = [(x / 5,) for (x,) in pictures()]
    aimed = export(Late(), dark[0], tmp_path / "aimed", "onnx", "int8", calibration=dark)
    assert verify(aimed).passed and layer_precisions(aimed.entry("forward").quantization)["second"] == "int8"

    anything = dict(psnr=0, tone_mapped_psnr=0, worst_region_psnr=0, shadow_cast=255, banding=255)  # noqa: C408
    bundle = export(Late(), dark[0], tmp_path / "any", "onnx", "int8", calibration=dark, gate=anything)
    result = verify(bundle, gate=vars(GATES["int8"]))
    assert not result.passed and result.diverging_layer == "second"
    assert [check.case for check in result.checks if not check.problems] == ["traced", "dark"]


def test_an_fp16_overflow_on_new_inputs_is_traced_to_its_layer(exported):
    bundle, inputs = exported("onnx", "fp16"), [PICTURE * 3e5]
    case = Case("too bright", inputs, run(Restorer().eval(), [torch.from_numpy(inputs[0])]))
    assert first_diverging_layer(bundle, "forward", case) == "first"
    assert first_diverging_layer(bundle, "forward", bundle.golden("forward", "other")) is None


def test_own_network_is_refused_without_calibration(tmp_path):
    with pytest.raises(BurstportError, match="needs calibration data"):
        export(Restorer(), pictures(1)[0], tmp_path / "out", "onnx", "int8")
    assert not list(tmp_path.iterdir())


def samples_of(module, inputs, calibration):
    return gather_samples(describe(module, inputs), calibration, "int8", None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"picture": PICTURE}, "named input_0"),
        ({"input_0": PICTURE[..., 1:]}, "was exported as"),
        ({"input_0": PICTURE.astype(np.uint8)}, "not uint8"),
        ({"input_0": PICTURE * np.nan}, "NaN"),
        ({"input_0": np.array([None])}, "plain arrays"),
        ({"input_0": PICTURE, "truth": PICTURE.astype(np.uint8)}, "its truth is uint8"),
    ],
)
def test_bad_calibration_files_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(BurstportError, match=message) as refusal:
        samples_of(Restorer(), pictures(1)[0], [tmp_path / "bad.npz"])
    assert "bad.npz" in str(refusal.value)


def test_captures_calibrate_beside_generated_scenes(shared):
    network = load_model("mfsr-gan:tiny")
    samples, phrase = samples_of(network, None, shared / "data/bursts/sony_handheld")
    again, _ = samples_of(network, None, None)
    assert (
        phrase == f"{len(samples['forward']) - 7} of your inputs and 7 generated scenes" and len(again["forward"]) == 7
    )
    assert torch.equal(samples["forward"][-1].inputs[0], again["forward"][-1].inputs[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "palettized"}, "The nearest is int8-weights"),
        ({"precision": "fp16", "max_drop": 0.1}, "is for int8"),
        ({"precision": "int8", "max_drop": float("nan")}, "decibels"),
        ({"precision": "int8", "calibration": []}, "empty"),
        ({"precision": "int8", "calibration": "absent.npz"}, "There is no calibration file"),
        ({"calibration": [PICTURE]}, "needs no calibration"),
        ({"chip": "any"}, "no option 'chip'"),
    ],
)
def test_requests_that_cannot_work_are_refused(tmp_path, settings, message):
    with pytest.raises(BurstportError, match=message):
        export(Restorer(), pictures(1)[0], tmp_path / "out", "onnx", **settings)


def test_the_command_shows_the_table_and_fails_on_a_budget_out_of_reach(tmp_path):
    torch.manual_seed(0)  # some random networks miss the gate with their one inner layer in int8
    module, folder = nn.Sequential(conv(3, 16), conv(16, 16), conv(16, 3)), tmp_path / "my inputs"
    torch.export.save(torch.export.export(module, pictures(1)[0]), tmp_path / "net.pt2")
    folder.mkdir()
    (folder / "._0.npz").write_text("a stray file")
    for at, inputs in enumerate(pictures(2)):
        np.savez(
            folder / f"{at}.npz", input_0=inputs[0], truth=module(*inputs).detach() + 0.05 * torch.randn(PICTURE.shape)
        )
    command = ["export", str(tmp_path / "net.pt2"), "--target=onnx", "--precision=int8", f"--calibration={folder}"]

    met = CliRunner().invoke(app, [*command, "--max-drop=0.1", "-o", str(tmp_path / "met")])
    assert met.exit_code == 0 and "Loses alone" in met.output and "2 of your inputs" in met.output
    assert Bundle.open(tmp_path / "met").entry("forward").quantization.assumed_psnr is None

    for file in folder.glob("[01].npz"):
        np.savez(file, input_0=np.load(file)["input_0"])
    missed = CliRunner().invoke(app, [*command, "--max-drop=0", "-o", str(tmp_path / "missed")])
    assert "Loses alone" in missed.output and "cannot keep the loss" in str(missed.exception)
    assert not (tmp_path / "missed").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("target", "precision"), KERNELS)
def test_shipped_networks_pass_in_every_precision(tmp_path, model, target, precision):
    result = verify(export(load_model(model), None, tmp_path, target, precision))
    assert result.passed, result.problems


class ContrastAttention(torch.nn.Module):
    """In the style of IMDN: one int8 result is summed, pooled and multiplied in float, each in its own layout."""

    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(*(torch.nn.Conv2d(n, 32, 3, padding=1) for n in (3, 32, 32)))
        self.out = torch.nn.Conv2d(32, 3, 1)

    def forward(self, picture):
        x = self.body(picture)
        gate = x.sum(3, keepdim=True).sum(2, keepdim=True) / 144 + torch.nn.functional.adaptive_avg_pool2d(x, 1)
        return picture + self.out(x * gate.sigmoid())


def test_an_int8_result_with_readers_in_both_layouts(tmp_path):
    torch.manual_seed(0)
    picture = torch.rand(1, 3, 12, 12)
    bundle = export(ContrastAttention(), picture, tmp_path / "b", precision="int8", calibration=[picture])
    assert {x.module: x.precision for x in bundle.entry("forward").quantization.layers}["body.2"] == "int8"
    assert verify(bundle).passed
