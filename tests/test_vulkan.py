"""The Vulkan backend's limits: the lowerings that meet them, and the rules that export and the replay enforce."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from quantization_helpers import conv, layer_precisions
from target_helpers import Function, exported, lowered_for, noise, parity_problems, undelegated, worst_error
from torch import nn
from torch.nn import functional as F

from burstport.errors import BurstportError
from burstport.export.capture import capture
from burstport.export.graph import arguments, aten, calls, shape
from burstport.export.lowerings import lower
from burstport.export.quantization.choice import PLAIN_LAYERS
from burstport.export.targets import vulkan
from burstport.runtime import load
from burstport.runtime.runners.replays import vulkan_graph
from burstport.runtime.runners.replays.vulkan_rules import (
    MAX_TEXTURE_SIDE,
    Operand,
    fills_workgroups,
    find_objection,
    possible_packings,
    texture_extents,
)

TARGET = "executorch-vulkan"


def lowered(function, *inputs, **checks):
    return lowered_for(vulkan.LOWERINGS, function, *inputs, **checks)


def operand(*sizes, dtype=torch.float32):
    return Operand(sizes, dtype, False, possible_packings(sizes))


geometry = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2))


@settings(max_examples=8)
@given(geometry, st.sampled_from([1, 2, 4]))
def test_only_convolutions_that_the_shaders_have_are_left(settings, groups):
    program = lowered(nn.Conv2d(4, 4, *settings, groups), noise(3, 4, 9, 8), uses="stacked-batch")
    [layer] = map(arguments, calls(program, aten.convolution.default))
    assert shape(layer["input"])[0] == 1 and layer["groups"] in (1, 4)
    assert not any(layer["padding"]) or max(layer["dilation"]) == 1


def test_a_stacked_batch_is_no_taller_than_a_texture():
    program = lowered(conv(2, 2), noise(5, 2, 900, 3), uses="stacked-batch")
    heights = [shape(layer.args[0])[2] for layer in calls(program, aten.convolution.default)]
    assert len(heights) == 3 and max(heights) <= MAX_TEXTURE_SIDE


@pytest.mark.parametrize("pool", [F.avg_pool2d, F.max_pool2d])
def test_pooling_strides_are_written_out(pool):
    program = lowered(lambda x: pool(x, [2]), noise(1, 2, 6, 8), uses="explicit-window")
    [given] = [arguments(node) for node in calls(program) if "pool" in str(node.target)]
    assert given["kernel_size"] == given["stride"] == [2, 2]


REDUCTIONS = {
    aten.sum.dim_IntList: lambda x, axes: x.sum(axes) / 99,
    aten.mean.dim: lambda x, axes: x.mean(axes, keepdim=True),
    aten.amax.default: torch.amax,
    aten.amin.default: torch.amin,
    aten._softmax.default: lambda x, axes: x.softmax(axes[0]),
    aten._log_softmax.default: lambda x, axes: x.log_softmax(axes[0]),
}


@pytest.mark.parametrize("operator", REDUCTIONS, ids=str)
@pytest.mark.parametrize(("sizes", "axes"), [((2, 3, 4, 5), [1]), ((3, 1, 7, 5), [0, -1]), ((2, 3, 2053), [1])])
def test_reductions_and_softmax_meet_the_rules_in_every_packing(operator, sizes, axes):
    uses = "texture-softmax" if "softmax" in str(operator) else "texture-reduction"
    program = lowered(lambda x: REDUCTIONS[operator](x, axes), noise(*sizes), uses=uses)
    for node in calls(program, *REDUCTIONS):
        source = operand(*shape(node.args[0]))
        assert source.packings and not find_objection(str(node.target), [source, *node.args[1:]], [])


def test_no_float_is_left_that_the_delegate_would_mistake_for_an_integer():
    program = capture(Function(lambda x: F.pad(x.clamp(0.0, 1.0), (1, 1))), [noise(4)])
    lower(program, vulkan.LOWERINGS)
    assert [type(x) for node in calls(program) for x in node.args[1:] if isinstance(x, int | float)] == [int] * 3


def test_gelu_is_exact_and_a_norm_gets_weights():
    assert not calls(lowered(F.gelu, torch.linspace(-20, 20, 4001), uses="gelu", tolerance=4e-6), aten.gelu.default)
    program = lowered(lambda x: F.layer_norm(x, [5]), noise(3, 5), uses="affine-norm")
    assert None not in calls(program, aten.native_layer_norm.default)[0].args


def test_log_and_maximum_stay_on_the_gpu(tmp_path):
    network, inputs = Function(lambda x, y: torch.maximum((x.abs() + 0.1).log(), y)), [noise(4, 6), noise(6, seed=1)]
    bundle = exported(tmp_path, network, inputs, TARGET, "fp32")
    assert not undelegated(bundle) and worst_error(bundle, network, inputs) < 1e-6


def test_texture_extents_and_workgroups_follow_the_backend():
    assert [texture_extents((2, 6, 10, 13), packing) for packing in range(3)] == [[4, 10, 12], [13, 3, 12], [13, 10, 4]]
    assert possible_packings((1, 4, 8, 8192)) == (0,) and not possible_packings((1, 4, 8, 12_800))
    # Eight rows are two texels when packed along the height.
    assert [fills_workgroups((8, 5), 1, [packing]) for packing in range(3)] == [True, False, True]


def test_fp16_stores_truncate():
    stored = vulkan_graph._stored_as(torch.tensor([1.0009, -1.0009, 1.5, 0, 5e-8, 1e5]), torch.float16)
    assert stored.tolist() == [1, -1, 1.5, 0, 0, torch.inf]


def test_a_network_of_the_known_traps_is_one_call_and_rounds_downwards(tmp_path):
    def network(x):
        pooled = F.avg_pool2d(x, 2) + F.max_pool2d(x, 2) + F.interpolate(x, (3, 5))
        return pooled.softmax(-1) + pooled.amax(1, keepdim=True)

    inputs = [noise(2, 3, 6, 10).sigmoid()]
    bundle = exported(tmp_path, Function(network), inputs, TARGET, "fp16")
    assert bundle.entry("forward").delegate_calls == 1 and not undelegated(bundle)
    error = load(bundle, 1)(inputs[0].numpy())[0] - network(*inputs).numpy()
    assert -0.02 < error.min() < error.max() < 0


def test_what_no_lowering_mends_runs_on_the_cpu_and_the_manifest_says_so(tmp_path):
    def network(x, first, spread):
        x = spread(first(x))
        return x + (torch.div(x, 0.5, rounding_mode="trunc") + x.round()) / 999

    module = Function(network, conv(2, 4), nn.ConvTranspose2d(4, 4, 2, groups=2))
    inputs = [noise(1, 2, 5, 5)]
    bundle = exported(tmp_path, module, inputs, TARGET, "fp16")
    assert {"convolution", "div.Tensor_mode", "round"} <= {name for name, _ in undelegated(bundle)}
    assert layer_precisions(bundle.entry("forward").quantization) == {
        "layers.0": "fp16",
        "layers.1": "outside the delegate",
    }
    assert worst_error(bundle, module, inputs) < 0.01


def test_int8_layers_may_share_their_weights(tmp_path):
    torch.manual_seed(0)
    module = Function(lambda x, layer: layer(layer(x).tanh()).flatten(), conv(18, 18))
    inputs = [[noise(1, 18, 6, 6, seed=seed)] for seed in range(8)]
    bundle = exported(tmp_path, module, inputs[0], TARGET, "int8", calibration=inputs)
    assert [layer.precision for layer in bundle.entry("forward").quantization.layers] == ["int8", "int8"]
    assert not undelegated(bundle) and not parity_problems(bundle)


def int8_layer():
    return nn.Sequential(conv(8, 16), nn.Tanh()), [noise(1, 8, 4, 4)]


UNSAFE = {
    "each be given for both axes": lambda: (Function(lambda x: F.avg_pool2d(x, 2)), [noise(1, 2, 4, 4)]),
    "do not fill its workgroups": lambda: (nn.Softmax(-1), [noise(1, 1, 5, 3)]),
    "the channels of a batch": lambda: (Function(lambda x: x.amax(1, keepdim=True)), [noise(2, 3, 16, 16)]),
    "longer than 2,048": lambda: (conv(1, 1), [noise(1, 1, 2, 2049)]),
    "no fp16 variants": int8_layer,
}


@pytest.mark.parametrize("objection", UNSAFE)
def test_export_and_the_replay_refuse_what_the_stock_partitioner_would_save(tmp_path, monkeypatch, objection):
    module, inputs = UNSAFE[objection]()
    options = {"precision": "int8", "calibration": [inputs]} if "fp16" in objection else {"precision": "fp16"}
    unsafe = replace(vulkan.CAPABILITIES, fp16_around_int8=True)
    monkeypatch.setitem(vulkan.TARGETS, TARGET, replace(vulkan.TARGETS[TARGET], lowerings=(), capabilities=unsafe))
    monkeypatch.setattr("burstport.export.conversion.COMMON_LOWERINGS", PLAIN_LAYERS)
    monkeypatch.setattr(vulkan, "_breaks_rule", lambda *_: False)
    monkeypatch.setattr(vulkan, "MAX_TEXTURE_SIDE", 16_384)
    with pytest.raises(BurstportError, match=f"Cannot export.*{objection}"):
        exported(tmp_path, module, inputs, TARGET, **options)
    with monkeypatch.context() as unchecked:
        unchecked.setattr(vulkan_graph, "first_objection", lambda graph: None)
        bundle = exported(tmp_path, module, inputs, TARGET, **options)
    with pytest.raises(BurstportError, match=f"would fail on ExecuTorch's Vulkan backend.*{objection}"):
        load(bundle, 1)(inputs[0].numpy())
