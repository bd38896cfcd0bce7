"""The Vulkan backend's limits: the lowerings that meet them, and the rules that export and the replay enforce."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from quantization_helpers import conv, layer_precisions
from target_helpers import Function, exported, lowered_for, noise, parity_problems, undelegated, worst_error
from torch import nn
from torch.nn import functional as F

from burstport.errors import BurstportError
from burstport.export.graph import arguments, aten, calls, shape
from burstport.export.quantization.choice import PLAIN_LAYERS
from burstport.export.targets import vulkan
from burstport.runtime import load
from burstport.runtime.runners.replays import vulkan_graph
from burstport.runtime.runners.replays.delegates import VulkanReplay
from burstport.runtime.runners.replays.vulkan_rules import (
    MAX_TEXTURE_SIDE,
    Operand,
    fills_workgroups,
    find_objection,
    lacks_depthwise_shader,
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


def saved_graphs(bundle):
    return VulkanReplay(bundle.path(bundle.entry("forward").artifact), 1).delegates


def test_the_saved_graph_keeps_each_scalars_type_and_each_constants_place(tmp_path):
    rows = noise(3, 5, seed=1)

    def network(x, layer):
        return F.pad(layer(x.clamp(1.0, math.inf)) + rows[2], (1, 1), value=-math.inf).exp()

    module, inputs = Function(network, conv(4, 4)), [noise(1, 4, 3, 5)]
    bundle = exported(tmp_path, module, inputs, TARGET, "fp32")
    assert not undelegated(bundle) and worst_error(bundle, module, inputs) < 1e-4


@settings(max_examples=12)
@given(*[st.tuples(st.integers(1, most), st.integers(1, most)) for most in (7, 3, 2)], st.sampled_from([1, 3]))
def test_every_depthwise_convolution_gets_a_shader(kernel, stride, dilation, channels):
    assume(lacks_depthwise_shader((channels, 1, *kernel), stride, dilation))
    layer = nn.Conv2d(channels, channels, kernel, stride, (1, 2), dilation, channels)
    program = lowered(layer, noise(1, channels, 14, 13), uses="irregular-depthwise")
    [given] = map(arguments, calls(program, aten.convolution.default))
    assert not lacks_depthwise_shader(shape(given["weight"]), given["stride"], given["dilation"])


def after(function, layer):
    return Function(lambda x, layer: layer(function(x.abs() + 0.5)), layer)


# Each of these failed on the real backend: the lowering that mends it, the rule that catches it, and the network.
FAULTS = {
    "irregular-depthwise": ("3×3 or 5×5", lambda: nn.Conv2d(3, 3, 4, 2, groups=3)),
    "padded-depthwise": ("beside the padding", lambda: nn.Conv2d(3, 3, 7, padding=3, groups=3)),
    "irregular-conv1d": ("a stride or padding", lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 2, 1, 2, 1))),
    "clear-spare-lanes": ("spare lanes", lambda: after(torch.rsqrt, conv(3, 4))),
    "texture-softmax": ("fewer than 4", lambda: Function(lambda x: (x.reshape(16, 4, 3) - 200).softmax(-1))),
    "gather-rows": ("must be a constant", lambda: Function(lambda x: F.embedding(torch.tensor([5, 0]), x[0, 0]))),
    "count-from-start": (
        "from the end",
        lambda: Function(lambda x: x.gather(-1, torch.arange(8).flip(0).expand_as(x))),
    ),
    "nonzero-mask": ("to a boolean", lambda: Function(lambda x: torch.where(x.relu().bool(), x, x.cos()))),
    "one-axis": ("at least one axis", lambda: Function(lambda x: x + x[0, 0, 0, 0] * x[0, 0, 0, 1])),
    "affine-norm": ("constant weight", lambda: Function(lambda x: F.layer_norm(x, [8], x[0, 0, 0], x[0, 0, 1]))),
    "batched-product": ("must be constants", lambda: Function(lambda x: x[0, 0] @ x[0, 1].T)),
}


def test_what_failed_on_the_real_backend_is_lowered_and_stays_on_the_gpu(tmp_path):
    torch.manual_seed(0)
    module = Function(lambda x, *parts: torch.cat([part(x).flatten() for part in parts]))
    module.layers.extend(build() for _, build in FAULTS.values())
    inputs = [noise(1, 3, 8, 8)]
    bundle = exported(tmp_path, module, inputs, TARGET, "fp32")
    assert set(FAULTS) <= set(bundle.entry("forward").lowerings) and not undelegated(bundle)
    assert worst_error(bundle, module, inputs) < 1e-4


@pytest.mark.parametrize("name", FAULTS)
def test_a_rule_refuses_each_of_those_without_its_lowering(name, tmp_path, monkeypatch):
    objection, build = FAULTS[name]
    rest = [rule for rule in vulkan.LOWERINGS if rule.name != name]
    monkeypatch.setitem(vulkan.TARGETS, TARGET, replace(vulkan.TARGETS[TARGET], lowerings=rest))
    monkeypatch.setattr(vulkan, "_breaks_rule", lambda *_: False)
    with pytest.raises(BurstportError, match=f"Vulkan backend would fail.*{objection}"):
        exported(tmp_path, build(), [noise(1, 3, 8, 8)], TARGET, "fp32")


def test_the_cpus_wrong_integer_remainder_is_replayed_and_avoided(tmp_path, monkeypatch):
    network, inputs = Function(lambda x: (x.long() % 3).float()), [torch.arange(-4.0, 4)]
    assert worst_error(exported(tmp_path, network, inputs, TARGET, "fp32"), network, inputs) == 0
    monkeypatch.setitem(vulkan.TARGETS, TARGET, replace(vulkan.TARGETS[TARGET], lowerings=()))
    assert worst_error(exported(tmp_path, network, inputs, TARGET, "fp32", overwrite=True), network, inputs) == 3


def test_no_dispatch_has_more_workgroups_than_an_adreno():
    def objection(operator, *args):
        return find_objection(f"aten.{operator}", args, args[:1])

    flat, picture, rows = operand(65_535 * 64 + 1), operand(1, 64, 1024, 1024), operand(65_536, 8193)
    assert "workgroups" in objection("relu.default", flat) and not objection("relu.default", operand(65_535 * 64))
    assert "workgroups" in objection("cat.default", picture) and not objection("relu.default", picture)
    assert "workgroups" in objection("sum.dim_IntList", rows, [1]) and not objection("clone.default", flat)


def test_a_buffer_too_long_to_copy_never_reaches_the_gpu(tmp_path, monkeypatch):
    network, inputs = Function(lambda x: x[:8].tanh()), [torch.zeros(65_535 * 64 + 1)]
    outside = dict(undelegated(exported(tmp_path, network, inputs, TARGET, "fp32")))
    assert "slice_copy.Tensor" in outside and "tanh" not in outside
    monkeypatch.setattr(vulkan, "is_too_long_to_copy", lambda _: False)
    with pytest.raises(BurstportError, match="too many workgroups"):
        exported(tmp_path, network, inputs, TARGET, "fp16")


def test_a_kernel_must_fit_in_a_texture():
    def objection(inputs, width):
        weight = replace(operand(8, inputs, width, width), is_constant=True)
        settings = [None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1]
        return find_objection("aten.convolution.default", [operand(1, inputs, 4, 4), weight, *settings], [])

    assert "too long" in objection(1365, 3) and not objection(1364, 3) and not objection(8000, 1)
    assert "too long" in objection(333, 7) and not objection(332, 7)  # as one matrix, 49 rows for each four inputs


def test_one_buffer_does_not_spread_to_its_neighbours(tmp_path):
    network = Function(lambda x: x.tanh().reshape(2, 2, 2, 2, 4).permute(0, 2, 1, 4, 3).reshape(8, 8).sigmoid())
    [graph] = saved_graphs(exported(tmp_path, network, [noise(8, 8)], TARGET, "fp32"))
    stored = {call.name: graph.values[call.args[-1]].storage_type.name for call in graph.graph.chain}
    assert (stored["aten.permute_copy.default"], stored["aten.tanh.default"]) == ("BUFFER", "TEXTURE_3D")
    assert stored["aten.sigmoid.default"] == "TEXTURE_3D"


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
