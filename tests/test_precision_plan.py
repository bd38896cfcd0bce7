"""For every target and precision, what the manifest says of each layer is what the saved artifact does."""

import onnx
import pytest
import torch
from quantization_helpers import conv, layer_precisions
from saved_precisions import READERS, outside_the_delegates
from target_helpers import Function, exported, needs_qnn, noise, parity_problems, worst_error
from torch import nn
from torch.nn import functional as F

from burstport.export.quantization.keep_fp32 import MAGNIFIED
from burstport.export.targets import TARGET_MODULES, find_target
from burstport.runtime import load

QNN, VULKAN = "executorch-qnn", "executorch-vulkan"


class Mixed(nn.Module):
    """One layer for each reason to differ from the bundle's precision. No two have the same width."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tiny, self.steering = conv(3, 8, 1), conv(8, 6)
        self.first, self.second, self.linear = conv(8, 48), conv(48, 56), nn.Linear(56, 64)
        self.loud, self.last = conv(64, 4, 1), conv(60, 3)

    def forward(self, picture):
        x = self.tiny(picture)
        x = self.second(self.first(x + self.steering(x).floor()[:, :1] / 99).relu())
        loud = self.loud(self.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) * 1e6) / 1e6
        return picture + self.last(torch.cat([x, loud], 1)) / 20


def export_mixed(folder, target, precision):
    """Returns the bundle, and its manifest's {output channels: precision}."""
    network, inputs = Mixed(), [(noise(1, 3, 16, 16, seed=seed).sigmoid(),) for seed in range(2)]
    bundle = exported(folder, network, inputs[0], target, precision, calibration=inputs)
    layers = bundle.entry("forward").quantization.layers
    assert all(bool(layer.reason) == (layer.precision != precision) for layer in layers)
    assert precision in {layer.precision for layer in layers} and len(layers) == 7
    return bundle, {len(network.get_submodule(layer.module).weight): layer.precision for layer in layers}


def reduced_precisions(target):
    return [precision for precision in find_target(target).precisions if precision != "fp32"]


@pytest.mark.parametrize(
    ("target", "precision"), [(x, p) for x in TARGET_MODULES if x != QNN for p in reduced_precisions(x)]
)
def test_the_manifest_gives_each_layer_the_precision_that_the_artifact_has(tmp_path, target, precision):
    bundle, claimed = export_mixed(tmp_path, target, precision)
    assert READERS[target](bundle.artifacts["forward"]) == claimed
    if precision == "fp16":
        reasons = layer_precisions(bundle.entry("forward").quantization)
        has_casts = find_target(target).capabilities.fp16 == "casts"
        assert (reasons["loud"], reasons["steering"]) == ("could overflow", "indices" if has_casts else "fp16")


@needs_qnn
@pytest.mark.parametrize("precision", reduced_precisions(QNN))
def test_the_manifest_gives_each_layer_the_precision_that_qualcomms_compiler_got(tmp_path, precision, monkeypatch):
    """The compiled graph is opaque. So the NPU's layers are read as they go in, and the CPU's from the saved file."""
    find_target(QNN).check(precision, {})
    from executorch.backends.qualcomm.qnn_preprocess import QnnBackend

    compiled, stock = {}, QnnBackend._build_op_wrappers

    def build(program, *args, **kwargs):
        wrappers = stock(program, *args, **kwargs)
        for node in program.graph.nodes:
            if any(word in getattr(node.target, "__name__", "") for word in ("convolution", "linear")):
                width = node.meta["val"].shape[1 if "convolution" in node.target.__name__ else -1]
                compiled[width] = "int8" if node.meta.get("quant_attrs") else "fp16"
        return wrappers

    monkeypatch.setattr(QnnBackend, "_build_op_wrappers", staticmethod(build))
    bundle, claimed = export_mixed(tmp_path, QNN, precision)
    assert compiled | outside_the_delegates(bundle.artifacts["forward"]) == claimed
    assert bundle.manifest.options["chip"] == "SM8650" and bundle.manifest.tools["qairt"].startswith("2.")


def test_tensorrt_hands_int8_from_one_convolution_to_the_next_with_fp16_around_them(tmp_path):
    bundle, claimed = export_mixed(tmp_path, "tensorrt", "int8")
    makers = {node.output[0]: node for node in onnx.load(bundle.artifacts["forward"]).graph.node}
    chains = []
    for node in (node for node in makers.values() if node.op_type == "Conv"):
        chains.append([])
        while (node := makers.get(node.input[0])) and node.op_type != "Conv":
            chains[-1].append(node.op_type)
    assert ["DequantizeLinear", "QuantizeLinear", "Relu"] in chains
    assert claimed[48] == claimed[56] == "int8" and "fp16" in claimed.values()


def test_the_tensorrt_replay_rounds_after_every_fp16_operator(tmp_path):
    inputs = [noise(64).sigmoid()]
    bundle = exported(tmp_path, Function(lambda x: (x + 1024).relu() - 1024), inputs, "tensorrt", "fp16")
    assert set(load(bundle, 1)(inputs[0].numpy())[0]) == {0, 1}  # fp16 has no fractions past 1,024


NORMS = {
    "layer": lambda x: F.layer_norm(x, [4]),
    "group": lambda x: F.group_norm(x, 3, torch.ones(3), torch.zeros(3)),
    "instance": F.instance_norm,
}


@pytest.mark.parametrize(
    ("target", "norm", "level"),
    [*((VULKAN, norm, 30) for norm in NORMS), (VULKAN, "layer", 0), ("onnx", "layer", 30), ("coreml", "layer", 30)],
)
def test_a_norm_that_would_magnify_rounding_past_the_gate_gets_its_input_in_fp32(tmp_path, target, norm, level):
    def function(x, first, before, after, last):
        x = before(first(x)) + level * torch.ones(1, 3, 1, 1) + (not level) * torch.tensor([-1, 1, -1, 1])
        return last(after(NORMS[norm](x)))

    torch.manual_seed(0)
    network = Function(function, conv(3, 8), conv(8, 3), conv(3, 8), conv(8, 8))
    bundle = exported(tmp_path, network, [noise(1, 3, 4, 4)], target, "fp16")
    layers = layer_precisions(bundle.entry("forward").quantization)
    assert layers["layers.1"] == (MAGNIFIED if level else "fp16") and layers["layers.2"] == "fp16"
    assert not parity_problems(bundle)


@pytest.mark.parametrize(("factors", "precision"), [(16, "fp16"), (1249, "fp32")])
def test_a_long_product_and_its_factors_stay_in_fp32(tmp_path, factors, precision):
    network, inputs = Function(lambda x: (1 + 0.01 * x.tanh()).cumprod(1)), [noise(300, factors)]
    bundle = exported(tmp_path, network, inputs, VULKAN, "fp16")
    assert worst_error(bundle, network, inputs) < 0.02
    assert (worst_error(bundle, network, inputs) < 1e-4) == (precision == "fp32")
