"""A TensorRT bundle's ONNX file in ONNX Runtime, where there is no GPU."""

from .. import Emulation
from ..onnx import OnnxRunner


class TensorRTReplay(Emulation, OnnxRunner):
    runtime = f"{OnnxRunner.runtime} in place of TensorRT, which needs a GPU"
