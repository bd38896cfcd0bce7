"""ExecuTorch's Vulkan, QNN and Core ML delegates."""

import os
import subprocess
import sys

import pytest
import torch
from target_helpers import (
    Function,
    export_small,
    exported,
    far_warp,
    needs_qnn,
    noise,
    parity_problems,
    undelegated,
    worst_error,
)
from torch import nn
from torch.nn import functional as F

from burstport.errors import BurstportError
from burstport.export import export
from burstport.export.targets import qnn
from burstport.export.tile_size import with_tile
from burstport.models import MODELS, load_model
from burstport.runtime.runners import find_runner, qualcomm

DELEGATES = ["executorch-vulkan", pytest.param("executorch-qnn", marks=needs_qnn), "executorch-coreml"]


def is_one_call(bundle):
    return bundle.entry("forward").delegate_calls == 1 and not undelegated(bundle)


@pytest.mark.parametrize("target", DELEGATES)
def test_int8_layers_among_float_ones_are_one_call(tmp_path, target, capfd):
    bundle = export_small(tmp_path, target, "int8")
    assert is_one_call(bundle) and not parity_problems(bundle)
    assert [layer.precision for layer in bundle.entry("forward").quantization.layers].count("int8") >= 2
    assert capfd.readouterr().out == ""  # or --json would not be JSON


@pytest.mark.parametrize("target", [pytest.param(DELEGATES[0], marks=pytest.mark.slow), *DELEGATES[1:]])
def test_far_sampling_is_kept_out_of_fp16(tmp_path, target):
    network, inputs = far_warp()
    bundle = exported(tmp_path, network, inputs, target, "fp16")
    assert worst_error(bundle, network, inputs) < 0.006
    if target == "executorch-vulkan":  # which has fp32 too
        assert bundle.entry("forward").delegate_calls == 3 and not undelegated(bundle)
    else:
        assert ("grid_sampler_2d", "layers.0.sampler") in undelegated(bundle)


@needs_qnn
@pytest.mark.slow
def test_the_npus_own_grid_sample_errs_by_rounding_its_grid(tmp_path, monkeypatch):
    monkeypatch.setattr(qnn, "is_pinned_to_fp32", lambda node: False)
    inputs = noise(1, 4, 8, 256).sigmoid(), noise(1, 16, 16, 2).tanh()
    sample = Function(lambda x, grid: F.grid_sample(x, grid, padding_mode="border", align_corners=True))
    monkeypatch.setattr(type(qnn.TARGETS["executorch-qnn"]), "lowerings_for", lambda *_: [])
    bundle = exported(tmp_path, sample, inputs, "executorch-qnn", "fp16")
    assert worst_error(bundle, sample, inputs) > 0.01
    assert worst_error(bundle, lambda x, grid: sample(x, grid.half().float()), inputs) < 0.001


@needs_qnn
def test_the_npu_pads_with_the_value_given(tmp_path):
    pad, inputs = Function(lambda x: 2 * F.pad(x, (1, 0, 0, 2, 0, 1), value=1.5)), (noise(2, 4, 6, 6),)
    bundle = exported(tmp_path, pad, inputs, "executorch-qnn", "fp16")
    assert is_one_call(bundle) and worst_error(bundle, pad, inputs) < 0.005


@needs_qnn
def test_channels_last_tensors_are_read_and_written_row_major(tmp_path):
    torch.manual_seed(0)
    network = nn.Conv2d(3, 5, 3).to(memory_format=torch.channels_last)
    inputs = [noise(1, 3, 6, 7).contiguous(memory_format=torch.channels_last)]
    bundle = exported(tmp_path, network, inputs, "executorch-qnn", "fp16", chip="SM8550")
    assert worst_error(bundle, network, inputs) < 0.005

    from burstport.executorch_internals import deserialize_pte_binary

    plan = deserialize_pte_binary(bundle.artifacts["forward"].read_bytes()).program.execution_plan[0]
    assert [list(plan.values[at].val.dim_order) for at in (*plan.inputs, *plan.outputs)] == [[0, 1, 2, 3]] * 2


@needs_qnn
def test_int8_linear_layers_compile_for_the_npu(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
    calibration = [(noise(48, 64, seed=seed),) for seed in range(3)]
    bundle = exported(tmp_path, network, calibration[0], "executorch-qnn", "int8", calibration=calibration)
    assert bundle.entry("forward").lowerings["pointwise-linear"] and is_one_call(bundle) and not parity_problems(bundle)


@needs_qnn
def test_no_sdk_is_downloaded(tmp_path, monkeypatch):
    from executorch.backends.qualcomm.utils import qnn_sdk_setup

    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    with pytest.raises(BurstportError, match="Point QNN_SDK_ROOT at a whole SDK"):
        export_small(tmp_path, "executorch-qnn", "fp16")
    monkeypatch.delenv("QNN_SDK_ROOT")
    monkeypatch.setattr(qnn_sdk_setup, "_sdk_ready", False)
    monkeypatch.setattr(qnn_sdk_setup, "_install_qnn_sdk", lambda: pytest.fail("it began a download"))
    qualcomm.load_libraries()
    qnn_sdk_setup.setup_qnn_sdk()
    assert os.environ["QNN_SDK_ROOT"] == ""


def test_without_a_simulator_qnn_is_unverified(tmp_path, monkeypatch):
    monkeypatch.setattr(qualcomm.platform, "machine", lambda: "aarch64")
    assert find_runner("executorch-qnn").evidence == "unverified"
    with pytest.raises(BurstportError, match="only on x86-64 Linux"):
        export_small(tmp_path, "executorch-qnn", "fp16")


@pytest.mark.parametrize(
    ("target", "precision", "nearest"),
    [
        ("executorch-qnn", "fp32", "fp16"),
        ("executorch-vulkan", "int8-weights", "int8"),
        ("tensorrt", "int8-weights", "int8"),
    ],
)
def test_a_missing_precision_is_refused_with_the_nearest(tmp_path, target, precision, nearest):
    with pytest.raises(BurstportError, match=f"The nearest is {nearest}\\."):
        export_small(tmp_path, target, precision)


def test_a_cut_off_program_is_refused(tmp_path):
    (tmp_path / "forward.pte").write_bytes(b"\0" * 40)
    with pytest.raises(BurstportError, match="not a whole ExecuTorch program"):
        find_runner("executorch-vulkan")(tmp_path / "forward.pte", 1)


@needs_qnn
@pytest.mark.slow
def test_the_simulator_leaves_the_process_usable_and_its_output_empty(tmp_path):
    script = "import sys; from burstport.runtime import verify; assert verify(sys.argv[1]).passed; import onnxruntime"
    bundle = export_small(tmp_path, "executorch-qnn", "fp16")
    assert subprocess.run([sys.executable, "-c", script, bundle], capture_output=True, check=True).stdout == b""


@pytest.mark.slow
@pytest.mark.parametrize("target", DELEGATES)
@pytest.mark.parametrize("model", MODELS)
def test_each_mobile_network_is_one_call(tmp_path, model, target):
    network = load_model(model)
    if target == "executorch-qnn":  # the simulator takes minutes for a whole tile
        with_tile(network, 128 if model == "lpenet" else 64)
    bundle = export(network, None, tmp_path / "bundle", target, "fp16")
    assert is_one_call(bundle) and not parity_problems(bundle)
