"""Core ML packages, checked by replaying what was saved."""

import shutil
import sys

import numpy as np
import pytest
import torch
from target_helpers import (
    Function,
    Small,
    export_small,
    exported,
    far_warp,
    noise,
    parity_problems,
    undelegated,
    worst_error,
)
from torch import nn
from torch.nn import functional as F

from burstport.errors import BurstportError
from burstport.runtime.latency.bench import bench
from burstport.runtime.parity.verify import verify

pytest.importorskip("coremltools")
from burstport.runtime.runners.coreml import ct
from burstport.runtime.runners.replays.coreml import CoreMLReplay

on_linux = pytest.mark.skipif(sys.platform == "darwin", reason="macOS runs Core ML itself")


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return export_small(tmp_path_factory.mktemp("coreml"), "coreml", "fp16", minimum_ios=18)


def operators(bundle):
    return list(CoreMLReplay(bundle.artifacts["forward"], 1).function.operations)


def test_the_package_has_the_manifests_names_and_the_chosen_system(half):
    spec, entry = ct.utils.load_spec(str(half.artifacts["forward"])), half.entry("forward")
    assert [x.name for x in (*spec.description.input, *spec.description.output)] == ["input_0", "output_0"]
    assert spec.WhichOneof("Type") == "mlProgram" and spec.specificationVersion == ct.target.iOS18
    assert spec.description.metadata.userDefined["burstport.precision"] == "fp16"
    assert {"embed", "first", "head"} <= set(entry.nodes.values()) and not entry.outside_delegate


@on_linux
def test_the_replay_rounds_to_fp16_and_gives_no_latency(half):
    result = verify(half, save=False)
    assert result.passed and result.evidence == "replayed"
    assert 1e-5 < worst_error(half, Small(), Small.inputs()) < 3e-3
    with pytest.raises(BurstportError, match="--device"):
        bench(half)


def test_the_replay_reads_the_saved_weights(tmp_path):
    bundle = export_small(tmp_path, "coreml", "fp32")
    assert not parity_problems(bundle)
    weights = next(bundle.artifacts["forward"].rglob("weight.bin"))
    kernel = Small().head.weight.detach().numpy()
    weights.write_bytes(weights.read_bytes().replace(kernel.tobytes(), (-kernel).tobytes()))
    assert any("PSNR" in problem for problem in verify(bundle, save=False).problems)


@pytest.mark.parametrize(
    ("precision", "stored_as", "rounds_activations"),
    [
        ("int8", "constexpr_affine_dequantize", True),
        ("int8-weights", "constexpr_affine_dequantize", False),
        ("palettized", "constexpr_lut_to_dense", False),
    ],
)
def test_compression_is_in_the_package(tmp_path, precision, stored_as, rounds_activations):
    bundle = export_small(tmp_path, "coreml", precision)
    kinds = {op.op_type for op in operators(bundle)}
    assert stored_as in kinds and ("quantize" in kinds) == rounds_activations
    assert not parity_problems(bundle)


def test_a_fixed_filter_is_not_palettized(tmp_path):
    kernel = noise(32, 8, 3, 3) / 8
    network = Function(lambda x, layer: F.conv2d(x, kernel, padding=1) + layer(x), nn.Conv2d(8, 32, 3, padding=1))
    bundle = exported(tmp_path, network, [noise(1, 8, 8, 8)], "coreml", "palettized")
    stored = sorted(op.weight.op.op_type for op in operators(bundle) if op.op_type == "conv")
    assert stored == ["const", "constexpr_lut_to_dense"]


def test_the_known_traps_are_not_in_the_package(tmp_path):
    def network(x):
        windows = F.unfold(F.softplus(20 * x), 3, padding=1, stride=2)
        folded = F.fold(windows, (8, 8), 3, padding=1, stride=2)
        ranked = folded.reshape(1, 2, 2, 4, 2, 4).permute(0, 4, 2, 1, 5, 3).tanh().reshape(x.shape)
        return F.pixel_unshuffle(ranked + folded / 50, 2).contiguous(memory_format=torch.channels_last)

    inputs = [noise(1, 2, 8, 8)]
    bundle = exported(tmp_path, Function(network), inputs, "coreml", "fp16")
    saved = operators(bundle)
    assert not {op.op_type for op in saved} & {"softplus", "scatter", "scatter_nd", "space_to_depth"}
    assert max(var.rank for op in saved for var in op.outputs) <= 5 and not bundle.entry("forward").outside_delegate
    assert worst_error(bundle, network, inputs) < 0.01


def test_what_the_converters_own_passes_get_wrong(tmp_path):
    def network(x):
        tokens = x.mT
        fractions = torch.cat([torch.tensor([0.5, 1.5, 2.5]), x[0, 0, :3]])[:3] * x[1, 1, :3]
        return (tokens @ tokens.mT).softmax(-1) @ tokens, x % 1.0, x // 1, fractions

    assert not parity_problems(exported(tmp_path, Function(network), [noise(2, 6, 6)], "coreml", "fp32"))


@pytest.mark.parametrize("target", ["coreml", "executorch-coreml"])
def test_arguments_that_the_converter_refuses_as_pytorch_writes_them(tmp_path, target):
    def network(x):
        return (
            F.elu(x),
            F.elu(x, 2),
            F.leaky_relu(x, 0),
            x.cumsum(-2),
            (x > 0).cumsum(-3).float(),
            F.pixel_shuffle(x, 2),
        )

    assert not parity_problems(exported(tmp_path, Function(network), [noise(4, 6, 5)], target, "fp32"))


def test_far_sampling_stays_in_fp32_and_is_reported_with_its_module(tmp_path):
    network, inputs = far_warp()
    bundle = exported(tmp_path, network, inputs, "coreml", "fp16")
    assert ("resample", "layers.0.sampler") in undelegated(bundle) and "conv" not in {
        name for name, _ in undelegated(bundle)
    }
    assert worst_error(bundle, network, inputs) < 0.004


def test_an_index_past_2048_is_not_rounded(tmp_path):
    def network(table, place):
        return F.embedding((place[0].floor() * 100 + place[1].floor()).long(), table) * 2

    inputs = [noise(10_000, 2), 99 * noise(2, 64).sigmoid()]
    assert worst_error(exported(tmp_path, Function(network), inputs, "coreml", "fp16"), network, inputs) < 0.01


def test_a_hand_written_norm_does_not_overflow(tmp_path):
    def network(x):
        return x / (x * x).mean(1, keepdim=True).sqrt()

    inputs = [300 * noise(4, 16)]
    assert worst_error(exported(tmp_path, Function(network), inputs, "coreml", "fp16"), network, inputs) < 0.01


def test_the_replay_knows_the_usual_layers(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(4, 4, (3, 2), (2, 1), (2, 1), (1, 2), groups=2),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.BatchNorm2d(6),
        nn.Upsample(scale_factor=2),
        nn.GELU(),
        nn.SiLU(),
        nn.Upsample((15, 9), mode="bilinear", align_corners=True),
        nn.LayerNorm(9),
    ).eval()
    inputs = [noise(2, 4, 12, 10)]
    assert worst_error(exported(tmp_path, network, inputs, "coreml", "fp32"), network, inputs) < 1e-3


def test_the_replay_takes_a_flipped_axis_of_one_value():
    from burstport.runtime.runners.replays.coreml_kernels import rounded_to_fp16

    assert rounded_to_fp16(np.full((1, 2), 2049, np.float32)[::-1]).tolist() == [[2048, 2048]]


def test_the_replay_calls_only_core_mls_operators(half, tmp_path):
    package = shutil.copytree(half.artifacts["forward"], tmp_path / "forward.mlpackage")
    model = package / "Data/com.apple.CoreML/model.mlmodel"
    spec = ct.utils.load_spec(str(model))
    next(iter(spec.mlProgram.functions["main"].block_specializations.values())).operations[-1].type = "program"
    model.write_bytes(spec.SerializeToString())
    with pytest.raises(BurstportError, match="uses program, which is not a tensor operator"):
        CoreMLReplay(package, 1)


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(BurstportError, match=r"iOS 17.*int8-weights"):
        export_small(tmp_path, "coreml", "int8", minimum_ios=16)
    with pytest.raises(BurstportError, match="at most 5 axes"):
        exported(tmp_path, nn.ReLU(), [noise(2, 2, 2, 2, 2, 2)], "coreml", "fp16")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "darwin", reason="Core ML runs only on macOS")
def test_core_ml_agrees_with_the_replay_and_has_a_plan(half):
    from burstport.runtime.runners.coreml import CoreMLRunner

    inputs, package = half.golden("forward", "traced").inputs, half.artifacts["forward"]
    runner = CoreMLRunner(package, 1)
    np.testing.assert_allclose(runner(inputs)[0], CoreMLReplay(package, 1)(inputs)[0], atol=0.01)
    assert runner.compute_plan() and verify(half, save=False).evidence == "host"
