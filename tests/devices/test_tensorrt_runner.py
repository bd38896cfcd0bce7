"""The TensorRT runner, on stand-ins for the GPU. test_tensorrt.py has the files that it is given."""

import importlib.util
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorrt_stand_in
from remote_contract import random_calls

from burstport.bundle import Bundle, write_manifest
from burstport.errors import BurstportError
from burstport.runtime import load, verify
from burstport.runtime.devices import Host
from burstport.runtime.runners import tensorrt


@pytest.fixture
def bundle(small_bundle):
    bundle = small_bundle("onnx")
    write_manifest(bundle.folder, replace(bundle.manifest, target="tensorrt"))
    return Bundle.open(bundle.folder)


@pytest.fixture
def install(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install_stand_ins(**settings):
        for name, module in tensorrt_stand_in.modules(**settings).items():
            monkeypatch.setitem(sys.modules, name, module)

    return install_stand_ins


@pytest.mark.parametrize(("version", "bindings", "driver"), [("10.3.0", "12.9.2", 12060), ("11.0.0", "13.0.1", 13000)])
def test_tensors_are_bound_by_name(install, bundle, version, bindings, driver):
    install(tensorrt=version, bindings=bindings, driver=driver)
    result = verify(bundle, save=False)
    assert (result.passed, result.evidence, result.runtime) == (True, "host", f"TensorRT {version} on Orin")
    assert f"cuda-bindings {bindings} and CUDA {driver // 1000}." in Host().describe_runner("tensorrt")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fails": {"cuInit": "CUDA_ERROR_NO_DEVICE"}}, "CUDA_ERROR_NO_DEVICE"),
        ({"fails": {"cuDevicePrimaryCtxRetain": "CUDA_ERROR_OUT_OF_MEMORY"}}, "CUDA_ERROR_OUT_OF_MEMORY"),
        ({"fails": {"cuEventSynchronize": "CUDA_ERROR_OUT_OF_MEMORY"}}, "CUDA_ERROR_OUT_OF_MEMORY"),
        ({"driver": None}, "no NVIDIA driver"),
        ({"bindings": None}, "Cannot import cuda-bindings"),
        ({"bindings": "13.0.1"}, r'CUDA 12\.6.*pip install "cuda-bindings==12\.\*"'),
        ({"tensorrt": "8.6.2", "bindings": "13.0.1", "driver": 12020}, r"JetPack 6\.1 or later.*too new"),
    ],
)
def test_a_failure_is_an_error_with_its_cause_and_never_a_replay(install, bundle, settings, cause):
    install(**settings)
    with pytest.raises(BurstportError, match=cause):
        verify(bundle, save=False)
    with pytest.raises(BurstportError, match=cause):
        load(bundle)(*random_calls(bundle, 1)[0])


def test_a_jetson_whose_venv_hides_tensorrt_does_not_replay(install, bundle, monkeypatch):
    install()
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(tensorrt, "JETSON_RELEASE", bundle.folder)
    with pytest.raises(BurstportError, match="--system-site-packages"):
        verify(bundle, save=False)


def test_an_engine_is_built_once_for_each_gpu_and_again_if_damaged(install, bundle, tmp_path):
    install()
    case = bundle.golden("forward", "traced")

    def builds_after_a_run():
        results = tensorrt.TensorRTRunner(bundle.artifacts["forward"], 1)(list(map(np.asfortranarray, case.inputs)))
        for result, expected in zip(results, case.outputs, strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-5)
        return len(sys.modules["tensorrt"].builds)

    assert [builds_after_a_run(), builds_after_a_run()] == [1, 1]
    next(tmp_path.rglob("*.engine")).write_bytes(b"cut")
    assert builds_after_a_run() == 2
    sys.modules["cuda.bindings.driver"].gpu = b"Thor"
    assert builds_after_a_run() == 3


@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx_bindings"), reason="needs TensorRT-RTX")
def test_nvidias_own_parser_gives_the_manifests_names(export_small):
    trt, bundle = importlib.import_module("tensorrt_rtx_bindings"), Bundle.open(export_small("tensorrt"))
    _, names = tensorrt.build_engine(trt, bundle.artifacts["forward"].read_bytes(), trt.Logger(trt.Logger.ERROR))
    entry = bundle.entry("forward")
    assert names == [[spec.name for spec in side] for side in (entry.inputs, entry.outputs)]
