"""TensorRT on an NVIDIA GPU. This also runs on a Jetson's own Python 3.10, which has no PyTorch."""

import hashlib
import importlib.util
import json
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from burstport.errors import BurstportError
from burstport.files import whole_file

from . import Evidence, cache_folder

MIN_MAJOR_VERSION = 10
JETSON_RELEASE = Path("/etc/nv_tegra_release")
NO_GPU_REMEDY = "Without an NVIDIA GPU, choose a Jetson with --device ssh:HOST."


class _Buffer(NamedTuple):
    """An input's or output's memory on the GPU."""

    pointer: Any
    dtype: np.dtype
    shape: tuple[int, ...]


def build_engine(trt: Any, model: bytes, logger: Any) -> tuple[bytes, list[list[str]]]:
    """Compile an ONNX file with the types that it states. `trt` is TensorRT's Python module.

    Returns the serialized engine, and the names of the inputs and of the outputs in the file's order, which an engine
    need not keep.
    """
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise BurstportError(f"TensorRT cannot read this network: {parser.get_error(0)}. Export it for tensorrt.")
    inputs = [network.get_input(at).name for at in range(network.num_inputs)]
    outputs = [network.get_output(at).name for at in range(network.num_outputs)]
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and it keeps 10 bits of what is meant to be fp32
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BurstportError("TensorRT cannot build an engine. If its log blames memory, export with a smaller --tile.")
    return bytes(engine), [inputs, outputs]


def engine_path(model: bytes, *environment: object) -> Path:
    """Where the engine is cached. It runs only with the TensorRT and the GPU that built it, so they are in its name."""
    return cache_folder() / "engines" / f"{hashlib.sha256(model + repr(environment).encode()).hexdigest()}.engine"


class TensorRTRunner:
    runtime = "TensorRT"
    evidence: Evidence = "host"

    @staticmethod
    def is_available() -> bool:
        """Whether TensorRT is meant to work here. If so, any failure is an error, and never a reason to replay."""
        return importlib.util.find_spec("tensorrt") is not None or JETSON_RELEASE.exists()

    @staticmethod
    def check() -> str:
        trt, cuda = _open_libraries()
        bindings, driver = importlib.import_module("cuda.bindings").__version__, _driver_version(cuda)
        return f"{_describe(trt, cuda)}, with cuda-bindings {bindings} and CUDA {driver[0]}.{driver[1]}"

    def __init__(self, artifact: Path, threads: int) -> None:
        self.trt, self.cuda = trt, cuda = _open_libraries()
        self.runtime, self.last_run_ms = _describe(trt, cuda), 0.0
        self.cuda_context = _checked(cuda.cuDevicePrimaryCtxRetain(_checked(cuda.cuDeviceGet(0))))
        _checked(cuda.cuCtxSetCurrent(self.cuda_context))

        self.logger = trt.Logger(trt.Logger.ERROR)
        self.loader = trt.Runtime(self.logger)
        self.engine, names = self._load_engine(artifact.read_bytes())
        self.context = self.engine.create_execution_context()
        if self.context is None:
            raise BurstportError("The GPU has too little free memory for this engine. Export with a smaller --tile.")

        self.stream = _checked(cuda.cuStreamCreate(0))
        self.events = [_checked(cuda.cuEventCreate(0)) for _ in range(2)]
        self.inputs, self.outputs = ([self._allocate(name) for name in side] for side in names)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.last_run_ms = self.time(inputs)
        results = [np.empty(shape, dtype) for _, dtype, shape in self.outputs]
        for result, (pointer, _, _) in zip(results, self.outputs, strict=True):
            _checked(self.cuda.cuMemcpyDtoH(result.ctypes.data, pointer, result.nbytes))
        return results

    def time(self, inputs: Sequence[np.ndarray]) -> float:
        """Run once, and return the milliseconds between two CUDA events. The copies lie outside them."""
        cuda, (start, end) = self.cuda, self.events
        _checked(cuda.cuCtxSetCurrent(self.cuda_context))
        for array, (pointer, dtype, shape) in zip(inputs, self.inputs, strict=True):
            array = np.ascontiguousarray(array, dtype).reshape(shape)
            _checked(cuda.cuMemcpyHtoD(pointer, array.ctypes.data, array.nbytes))
        _checked(cuda.cuEventRecord(start, self.stream))
        if not self.context.execute_async_v3(int(self.stream)):
            raise BurstportError("TensorRT could not run the engine. Check that the GPU has free memory.")
        _checked(cuda.cuEventRecord(end, self.stream))
        _checked(cuda.cuEventSynchronize(end))
        return _checked(cuda.cuEventElapsedTime(start, end))

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """Run once, and return the milliseconds in each layer, as TensorRT has fused them."""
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

    def _allocate(self, name: str) -> _Buffer:
        dtype = np.dtype(self.trt.nptype(self.engine.get_tensor_dtype(name)))
        shape = tuple(self.engine.get_tensor_shape(name))
        pointer = _checked(self.cuda.cuMemAlloc(max(1, dtype.itemsize * int(np.prod(shape)))))
        weakref.finalize(self, self.cuda.cuMemFree, pointer)
        self.context.set_tensor_address(name, int(pointer))
        return _Buffer(pointer, dtype, shape)

    def _load_engine(self, model: bytes) -> tuple[Any, list[list[str]]]:
        """Return the engine, from the cache if it is there, and the names that `build_engine` gives."""
        path = engine_path(model, self.runtime, _driver_version(self.cuda))
        names_path = path.with_suffix(".json")
        if path.is_file() and names_path.is_file():
            engine = self.loader.deserialize_cuda_engine(path.read_bytes())
            if engine is not None:
                return engine, json.loads(names_path.read_bytes())
        serialized, names = build_engine(self.trt, model, self.logger)
        for destination, data in ((path, serialized), (names_path, json.dumps(names).encode())):
            with whole_file(destination) as scratch:
                scratch.write_bytes(data)
        engine = self.loader.deserialize_cuda_engine(serialized)
        if engine is None:
            raise BurstportError("TensorRT cannot load the engine that it built. Check that the GPU has free memory.")
        return engine, names


def _open_libraries() -> tuple[Any, Any]:
    """Return TensorRT and the initialized CUDA driver, or refuse with all that is wrong with either."""
    libraries, problems = [], []
    for open_library in (_open_tensorrt, _open_cuda):
        try:
            libraries.append(open_library())
        except BurstportError as error:
            problems.append(str(error))
    if problems:
        raise BurstportError(" ".join(problems))
    return libraries[0], libraries[1]


def _open_tensorrt() -> Any:
    try:
        trt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        raise BurstportError(
            f"Cannot import TensorRT ({error}). JetPack includes it, but a venv sees it only if it was made with "
            f"--system-site-packages. Elsewhere: pip install tensorrt. {NO_GPU_REMEDY}"
        ) from error
    if int(trt.__version__.split(".")[0]) < MIN_MAJOR_VERSION:
        raise BurstportError(
            f"TensorRT is {trt.__version__}, and this needs {MIN_MAJOR_VERSION} or later. "
            "On a Jetson, install JetPack 6.1 or later."
        )
    return trt


def _open_cuda() -> Any:
    try:
        bindings, cuda = (importlib.import_module(name) for name in ("cuda.bindings", "cuda.bindings.driver"))
        driver = _driver_version(cuda)
    except ImportError as error:
        raise BurstportError(
            f"Cannot import cuda-bindings ({error}). Install the one of your CUDA's major version: "
            'pip install "cuda-bindings==12.*" on JetPack 6, and "cuda-bindings==13.*" on JetPack 7.'
        ) from error
    except RuntimeError as error:  # the bindings open the driver's library at the first call
        raise BurstportError(
            "There is no NVIDIA driver here. Install it, or start the container with a GPU."
        ) from error
    # Newer bindings ask for entry points that the driver lacks, and fail only when one is called.
    if int(bindings.__version__.split(".")[0]) > driver[0]:
        raise BurstportError(
            f"cuda-bindings {bindings.__version__} is too new for this driver's CUDA {driver[0]}.{driver[1]}. "
            f'Replace it: pip install "cuda-bindings=={driver[0]}.*".'
        )
    _checked(cuda.cuInit(0))
    return cuda


def _driver_version(cuda: Any) -> tuple[int, int]:
    """The newest CUDA that the driver supports, as (major, minor)."""
    major, rest = divmod(_checked(cuda.cuDriverGetVersion()), 1000)
    return major, rest // 10


def _describe(trt: Any, cuda: Any) -> str:
    gpu = _checked(cuda.cuDeviceGetName(256, _checked(cuda.cuDeviceGet(0)))).partition(b"\0")[0].decode()
    return f"TensorRT {trt.__version__} on {gpu}"


def _checked(result: tuple[Any, ...]) -> Any:
    """Raise if a driver call failed, and otherwise return its value. Each call returns its status first."""
    if int(result[0]):
        raise BurstportError(
            f"CUDA failed with {result[0].name}. Check that the GPU is present and has free memory, and that you may "
            "use it: on a Jetson, join the groups video and render."
        )
    return result[-1]
