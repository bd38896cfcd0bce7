"""ONNX for TensorRT. Every file is built by TensorRT-RTX, a sibling product that needs no GPU for that."""

import numpy as np
import onnx
import pytest
from target_helpers import Function, export_small, exported, far_warp, noise, parity_problems, worst_error
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from burstport.errors import BurstportError
from burstport.export import export
from burstport.models import MODELS, load_model
from burstport.ops import selective_scan
from burstport.runtime.latency.bench import bench
from burstport.runtime.parity.verify import verify
from burstport.runtime.runners import tensorrt

HAS_GPU = tensorrt.TensorRTRunner.is_available()


def built(bundle):
    """The graph of "forward", once every entry point has built."""
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    for path in bundle.artifacts.values():
        assert tensorrt.build_engine(trt, path.read_bytes(), trt.Logger(trt.Logger.ERROR))
    model = onnx.load(bundle.artifacts["forward"])
    assert {(opset.domain, opset.version) for opset in model.opset_import} == {("", 19)}
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph


def types(graph):
    known = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    return known | {x.name: x.data_type for x in graph.initializer}


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return export_small(tmp_path_factory.mktemp("tensorrt"), "tensorrt", "fp16")


def test_fp16_is_written_in_the_file(half):
    graph = built(half)
    assert onnx.TensorProto.FLOAT16 in {types(graph)[x.output[0]] for x in graph.node if x.op_type == "Conv"}
    assert {types(graph)[x.name] for x in (*graph.input, *graph.output)} == {onnx.TensorProto.FLOAT}


def test_int8_is_explicit_and_symmetric(tmp_path):
    bundle = export_small(tmp_path, "tensorrt", "int8")
    graph = built(bundle)
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    zeros = [constants[x.input[2]] for x in graph.node if x.op_type in ("QuantizeLinear", "DequantizeLinear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert not parity_problems(bundle)


def test_sampling_is_bilinear_in_opset_19_and_in_fp32(tmp_path):
    network, inputs = far_warp()
    bundle = exported(tmp_path, network, inputs, "tensorrt", "fp16")
    graph = built(bundle)
    [sampler] = [node for node in graph.node if node.op_type == "GridSample"]
    assert {x.s for x in sampler.attribute if x.name == "mode"} <= {b"bilinear"}  # opset 20 calls it "linear"
    assert {types(graph)[name] for name in sampler.input} == {onnx.TensorProto.FLOAT}
    assert worst_error(bundle, network, inputs) < 0.004


def test_what_tensorrt_refuses_or_reorders_is_not_in_the_file(tmp_path):
    weight, rate = noise(2, 2, 3, 3), -noise(8, 2).exp()

    def network(x, offset):
        x = F.fold(F.unfold(deform_conv2d(x, offset, weight, padding=1), 3), (4, 4), 3)
        x = F.pixel_unshuffle(x, 2).flatten(2)
        return selective_scan(x, x.sigmoid(), rate, x[:, :2] / 9, x[:, 2:4] / 9)

    inputs = noise(1, 2, 4, 4), 3 * noise(1, 18, 4, 4)
    bundle = exported(tmp_path, Function(network), inputs, "tensorrt", "fp32")
    assert not {node.op_type for node in built(bundle).node} & {"DeformConv", "Col2Im", "SpaceToDepth", "ScatterND"}
    assert not parity_problems(bundle)


def test_the_build_can_fail(tmp_path):
    weight = noise(2, 2, 1, 1)
    network = Function(lambda x, offset: deform_conv2d(x, offset, weight))
    with pytest.raises(BurstportError, match="TensorRT cannot read"):
        built(exported(tmp_path, network, [noise(1, 2, 4, 4)] * 2, "onnx", "fp32"))


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_without_a_gpu_verify_says_what_ran_and_bench_refuses(half):
    result = verify(half, save=False)
    assert result.passed and result.evidence == "replayed" and "onnxruntime" in result.runtime
    with pytest.raises(BurstportError, match="--device"):
        bench(half)


@pytest.mark.skipif(not HAS_GPU, reason="needs TensorRT and an NVIDIA GPU")
def test_on_a_gpu(half):
    assert verify(half, save=False).passed
    result = bench(half, iterations=5)
    assert result.evidence == "host" and result.entry_points["forward"].median_ms > 0


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("model", MODELS)
def test_each_mobile_network_builds(tmp_path, model, precision):
    bundle = export(load_model(model), None, tmp_path / "bundle", "tensorrt", precision)
    assert built(bundle).node and not parity_problems(bundle)
