"""What stays in fp32 is found from the graph, and the rest is rounded no more than it must be."""

import numpy as np
import pytest
import torch
from export_helpers import lowered
from hypothesis import given
from hypothesis import strategies as st
from quantization_helpers import Restorer, conv, decide, layer_precisions, pictures, plain_graph, summary_of
from torch import nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from burstport.export.eager import run
from burstport.export.graph import module_name
from burstport.export.lowerings import constants
from burstport.export.quantization import fake_quantize
from burstport.export.quantization.budget import search
from burstport.export.quantization.keep_fp32 import find_protected
from burstport.export.quantization.layers import learned_layers
from burstport.export.quantization.plan import BudgetError
from burstport.export.quantization.ranges import best_range, channel_scales, histogram
from burstport.export.quantization.rounding import round_with_compensation
from burstport.models.catalogue import build_model
from burstport.ops import selective_scan


class Forked(nn.Module):
    """`use` gets the results of `steering` and `content`, whose names say nothing to the analysis."""

    def __init__(self, use):
        super().__init__()
        self.stem, self.steering, self.content, self.use = conv(3, 8), conv(8, 2), conv(8, 8), use

    def forward(self, picture):
        x = self.stem(picture).relu()
        return self.use(self.steering(x), self.content(x))


def scan(steps, x):
    ones = torch.ones(8, 2)
    return selective_scan(torch.ones(1, 8, 16), steps[:, :, :4, :16].flatten(1, 2).exp(), -ones, ones, ones).sum() + x


USES = {
    "deformable": (lambda s, x: deform_conv2d(x, s.tanh(), torch.ones(8, 8, 1, 1)), "sampling positions"),
    "warp": (lambda s, x: F.grid_sample(x, s.permute(0, 2, 3, 1), align_corners=False), "sampling positions"),
    "top-k": (lambda s, x: x.gather(3, s.topk(3).indices), "indices"),
    "cast": (lambda s, x: x.gather(3, s.abs().long()), "indices"),
    "scan": (scan, "scan"),
}


def protected_layers(module):
    program = plain_graph(module, pictures(1)[0])
    protected = find_protected(program)
    return {module_name(layer): protected[layer] for layer in learned_layers(program) if layer in protected}


@pytest.mark.parametrize("use", USES)
def test_only_the_layer_that_steers_is_kept(use):
    function, reason = USES[use]
    assert protected_layers(Forked(function)) == {"steering": reason}


def test_a_network_with_no_skip_keeps_its_first_and_last_layers():
    chain = nn.Sequential(conv(3, 8), conv(8, 8), conv(8, 8), conv(8, 3))
    assert protected_layers(chain) == {"0": "image skip", "3": "image skip"}


def test_a_skip_through_features_is_kept_whole():
    class Enlarger(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.body = conv(3, 8), nn.Sequential(*(conv(8, 8) for _ in range(4)))
            self.tail = nn.Sequential(conv(8, 8), conv(8, 3))

        def forward(self, picture):
            x = self.head(picture)
            return self.tail(x + self.body(x))

    assert set(protected_layers(Enlarger())) == {"head", "tail.0", "tail.1"}


def test_the_picture_itself_is_never_rounded():
    module = Restorer()
    nn.init.zeros_(module.last.weight), nn.init.zeros_(module.last.bias)
    dark = (pictures(1)[0][0] / 1000,)
    for precision in ("int8", "fp16"):
        plan = decide(module, precision, pictures())
        assert layer_precisions(summary_of(plan))["refine"] == precision
        np.testing.assert_array_equal(run(plan.simulation, dark)[0], dark[0])


def test_fp16_survives_a_hand_written_norm_and_large_values():
    class Loud(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.first, self.second, self.third = conv(3, 8), conv(8, 8), conv(8, 8)

        def forward(self, picture):
            x = self.first(picture) * 2000
            x = x / ((x * x).mean(1, keepdim=True) + 1e-6).sqrt()
            return self.third((self.second(x) * 1e6).clamp(-1e5, 1e5) / 1e5)

    module, inputs = Loud(), pictures(1)
    plan = decide(module, "fp16", inputs, kind="tensor")
    assert layer_precisions(summary_of(plan)) == {"first": "fp16", "second": "could overflow", "third": "fp16"}
    np.testing.assert_allclose(run(plan.simulation, inputs[0])[0], run(module, inputs[0])[0], atol=0.02)


def test_a_small_layer_between_int8_layers_is_int8_too():
    layers = [conv(3, 32), conv(32, 32), conv(32, 8, 1), conv(8, 32), conv(32, 32), conv(32, 8, 1)]
    module = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))
    found = layer_precisions(summary_of(decide(module, "int8", pictures(), kind="tensor")))
    assert found["4"] == "int8" and found["10"] != "int8"


def test_a_quiet_channel_beside_a_loud_one_keeps_its_precision():
    class Uneven(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer = conv(6, 16)
            self.layer.weight.data[:, :3] /= 16

        def forward(self, picture):
            return self.layer(torch.cat([16 * picture, 1 - picture], 1))

    module, inputs = Uneven(), pictures()
    plan = decide(module, "int8", inputs, kind="tensor")
    (actual,), (expected,) = run(plan.simulation, inputs[0]), run(module, inputs[0])
    assert layer_precisions(summary_of(plan)) == {"layer": "int8"}
    assert np.linalg.norm(actual - expected) < 0.012 * np.linalg.norm(expected)


class Fragile(nn.Module):
    """`fragile` reads detail on top of a large offset, which int8 cannot hold."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.fragile, self.last = conv(3, 16), nn.Conv2d(16, 16, 3), conv(16, 3)
        self.fragile.weight.data -= self.fragile.weight.data.mean((1, 2, 3), keepdim=True)

    def forward(self, picture):
        return picture + 0.3 * self.last(F.pad(self.fragile(self.first(picture) + 200), [1] * 4))


@pytest.mark.parametrize("max_drop", [0.1, None])
def test_only_the_sensitive_layer_is_kept_with_or_without_a_budget(max_drop):
    summary = summary_of(decide(Fragile(), "int8", pictures(2), max_drop))
    assert layer_precisions(summary) == {"first": "int8", "fragile": "too sensitive", "last": "makes the picture"}
    assert max(summary.layers, key=lambda layer: layer.drop).module == "fragile"
    assert 0 < summary.drop <= 0.1


def test_a_budget_that_only_float_meets_is_refused():
    with pytest.raises(BudgetError, match="cannot keep the loss within 0 dB"):
        decide(Fragile(), "int8", pictures(1), max_drop=0).refuse_if_nothing_is_reduced()


@given(st.lists(st.integers(0, 50), min_size=1, max_size=8), st.integers(0, 120))
def test_the_search_keeps_the_fewest_layers(drops, budget):
    layers = [torch.fx.Graph().placeholder("layer") for _ in drops]
    drop_of = dict(zip(layers, drops, strict=True))
    found = search(layers, lambda reduced: sum(map(drop_of.get, reduced)), budget)
    assert found.drop == sum(drops) - sum(map(drop_of.get, found.kept)) <= budget
    assert len(found.kept) == int((np.cumsum(sorted(drops)) > budget).sum())


@given(st.floats(1e-6, 1e6), st.floats(-5, 5), st.booleans())
def test_a_range_holds_zero_and_nearly_every_value(scale, offset, symmetric):
    x = (torch.randn(4096, generator=torch.Generator().manual_seed(0)) + offset) * scale
    low, high = best_range([histogram(x)], symmetric=symmetric)
    assert low <= 0 <= high and (low == -high or not symmetric)
    assert ((x < low) | (x > high)).float().mean() < 0.002
    assert high - low <= 2.001 * x.abs().max()


def test_a_weight_that_is_broadcast_over_a_batch_is_stored_once():
    weight, x = torch.randn(4, 8, 32), torch.randn(10, 4, 32, 5)
    program, _ = lowered(lambda x: weight @ x, [x], [constants.repeated_constant])
    assert sum(tensor.numel() for tensor in program.buffers()) == weight.numel() + len(x)
    np.testing.assert_allclose(run(program, [x])[0], weight @ x, atol=1e-5)


def test_training_sees_int8_and_leaves_the_network_as_it_was():
    network = build_model("mfsr-gan:tiny")
    nn.init.normal_(network.head.weight, std=0.05)
    inputs, keys = network.example_inputs(), list(network.state_dict())
    exact = network(*inputs).detach()
    with fake_quantize(network, [inputs]):
        rounded = network(*inputs)
        rounded.square().mean().backward()
        assert list(network.state_dict()) == keys
    assert 1e-5 < (rounded - exact).square().mean().sqrt() < 5e-3
    assert network.trunk.rrdb.blocks[0].layers[0].weight.grad.abs().max() > 0
    assert isinstance(network.head.weight, nn.Parameter) and torch.equal(network(*inputs), exact)


@pytest.mark.parametrize("seed", range(3))
def test_compensated_rounding_stays_on_the_grid_and_errs_less(seed):
    torch.manual_seed(seed)
    weight, patches = torch.randn(6, 27), 1 + torch.randn(500, 1) + 0.1 * torch.randn(500, 27)
    padded = torch.cat([patches, torch.ones(500, 1)], 1)
    rounded, shift = round_with_compensation(weight, padded.T @ padded, 127)
    scales = channel_scales(rounded, 127)[:, None]
    torch.testing.assert_close(rounded / scales, (rounded / scales).round(), atol=1e-3, rtol=0)
    nearest = (weight / scales).round() * scales
    assert (patches @ (rounded - weight).T + shift).norm() < 0.5 * (patches @ (nearest - weight).T).norm()
