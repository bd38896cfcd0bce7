"""Export holds int8 to the gate that `verify` will apply."""

import pytest
import torch
from quantization_helpers import conv, decide, layer_precisions, pictures, summary_of
from target_helpers import Function
from torch import nn

from burstport.export import export
from burstport.export.quantization.plan import BudgetError
from burstport.runtime import verify


def two_branches():
    """Both are exact enough on bright pictures, but only the faint one is on the dark scene."""

    def network(x, strong, faint, last):
        return x + last(0.5 * strong(x) + 0.005 * faint(x))

    torch.manual_seed(0)
    branches = (nn.Sequential(conv(3, 32), nn.ReLU(), conv(32, 32)) for _ in range(2))
    module = Function(network, *branches, conv(32, 3))
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.zeros_(layer.bias)
    return module


def exported(folder, **gate):
    return export(two_branches(), pictures(1)[0], folder, "onnx", "int8", calibration=pictures(2), gate=gate)


def test_layers_stay_in_float_until_the_gate_holds(tmp_path):
    reached = verify(exported(tmp_path / "loose", psnr=20)).worst["psnr"]
    bundle = exported(tmp_path / "strict", psnr=reached + 15)
    precisions, result = layer_precisions(bundle.entry("forward").quantization), verify(bundle)
    assert (precisions["layers.0.2"], precisions["layers.1.2"]) == ("would miss the gate", "int8")
    assert result.passed and result.gate.psnr == reached + 15


def test_a_layer_that_misses_the_gate_is_quantized_dynamically_where_that_is_enough(tmp_path):
    def layers(folder, psnr):
        examples, gate = pictures(2), {"psnr": psnr}
        bundle = export(two_branches(), examples[0], folder, "executorch", "int8", calibration=examples, gate=gate)
        return {x.module: x.precision for x in bundle.entry("forward").quantization.layers}, verify(bundle)

    fixed, loose = layers(tmp_path / "loose", 20)
    chosen, strict = layers(tmp_path / "strict", loose.worst["psnr"] + 8)
    assert (fixed["layers.0.2"], chosen["layers.0.2"]) == ("int8", "int8-weights") and strict.passed


def test_a_gate_out_of_reach_is_refused_with_the_table(tmp_path):
    with pytest.raises(BudgetError, match=r"input, PSNR .* misses the gate of 120") as refusal:
        exported(tmp_path / "b", psnr=120)
    margins = {layer.module: layer.gate_margin for layer in refusal.value.measured.layers}
    assert margins["layers.0.2"] + 20 < margins["layers.1.2"] < 0 and not list(tmp_path.iterdir())


def test_inner_layers_that_join_a_long_skip_do_not_make_the_picture():
    def network(x, head, first, second, third, join, tail):
        a = first(features := head(x)).relu()
        b = second(a).relu()
        return tail(join(torch.cat([features, a, b, third(b)], 1)))

    layers = conv(3, 32), conv(32, 32), conv(32, 32), conv(32, 32), nn.Conv2d(128, 32, 1), conv(32, 3)
    precisions = layer_precisions(summary_of(decide(Function(network, *layers), "int8", pictures(2))))
    assert [precisions[f"layers.{at}"] for at in (1, 2, 3)] == ["int8"] * 3
