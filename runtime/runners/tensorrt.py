"""TensorRT on an NVIDIA GPU. This also runs on a Jetson's own Python 3.10, which has no PyTorch."""

import hashlib
import importlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError
from burstport.files import whole_file

from . import Evidence, cache_folder

INSTALL = "JetPack includes TensorRT; elsewhere: pip install tensorrt. For both: pip install cuda-bindings"


def build_engine(trt: Any, model: bytes, logger: Any) -> bytes:
    """Compile an ONNX file with the types that it states. `trt` is TensorRT's Python module."""
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise BurstportError(f"TensorRT cannot read this network: {parser.get_error(0)}. It needs version 10 or later.")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and it keeps 10 bits of what is meant to be fp32
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BurstportError("TensorRT cannot build an engine. Its reason is above; if that is memory, lower --tile.")
    return bytes(engine)


def engine_path(model: bytes, *environment: object) -> Path:
    """An engine runs only with the TensorRT and the GPU that built it."""
    return cache_folder() / "engines" / f"{hashlib.sha256(model + repr(environment).encode()).hexdigest()}.engine"


class TensorRTRunner:
    runtime = "TensorRT"
    evidence: Evidence = "device"

    @staticmethod
    def is_available() -> bool:
        try:
            return bool(_open_libraries())
        except BurstportError:
            return False

    def __init__(self, artifact: Path, threads: int) -> None:
        self.trt, self.cuda = trt, cuda = _open_libraries()
        device = _checked(cuda.cuDeviceGet(0))
        self.cuda_context = _checked(cuda.cuDevicePrimaryCtxRetain(device))
        _checked(cuda.cuCtxSetCurrent(self.cuda_context))
        gpu = _checked(cuda.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        self.runtime = f"TensorRT {trt.__version__} on {gpu}"

        self.logger = trt.Logger(trt.Logger.ERROR)
        self.loader = trt.Runtime(self.logger)
        self.engine = self._load_engine(artifact.read_bytes())
        self.context = self.engine.create_execution_context()
        if self.context is None:
            raise BurstportError("The GPU has too little free memory for this engine. Export with a smaller --tile.")

        self.stream = _checked(cuda.cuStreamCreate(0))
        self.events = [_checked(cuda.cuEventCreate(0)) for _ in range(2)]
        self.inputs: list[tuple[Any, np.dtype, tuple[int, ...]]] = []
        self.outputs: list[tuple[Any, np.dtype, tuple[int, ...]]] = []
        for name in map(self.engine.get_tensor_name, range(self.engine.num_io_tensors)):
            dtype = np.dtype(trt.nptype(self.engine.get_tensor_dtype(name)))
            shape = tuple(self.engine.get_tensor_shape(name))
            memory = _checked(cuda.cuMemAlloc(max(1, dtype.itemsize * int(np.prod(shape)))))
            weakref.finalize(self, cuda.cuMemFree, memory)
            self.context.set_tensor_address(name, int(memory))
            is_input = self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (self.inputs if is_input else self.outputs).append((memory, dtype, shape))

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.time(inputs)
        results = [np.empty(shape, dtype) for _, dtype, shape in self.outputs]
        for result, (memory, _, _) in zip(results, self.outputs, strict=True):
            _checked(self.cuda.cuMemcpyDtoH(result.ctypes.data, memory, result.nbytes))
        return results

    def time(self, inputs: Sequence[np.ndarray]) -> float:
        """Run once, and return the milliseconds between two CUDA events. The copies lie outside them."""
        cuda, (start, end) = self.cuda, self.events
        _checked(cuda.cuCtxSetCurrent(self.cuda_context))
        for array, (memory, dtype, shape) in zip(inputs, self.inputs, strict=True):
            array = np.ascontiguousarray(array, dtype).reshape(shape)
            _checked(cuda.cuMemcpyHtoD(memory, array.ctypes.data, array.nbytes))
        _checked(cuda.cuEventRecord(start, self.stream))
        if not self.context.execute_async_v3(int(self.stream)):
            raise BurstportError("TensorRT could not run the engine. Its reason is above.")
        _checked(cuda.cuEventRecord(end, self.stream))
        _checked(cuda.cuEventSynchronize(end))
        return _checked(cuda.cuEventElapsedTime(start, end))

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """By layer, as TensorRT has fused them."""
        layers: dict[str, float] = {}

        class Recorder(self.trt.IProfiler):  # type: ignore[name-defined]
            def report_layer_time(self, name: str, milliseconds: float) -> None:
                layers[name] = milliseconds

        self.time(inputs)
        context, recorder = self.engine.create_execution_context(), Recorder()  # a profiler cannot be taken off again
        context.profiler = recorder
        names = map(self.engine.get_tensor_name, range(self.engine.num_io_tensors))
        context.execute_v2([self.context.get_tensor_address(name) for name in names])
        return layers

    def _load_engine(self, model: bytes) -> Any:
        path = engine_path(model, self.runtime, _checked(self.cuda.cuDriverGetVersion()))
        engine = self.loader.deserialize_cuda_engine(path.read_bytes()) if path.is_file() else None
        if engine is None:
            built = build_engine(self.trt, model, self.logger)
            with whole_file(path) as scratch:
                scratch.write_bytes(built)
            engine = self.loader.deserialize_cuda_engine(built)
        if engine is None:
            raise BurstportError("TensorRT cannot load the engine that it built. Its reason is above.")
        return engine


def _open_libraries() -> tuple[Any, Any]:
    try:
        cuda = importlib.import_module("cuda.bindings.driver")
        _checked(cuda.cuInit(0))
        return importlib.import_module("tensorrt"), cuda
    except ImportError as error:
        raise BurstportError(f"Cannot use TensorRT: {error}. {INSTALL}") from error
    except RuntimeError as error:
        raise BurstportError("There is no NVIDIA driver here. Run on a Jetson, with --device ssh:HOST.") from error


def _checked(result: tuple[Any, ...]) -> Any:
    """A driver call returns its status, then any value."""
    if int(result[0]):
        raise BurstportError(f"CUDA failed with {result[0].name}. Check that the GPU is present and has free memory.")
    return result[-1]
