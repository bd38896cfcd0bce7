"""Each rewrite for GPUs and NPUs computes what it replaces, in the form that it promises."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from target_helpers import lowered_for, noise
from torch import nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from burstport.export.graph import DEFORM_CONV, arguments, aten, calls, is_float, shape
from burstport.export.lowerings import folding
from burstport.export.quantization.observers import watch
from burstport.export.targets.accelerators import accelerator_lowerings
from burstport.models.blocks.alignment import warp
from burstport.models.blocks.merge import SubpixelMerge

LONG = 130 * 130  # past the longest axis


def lowered(function, *inputs, **checks):
    return lowered_for(accelerator_lowerings(), function, *inputs, **checks)


def oversized(program):
    """Moves may have five axes, and the first and last have the shapes that the user chose."""
    inner = [n for n in calls(program) if is_float(n) and n.target not in folding.MOVES]
    return [shape(node) for node in inner if not folding.fits(shape(node))]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: x * y.exp() + 1, [(2, 3, 2, 4, 5, 3), (2, 3, 1, 4, 5, 3)]),
        (lambda x, y: torch.cat([x, y], 2).flip(1), [(1, 3, 2, LONG), (1, 3, 1, LONG)]),
        (lambda x, y: (x / y.sigmoid())[:, 1:].sum(2), [(LONG, 3, 4), (4,)]),
        (lambda x, y: x.mean((1, 3), keepdim=True) - y, [(1, 2, 3, 4, 5), (3, 1, 5)]),
    ],
)
def test_no_operator_keeps_a_high_rank_or_a_long_axis(function, shapes):
    assert not oversized(lowered(function, *(noise(*sizes) for sizes in shapes), uses="refold"))


def test_the_merge_becomes_planes_with_no_transpose_between_its_steps():
    size = (130, 130)
    inputs = noise(1, 3, 4, *size), noise(1, 3, 2, *size, seed=1).tanh() / 2, noise(1, 3, 1, *size).sigmoid()
    program = lowered(lambda *x: SubpixelMerge(2)(*x, None).slots, *inputs, uses="planar-product")
    assert not oversized(program) and not calls(program, aten.bmm.default, aten.linear.default)
    assert len(calls(program, aten.permute.default)) == 1  # into the layout that it returns


def test_a_long_linear_layer_gets_two_axes():
    assert not oversized(lowered(nn.Linear(3, 2), noise(LONG, 3), uses="long-linear"))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_no_sample_is_left_outside_the_picture(padding, align_corners):
    inputs = noise(2, 3, 7, 9), noise(2, 5, 6, 2)
    program = lowered(lambda x, g: F.grid_sample(x, g, "bilinear", padding, align_corners), *inputs, uses="warp-inside")
    [sampler] = calls(program, aten.grid_sampler_2d.default)
    assert list(arguments(sampler).values())[2:] == [0, 1, True]  # bilinear, border, align_corners
    seen = {}
    watch(program, inputs, seen.__setitem__)
    assert seen[sampler.args[1]].abs().max() <= 1 < inputs[1].abs().max()


def stacked_warp(x, flow):
    height, width = x.shape[2:]
    columns = (torch.arange(width) + flow[:, 0].clamp(-1.5, 1.5)) * (2 / (width - 1)) - 1
    rows = (torch.arange(height)[:, None] - flow[:, 1].tanh()) * 2 / (height - 1) - 1
    return F.grid_sample(x, torch.stack([columns, rows], -1), align_corners=True)


@pytest.mark.parametrize(
    "function", [lambda x, flow: warp(x, flow.tanh()), lambda x, flow: warp(x, flow.tanh(), "border"), stacked_warp]
)
def test_a_bounded_warp_holds_no_position_that_fp16_would_round(function):
    inputs = noise(2, 2, 6, 600).sigmoid(), noise(2, 2, 6, 600, seed=1)
    program = lowered(function, *inputs, uses="warp-offsets", tolerance=2e-4)  # the grid's own rounding
    expected = function(*inputs)
    assert (program.half()(*(x.half() for x in inputs))[0] - expected).abs().max() < 0.004


@pytest.mark.parametrize(("stride", "dilation", "groups", "masked"), [(1, 1, 1, True), (2, 2, 2, False)])
def test_unbounded_deformable_convolution_samples_one_grid(stride, dilation, groups, masked):
    weight, size = noise(4, 4 // groups, 3, 2), ((10 - 2 * dilation) // stride + 1, (10 - dilation) // stride + 1)

    def network(x, offset, mask):
        return deform_conv2d(x, offset, weight, None, stride, 1, dilation, mask if masked else None)

    inputs = noise(2, 4, 9, 9), 4 * noise(2, 24, *size), noise(2, 12, *size)
    program = lowered(network, *inputs, uses="deform-conv-grid", tolerance=1e-4)
    assert len(calls(program, aten.grid_sampler_2d.default)) == 1 and not calls(program, DEFORM_CONV)


geometry = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2))


@settings(max_examples=5)
@given(geometry, geometry)
def test_fold_adds_overlapping_windows(down, across):
    kernel, stride, padding, dilation = zip(down, across, strict=True)
    windows = F.unfold(noise(2, 2, 9, 11), kernel, dilation, padding, stride)
    lowered(lambda x: F.fold(x, (9, 11), kernel, dilation, padding, stride), noise(*windows.shape), uses="overlap-add")
