"""A TensorRT bundle's ONNX file, run in ONNX Runtime where there is no GPU.

Left to itself, ONNX Runtime computes a chain of fp16 operators in fp32. Here each one's result is rounded to fp16.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError, describe_error, require

from .. import Replay

require("onnxruntime", "onnx", "onnxruntime")
import onnx  # noqa: E402
import onnxruntime  # noqa: E402

FP16, FP32 = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
UNSUPPORTED = ("Col2Im", "DeformConv")  # by TensorRT, with no plug-in
TYPED_BY_ATTRIBUTE = ("Cast", "CastLike", "Constant", "ConstantOfShape")


class TensorRTReplay(Replay):
    runtime = f"onnxruntime {onnxruntime.__version__} in place of TensorRT, which needs a GPU"
    unchecked = "TensorRT did not run, so this says nothing of whether the engine builds, or of its kernels."

    def __init__(self, artifact: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            model = onnx.shape_inference.infer_shapes(onnx.load(artifact, load_external_data=False))
            if objection := _first_objection(model.graph):
                raise ValueError(objection)
            _round_each_fp16_result(model.graph)
            self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # their errors share no base class
            raise BurstportError(
                f"TensorRT could not load {artifact}: {describe_error(error)}. Export it again."
            ) from error
        self.names = [spec.name for spec in self.session.get_inputs()]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))


def _first_objection(graph: onnx.GraphProto) -> str | None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    if any(map(onnx.external_data_helper.uses_external_data, constants.values())):
        return "its weights are in another file"
    for node in graph.node:
        if node.op_type in UNSUPPORTED or node.domain not in ("", "ai.onnx"):
            return f"it uses {node.op_type}, which needs a plug-in"
        is_qdq = node.op_type in ("QuantizeLinear", "DequantizeLinear")
        zero_points = [onnx.numpy_helper.to_array(constants[x]) for x in node.input[2:] if is_qdq and x in constants]
        if any(x.dtype != np.int8 or x.any() for x in zero_points):
            return "its quantization is not symmetric int8"
    return None


def _round_each_fp16_result(graph: onnx.GraphProto) -> None:
    """Make each fp16 operator an fp32 one between casts. Mutates `graph`."""
    described = (*graph.input, *graph.value_info, *graph.output)
    halves = {x.name for x in described if x.type.tensor_type.elem_type == FP16}
    halves |= {x.name for x in graph.initializer if x.data_type == FP16}
    nodes = []
    for number, node in enumerate(graph.node):
        before, after = [], []
        for at, name in enumerate(node.input):
            if name in halves and node.op_type not in TYPED_BY_ATTRIBUTE:
                node.input[at] = f"{name}/fp32/{number}/{at}"
                before.append(onnx.helper.make_node("Cast", [name], [node.input[at]], to=FP32))
        for at, name in enumerate(node.output):
            if name in halves and before:
                node.output[at] = f"{name}/fp32"
                after.append(onnx.helper.make_node("Cast", [node.output[at]], [name], to=FP16))
        nodes += [*before, node, *after]
    del graph.node[:]
    graph.node.extend(nodes)
