"""Stand-ins for a GPU: `cuda.bindings.driver` on host memory, and TensorRT's Python API on ONNX Runtime.

They follow NVIDIA's documented signatures and reported faults, and check only how our runner drives them.
"""

import ctypes
import enum
import importlib.machinery
from types import SimpleNamespace

import numpy as np
import onnxruntime

RUN_MS = 1.5


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_INITIALIZED = 3
    CUDA_ERROR_NO_DEVICE = 100


SUCCESS = CUresult.CUDA_SUCCESS


class DriverStandIn:
    """`version` is None where the driver's library is missing. `fails` maps a function's name to its status."""

    def __init__(self, bindings, version, gpu, fails):
        self.bindings, self.version, self.gpu, self.fails = bindings, version, gpu, fails
        self.memory, self.initialized = [], False

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)

        def call(*arguments):
            if self.version is None:
                raise RuntimeError("Failed to dlopen libcuda.so.1")
            if name in self.fails:
                return CUresult[self.fails[name]], None
            if not self.initialized and name not in ("cuInit", "cuDriverGetVersion"):
                return CUresult.CUDA_ERROR_NOT_INITIALIZED, None
            return SUCCESS, getattr(self, f"_{name}", lambda *_: 1)(*arguments)  # 1 is any handle

        return call

    def _cuInit(self, flags):
        self.initialized = True

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetName(self, length, device):
        return self.gpu.ljust(length, b"\0")

    def _cuMemAlloc(self, size):
        self.memory.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(self.memory[-1])

    def _cuMemcpyHtoD(self, destination, source, size):
        ctypes.memmove(destination, source, size)

    _cuMemcpyDtoH = _cuMemcpyHtoD

    def _cuEventElapsedTime(self, start, end):
        if self.bindings.startswith("13.") and self.version < 12080:
            raise RuntimeError('Function "cuEventElapsedTime_v2" not found')
        return RUN_MS


class EngineStandIn:
    """It is its own execution context. Like some real ones, it lists its tensors in another order than the file."""

    def __init__(self, model):
        self.session = onnxruntime.InferenceSession(model)
        self.inputs = [x.name for x in self.session.get_inputs()]
        self.shapes = {x.name: x.shape for x in (*self.session.get_inputs(), *self.session.get_outputs())}
        self.num_io_tensors, self.addresses = len(self.shapes), {}
        self.get_tensor_name, self.get_tensor_shape = list(self.shapes)[::-1].__getitem__, self.shapes.__getitem__
        self.set_tensor_address = self.addresses.__setitem__

    def create_execution_context(self):
        return self

    def get_tensor_dtype(self, name):
        return np.float32

    def execute_async_v3(self, stream):
        floats = ctypes.POINTER(ctypes.c_float)
        held = {x: np.ctypeslib.as_array(ctypes.cast(at, floats), self.shapes[x]) for x, at in self.addresses.items()}
        for name in held.keys() - self.inputs:
            held[name][...] = self.session.run([name], {x: held[x] for x in self.inputs})[0]
        return True


class NetworkStandIn:
    """It is its own parser."""

    def parse(self, model):
        session = onnxruntime.InferenceSession(model)
        inputs, outputs = session.get_inputs(), session.get_outputs()
        self.model, self.num_inputs, self.num_outputs = model, len(inputs), len(outputs)
        self.get_input, self.get_output = inputs.__getitem__, outputs.__getitem__
        return True


class LoggerStandIn:
    ERROR = 1

    def __init__(self, severity):
        self.severity = severity


def _tensorrt(version):
    builds = []
    builder = SimpleNamespace(
        create_network=lambda flags: NetworkStandIn(),
        create_builder_config=lambda: SimpleNamespace(clear_flag=lambda flag: None),
        build_serialized_network=lambda network, config: builds.append(network) or b"engine" + network.model,
    )
    flags = {"EXPLICIT_BATCH": 0} if version.startswith("8.") else {"STRONGLY_TYPED": 1}

    def deserialize(plan):
        return EngineStandIn(plan.removeprefix(b"engine")) if plan.startswith(b"engine") else None

    return SimpleNamespace(
        __spec__=importlib.machinery.ModuleSpec("tensorrt", None),
        __version__=version,
        builds=builds,
        Builder=lambda logger: builder,
        BuilderFlag=SimpleNamespace(TF32=6),
        NetworkDefinitionCreationFlag=SimpleNamespace(**flags),
        OnnxParser=lambda network, logger: network,
        Logger=LoggerStandIn,
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=deserialize),
        nptype=lambda dtype: dtype,
    )


def modules(tensorrt="10.3.0", bindings="12.9.2", driver=12060, gpu=b"Orin", fails=None):
    """Entries for `sys.modules`. The defaults are JetPack 6.1's, with bindings that suit it."""
    return {
        "tensorrt": _tensorrt(tensorrt),
        "cuda.bindings": bindings and SimpleNamespace(__version__=bindings),
        "cuda.bindings.driver": DriverStandIn(bindings, driver, gpu, fails or {}),
    }
