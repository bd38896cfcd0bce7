import pytest
import torch
import torch.nn.functional as F
import torchvision
from export_helpers import assert_exact, lowered, operators
from hypothesis import given, settings
from hypothesis import strategies as st

from burstport.export.graph import DEFORM_CONV, calls
from burstport.export.lowerings import deform, sampling, warp
from burstport.models.blocks.alignment import warp as flow_warp
from burstport.ops import deform_conv2d

GEOMETRY = {"stride": (1, 2), "padding": (0, 2), "dilation": (1, 2)}


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def deformable(draw):
    """A layer with any of torchvision's arguments, and inputs for it."""
    torch.manual_seed(draw(st.integers(0, 999)))
    groups, offset_groups = draw(st.sampled_from([(1, 1), (1, 2), (2, 1), (2, 3), (3, 3)]))
    channels = groups * offset_groups * draw(st.sampled_from([1, 3, 32]))
    geometry = {name: draw(pairs(*span)) for name, span in GEOMETRY.items()}
    kernel = draw(pairs(1, 3))
    layer = torchvision.ops.DeformConv2d(
        channels, 2 * groups, kernel, groups=groups, bias=draw(st.booleans()), **geometry
    )
    x = torch.randn(draw(st.integers(1, 2)), channels, *draw(pairs(5, 9)))
    size = F.conv2d(x, layer.weight, groups=groups, **geometry).shape[2:]
    taps = offset_groups * kernel[0] * kernel[1]
    mask = [torch.rand(len(x), taps, *size)] * draw(st.booleans())
    return layer, (x, 3 * torch.randn(len(x), 2 * taps, *size), *mask)


class Bounded(torch.nn.Module):
    def __init__(self, layer, bound):
        super().__init__()
        self.layer, self.bound = layer, bound

    def forward(self, x, offset, *mask):
        return self.layer(x, self.bound(offset), *mask)


@settings(max_examples=12)
@given(deformable())
def test_rows_match_torchvision_with_any_arguments(case):
    assert "deform_conv2d" not in operators(assert_exact(*case, "deform-conv-rows"))


@settings(max_examples=5)
@given(deformable())
def test_shifts_match_torchvision_and_look_nothing_up(case):
    layer, inputs = case
    program = assert_exact(Bounded(layer, torch.tanh), inputs, "deform-conv-shifts", [deform.deform_conv_shifts(81)])
    assert "embedding" not in operators(program)


def small_case(channels=4):
    torch.manual_seed(0)
    layer = torchvision.ops.DeformConv2d(channels, 3, 3, padding=1)
    return layer, torch.randn(2, channels, 7, 9), torch.randn(2, 18, 7, 9)


def test_offsets_far_outside_and_exactly_on_the_border():
    layer, x, offset = small_case()
    places = torch.tensor([-1e9, -1e4, -8.5, -2, -1, -0.5, 0, 1, 6.5, 7, 9, 1e4, 1e9])
    assert_exact(layer, (x, places[torch.randint(len(places), offset.shape)]), "deform-conv-rows")


@pytest.mark.parametrize("channels", [4, 32])
def test_many_strips_and_integer_indices_give_the_same(monkeypatch, channels):
    monkeypatch.setattr(sampling, "STRIP_VALUES", 1200 * channels)
    monkeypatch.setattr(sampling, "MAX_EXACT_INTEGER", 10)
    layer, x, offset = small_case(channels)
    program = assert_exact(layer, (x, offset), "deform-conv-rows")
    assert len(calls(program, torch.ops.aten.embedding.default)) in (4, 16)


def test_a_wide_picture_keeps_its_fractions():
    layer = torchvision.ops.DeformConv2d(1, 1, 1, bias=False)
    assert_exact(layer, (torch.randn(1, 1, 2, 30000), torch.rand(1, 2, 2, 30000)), "deform-conv-rows")


@pytest.mark.parametrize(
    ("bound", "reach"),
    [
        (torch.tanh, 1),
        (lambda x: x.clamp(-2, 1), 2),
        (lambda x: 3 * torch.sigmoid(x) - 0.5, 3),
        (lambda x: 0.5 * torch.tanh(x).flip(1) + F.hardtanh(x) / 2, 1),
        (lambda x: torch.tanh(x) * 1.01, 2),
        (lambda x: torch.cat([torch.tanh(x[:, :9]), x[:, 9:]], 1), None),
        (lambda x: torch.tanh(x) * x, None),
        (lambda x: torch.tanh(x) / torch.sigmoid(x), None),
        (lambda x: F.pad(torch.tanh(x)[..., 1:], (1, 0), value=5), 5),
        (lambda x: x.clamp(min=-1), None),
    ],
)
def test_a_reach_is_claimed_only_where_it_is_proven(bound, reach):
    layer, x, offset = small_case()
    program, _ = lowered(Bounded(layer, bound), (x, offset), [])
    assert calls(program, DEFORM_CONV)[0].meta.get("reach") == reach


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_grid_sample_in_every_mode(mode, padding, align_corners):
    torch.manual_seed(1)
    grid = 2.5 * torch.randn(2, 6, 5, 2)
    grid[0, 0, :, 0] = torch.tensor([-0.75, -0.5, 0, 0.25, 0.5])  # halfway between pixels, where nearest must tie
    inputs = (torch.randn(2, 3, 7, 8), grid)
    assert_exact(lambda x, grid: F.grid_sample(x, grid, mode, padding, align_corners), inputs, "warp-rows")


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_a_bounded_flow_warps_by_shifts(padding):
    inputs = (torch.randn(2, 3, 7, 8), 2 * torch.randn(2, 2, 7, 8))
    assert_exact(lambda x, flow: flow_warp(x, flow.tanh(), padding), inputs, "warp-shifts")
    assert_exact(lambda x, flow: flow_warp(x, 2 * flow.tanh(), padding), inputs, "warp-shifts", [warp.warp_shifts(25)])


def test_the_training_form_has_torchvision_values_and_gradients():
    layer, x, _ = small_case()
    inputs = [x, 2 * torch.randn(2, 36, 7, 9), layer.weight, layer.bias, torch.rand(2, 18, 7, 9)]
    inputs = [part.detach().double().requires_grad_() for part in inputs]
    ours, theirs = deform_conv2d(*inputs), torchvision.ops.deform_conv2d(*inputs[:4], padding=1, mask=inputs[4])
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, theirs)))
