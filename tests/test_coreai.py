"""Core AI assets, run in Apple's own runtime."""

import asyncio
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from target_helpers import Function, Small, export_small, exported, far_warp, noise, undelegated, worst_error
from torch.nn import functional as F

from burstport.errors import BurstportError
from burstport.runtime import load, verify

pytest.importorskip("coreai_torch")
from coreai.authoring import AIModelAsset

from burstport.export.targets.coreai.compression import kmeans_palette

pytestmark = pytest.mark.filterwarnings("ignore:coreai-torch has only been validated")


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return export_small(tmp_path_factory.mktemp("coreai"), "coreai", "fp16")


def source(bundle):
    return str(AIModelAsset.load(bundle.artifacts["forward"]).program)


def test_apples_runtime_computes_in_fp16_under_the_manifests_names(half):
    result, entry = verify(half, save=False), half.entry("forward")
    assert result.passed and result.evidence == "host" and result.runtime.startswith("coreai-core")
    assert 1e-5 < worst_error(half, Small(), Small.inputs()) < 3e-3
    function = load(half).runner("forward").function.desc
    assert [*function.input_names, *function.output_names] == [x.name for x in (*entry.inputs, *entry.outputs)]
    assert {"embed", "first", "head"} <= set(entry.nodes.values()) and not entry.outside_delegate
    assert not any(__file__.encode() in path.read_bytes() for path in half.artifacts["forward"].iterdir())


def test_bench_times_each_operator_and_ends_cleanly(half):
    words = ["bench", half.folder, "--iterations", "1"]
    done = subprocess.run(
        [sys.executable, "-c", "from burstport.cli.main import main; main()", *words], capture_output=True
    )
    assert done.returncode == 0 and b"conv2d" in done.stdout, done.stderr


def test_a_bundle_runs_inside_an_event_loop(half):
    async def notebook_cell():
        return load(half)(Small.inputs()[0].numpy())

    assert asyncio.run(notebook_cell())[0].shape == (1, 3, 32, 32)


def test_a_changed_weight_fails_and_names_its_layer(tmp_path):
    bundle = export_small(tmp_path, "coreai", "fp32")
    assert worst_error(bundle, Small(), Small.inputs()) < 1e-5
    kernel = Small().head.weight.detach().numpy()
    program = max(bundle.artifacts["forward"].iterdir(), key=lambda path: path.stat().st_size)
    program.write_bytes(program.read_bytes().replace(kernel.tobytes(), (-kernel).tobytes()))
    result = verify(bundle, save=False)
    assert not result.passed and result.diverging_layer == "head"


def test_a_palette_packs_its_indices(tmp_path):
    bundle = export_small(tmp_path, "coreai", "palettized", palette_bits=6)
    assert re.search(r"lut_to_dense.*xui6>, tensor<1x1x1x1x64x1xf16>", source(bundle))
    assert verify(bundle, save=False).passed


def test_kmeans_reaches_the_best_palette_for_normal_weights():
    weights = noise(200_000)
    palette = kmeans_palette(weights, 16)
    error = (weights[:, None] - palette).square().amin(1).mean()
    assert error == pytest.approx(0.0095, rel=0.03)  # Max's table of optimal quantizers
    assert set(kmeans_palette(torch.tensor([1.0, 1.0, 2.0]), 16).tolist()) == {1, 2}


def test_sampling_with_no_bound_stays_in_fp32_and_is_listed(tmp_path):
    network, inputs = far_warp()
    bundle = exported(tmp_path, network, inputs, "coreai", "fp16")
    assert worst_error(bundle, network, inputs) < 0.01
    assert ("embedding", "layers.0.sampler") in undelegated(bundle)


def test_what_the_converter_lacks_or_aborts_on_is_lowered(tmp_path):
    def function(x, places):
        spectrum = torch.fft.fft2(x).abs()  # two products, subtracted, between reshapes
        pooled = F.avg_pool2d(x, (3, 1), 2, (1, 0), count_include_pad=False)
        mixed = x[0, :1, :3].reshape(1, 1, 6) @ x.reshape(3, 6, 6).sin().reshape(1, 6, 18)
        return (
            spectrum,
            pooled,
            mixed,
            F.elu(x),
            x.argmin(1),
            places % -3,
            x.scatter_add(1, places, x),
            x.log().isnan() * x,
            (3 * x).long() * x,
            F.instance_norm(x),
            x * x[0, 1, 2, 1].sin(),
        )

    def inputs(seed):
        return noise(1, 6, 9, 2, seed=seed), (noise(1, 6, 9, 2, seed=seed + 9).sigmoid() * 6).long()

    bundle = exported(tmp_path, Function(function), inputs(0), "coreai", "fp32")
    for actual, expected in zip(load(bundle)(*(x.numpy() for x in inputs(1))), function(*inputs(1)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_long_layer_norm_does_not_drift(tmp_path):
    network, x = Function(lambda x: F.layer_norm(x, x.shape[1:])), 30 + noise(2, 2**17)
    assert worst_error(exported(tmp_path, network, [x], "coreai", "fp32"), network, [x]) < 2e-5


def test_a_long_product_stays_in_fp32(tmp_path):
    network, x = Function(lambda x: x.cumprod(1)), 1 + 0.01 * noise(1, 1024).sigmoid()
    bundle = exported(tmp_path, network, [x], "coreai", "fp16")
    assert worst_error(bundle, network, [x]) < 0.01 * x.prod()


def test_an_operator_that_it_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(BurstportError, match=r"coreai cannot take digamma in .*test_coreai.py:\d+"):
        exported(tmp_path, Function(lambda x: x.exp().digamma()), [noise(4, 4)], "coreai", "fp32")
    assert not list(tmp_path.iterdir())
