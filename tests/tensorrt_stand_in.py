"""Stand-ins for a GPU: `cuda.bindings.driver` on host memory, and TensorRT's Python API on ONNX Runtime.

They follow NVIDIA's documented signatures, and check only how our runner drives them.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
import onnxruntime

SUCCESS = 0


class DriverStandIn:
    def __init__(self, gpu=b"Orin"):
        self.gpu, self.memory = gpu, []

    def __getattr__(self, name):  # contexts, streams and events
        return lambda *_: (SUCCESS, 1)

    def cuDeviceGetName(self, length, device):
        return SUCCESS, self.gpu.ljust(length, b"\0")

    def cuMemAlloc(self, size):
        self.memory.append(ctypes.create_string_buffer(size))
        return SUCCESS, ctypes.addressof(self.memory[-1])

    def cuMemcpyHtoD(self, destination, source, size):
        ctypes.memmove(destination, source, size)
        return (SUCCESS,)

    cuMemcpyDtoH = cuMemcpyHtoD


class EngineStandIn:
    """It is its own execution context."""

    def __init__(self, model):
        self.session = onnxruntime.InferenceSession(model)
        self.inputs = [x.name for x in self.session.get_inputs()]
        self.shapes = {x.name: x.shape for x in (*self.session.get_inputs(), *self.session.get_outputs())}
        self.num_io_tensors, self.addresses = len(self.shapes), {}
        self.get_tensor_name, self.get_tensor_shape = list(self.shapes).__getitem__, self.shapes.__getitem__
        self.set_tensor_address = self.addresses.__setitem__

    def create_execution_context(self):
        return self

    def get_tensor_dtype(self, name):
        return np.float32

    def get_tensor_mode(self, name):
        return "input" if name in self.inputs else "output"

    def execute_async_v3(self, stream):
        floats = ctypes.POINTER(ctypes.c_float)
        held = {x: np.ctypeslib.as_array(ctypes.cast(at, floats), self.shapes[x]) for x, at in self.addresses.items()}
        for name in held.keys() - self.inputs:
            held[name][...] = self.session.run([name], {x: held[x] for x in self.inputs})[0]
        return True


class LoggerStandIn:
    ERROR = 1

    def __init__(self, severity):
        self.severity = severity


def _deserialize(plan):
    return EngineStandIn(plan.removeprefix(b"engine")) if plan.startswith(b"engine") else None


TENSORRT_STAND_IN = SimpleNamespace(
    __version__="10.3.0",
    Logger=LoggerStandIn,
    Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=_deserialize),
    TensorIOMode=SimpleNamespace(INPUT="input"),
    nptype=lambda dtype: dtype,
)
