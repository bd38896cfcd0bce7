"""LiteRT files, run in Google's own runtime on the CPU. tests/devices/real_mesa.py has the GPU delegate."""

import numpy as np
import pytest
import torch
from target_helpers import Function, Small, export_small, exported, far_warp, noise, undelegated, worst_error
from torch import nn

from burstport.errors import BurstportError
from burstport.models.blocks.windows import from_windows, to_windows
from burstport.runtime import load, verify
from burstport.runtime.runners import find_runner
from burstport.runtime.runners.litert.metadata import gpu_precision

pytest.importorskip("litert_torch")
from ai_edge_litert.interpreter import Interpreter


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return export_small(tmp_path_factory.mktemp("litert"), "litert", "fp16")


def test_fp16_halves_the_weights_and_says_what_the_cpu_did_not_check(half):
    result, entry = verify(half, save=False), half.entry("forward")
    assert result.passed and result.evidence == "host" and "--compute-units gpu" in result.unchecked
    weights = sum(x.numel() for x in Small().parameters())
    assert 2 * weights < half.artifacts["forward"].stat().st_size < 2.6 * weights
    assert gpu_precision(half.artifacts["forward"]) == "fp16"
    assert {"embed", "first", "head"} <= set(entry.nodes.values()) and not entry.outside_delegate


def test_the_stock_interpreter_runs_it_by_the_manifests_names(half):
    function = Interpreter(str(half.artifacts["forward"])).get_signature_runner()
    (frames,), entry = Small.inputs(1), half.entry("forward")
    results = function(**{entry.inputs[0].name: frames[0].numpy()})  # the file has four axes
    np.testing.assert_allclose(results[entry.outputs[0].name], Small()(frames).detach(), atol=1e-3)


def test_sampling_with_no_bound_keeps_the_gpu_in_fp32(tmp_path):
    network, inputs = far_warp()
    bundle = exported(tmp_path, network, inputs, "litert", "fp16")
    assert worst_error(bundle, network, inputs) < 0.01 and gpu_precision(bundle.artifacts["forward"]) == "fp32"


def test_many_inputs_and_outputs_keep_their_order_shapes_and_kinds(tmp_path):
    def inputs(seed):
        return (
            *(noise(1, 2, 1, 2, 3, seed=seed + n) for n in range(10)),
            torch.arange(3) + seed,
            noise(3, seed=seed) > 0,
        )

    def function(*xs):
        return *(x + n for n, x in enumerate(xs[1:11])), ~xs[11], xs[1], ~xs[11], torch.ones(2), xs[2].sum()

    bundle = exported(tmp_path, Function(function), inputs(0), "litert", "fp32")
    for actual, expected in zip(load(bundle)(*(x.numpy() for x in inputs(5))), function(*inputs(5)), strict=True):
        assert actual.shape == expected.shape and actual.dtype.kind == expected.numpy().dtype.kind
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_what_the_converter_lacks_or_gets_wrong_is_lowered(tmp_path):
    def function(x, places, padded, dilated):
        lookups = *x.topk(2, 2, largest=False), x.scatter_add(1, places, x)
        return (
            padded(x).clamp(0, 1),
            dilated(x),
            nn.functional.conv_transpose2d(x, padded.weight[:, :, :1], None, 3, 2),
            nn.functional.conv_transpose2d(x[:, :1, :1], x[:, :, :1, :3].cos()).sigmoid() + x[:, :, :1, :1],
            *lookups,
            (x + mask).nan_to_num(neginf=3),
            (places - 1).sign().abs(),
            x[None].abs() ** 0.3,
            x.flip([1, 3]),
            torch.max_pool2d(x, (4, 3), (1, 2), (0, 1)),
            torch.max_pool2d(x, 2, 2, ceil_mode=True),
            nn.functional.avg_pool2d(x, 3, 1, (0, 1), count_include_pad=False),
        )

    def inputs(seed):
        return 9 * noise(1, 2, 4, 5, seed=seed), (noise(1, 2, 4, 5, seed=seed + 9) > 0).long()

    torch.manual_seed(0)
    mask = torch.tensor([0, 0, 0, 0, -torch.inf])
    layers = nn.ConvTranspose2d(2, 3, 3, 2, 1, output_padding=1), nn.ConvTranspose2d(2, 2, 2, 2, groups=2, dilation=2)
    network = Function(function, *layers)
    bundle = exported(tmp_path, network, inputs(0), "litert", "fp32")
    for actual, expected in zip(load(bundle)(*(x.numpy() for x in inputs(1))), network(*inputs(1)), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)
    assert {name for name, _ in undelegated(bundle)} >= {"TOPK_V2", "STABLEHLO_SCATTER"}
    assert mask[-1] == -torch.inf  # the converter clamps its constants in place


def test_constants_beside_a_transpose_keep_their_side_and_their_shape(tmp_path):
    def function(x, colour, grey):
        moved = x.permute(0, 2, 3, 1)
        swapped = 1 - colour(x), 3 / (colour(-x).abs() + 1), 2 / moved, 7 - (4 * x).long().permute(0, 2, 3, 1)
        return *swapped, grey(x).expand(1, 3, 4, 4), grey(-x) + torch.zeros(2, 1, 1, 1)

    torch.manual_seed(0)
    network = Function(function, nn.Conv2d(4, 3, 1), nn.Conv2d(4, 1, 1))
    bundle, x = exported(tmp_path, network, [noise(1, 4, 4, 4)], "litert", "fp32"), noise(1, 4, 4, 4, seed=1)
    for actual, expected in zip(load(bundle)(x.numpy()), network(x), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-5, atol=1e-5)


def test_windows_between_convolutions_take_no_more_transposes_than_they_need(tmp_path):
    def function(x, before, inside, after):
        return after(from_windows(inside(to_windows(before(x), 2)), 2, 6, 10))

    network, inputs = Function(function, nn.Conv2d(1, 8, 3), nn.Linear(8, 8), nn.Conv2d(8, 1, 3)), [noise(1, 1, 8, 12)]
    bundle = exported(tmp_path, network, inputs, "litert", "fp32")
    operators = [op["op_name"] for op in Interpreter(str(bundle.artifacts["forward"]))._get_ops_details()]
    assert operators.count("TRANSPOSE") == 2 and worst_error(bundle, network, inputs) < 1e-5


def test_int8_layers_at_the_ends_still_take_and_give_floats(tmp_path):
    torch.manual_seed(0)
    network, samples = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)), [(noise(99, 64),)]
    bundle = exported(tmp_path, network, samples[0], "litert", "int8", calibration=samples)
    assert [layer.precision for layer in bundle.entry("forward").quantization.layers] == ["int8", "int8"]
    file = Interpreter(str(bundle.artifacts["forward"]))
    assert {x["dtype"] for x in (*file.get_input_details(), *file.get_output_details())} == {np.float32}
    assert worst_error(bundle, network, samples[0]) < 0.05


def test_int8_keeps_an_infinite_mask(tmp_path):
    def function(x, layers):
        return layers((x + mask).softmax(1)), (x + mask < -3.3e38).float()

    torch.manual_seed(0)
    mask, x = torch.tensor([0.0, -torch.inf]).repeat(32), noise(99, 64)
    network = Function(function, nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)))
    bundle = exported(tmp_path, network, [x], "litert", "int8", calibration=[(x,)])
    for actual, expected in zip(load(bundle)(x.numpy()), network(x), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=0.01)


def test_an_operator_that_it_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(BurstportError, match=r"litert .* digamma in .*test_litert.py:\d+"):
        exported(tmp_path, Function(lambda x: x.exp().digamma()), [noise(4, 4)], "litert", "fp32")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("length", [0, 40, 3000])
def test_a_damaged_file_is_refused(half, tmp_path, length):
    (tmp_path / "cut.tflite").write_bytes(half.artifacts["forward"].read_bytes()[:length])
    with pytest.raises(BurstportError, match="LiteRT cannot load"):
        find_runner("litert")(tmp_path / "cut.tflite", 1)
