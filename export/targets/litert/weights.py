"""Storing a .tflite's float layers with fp16 or int8 weights, which the converter does not do."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...quantization.half import MAX_FP16
from ...tags import float_type_of, is_pinned_to_fp32, quantization_of
from .tflite_file import TfliteFile, Type

LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")  # weights are the second input of each
FP16_DEQUANTIZE_VERSION = 3
# The versions that added per-channel int8 weights beside a float input, which the layer quantizes on each call.
HYBRID_VERSIONS = {"CONV_2D": 5, "FULLY_CONNECTED": 12}


def shrink_weights(file: TfliteFile) -> None:
    """Store each float layer's weights in the type that it is tagged with."""
    shrunk: dict[tuple[int, int], int] = {}  # layers may share weights
    for layer in [op for op in file.graph.operators if file.kind(op) in LAYERS]:
        index, kind = layer.inputs[1], _weight_type(file, layer)
        tensor = file.graph.tensors[index]
        data = file.model.buffers[tensor.buffer].data
        if kind == Type.FLOAT32 or tensor.type != Type.FLOAT32 or data is None:
            continue
        if (index, kind) not in shrunk:
            weights = np.frombuffer(data, np.float32).reshape(tensor.shape)
            if kind == Type.FLOAT16 and np.abs(weights).max() > MAX_FP16:
                continue
            shrunk[index, kind] = (_add_half if kind == Type.FLOAT16 else _add_int8)(file, weights, tensor.name)
        layer.inputs[1] = shrunk[index, kind]
        if kind == Type.INT8:
            layer.opcodeIndex = file.code(file.kind(layer), HYBRID_VERSIONS[file.kind(layer)])
            if file.kind(layer) == "FULLY_CONNECTED":
                layer.builtinOptions.asymmetricQuantizeInputs = True
    _drop_unused(file, {index for index, _ in shrunk})


def _weight_type(file: TfliteFile, layer: Any) -> int:
    nodes = file.nodes(layer)
    if file.kind(layer) in HYBRID_VERSIONS and any(quantization_of(node) == "int8-weights" for node in nodes):
        return Type.INT8
    is_half = any(float_type_of(node) == "fp16" for node in nodes) and not any(map(is_pinned_to_fp32, nodes))
    return Type.FLOAT16 if is_half else Type.FLOAT32


def _add_half(file: TfliteFile, weights: np.ndarray, name: bytes) -> int:
    """Add fp16 weights and a DEQUANTIZE of them, which delegates do once, while loading."""
    stored = file.add_tensor(weights.shape, Type.FLOAT16, name + b"_fp16", weights.astype(np.float16))
    expanded = file.add_tensor(weights.shape, Type.FLOAT32, name + b"_expanded")
    file.graph.operators.insert(0, file.operator("DEQUANTIZE", [stored], expanded, FP16_DEQUANTIZE_VERSION))
    return expanded


def _add_int8(file: TfliteFile, weights: np.ndarray, name: bytes) -> int:
    """The weights are whole multiples of the plan's scales already, so this finds those again."""
    peaks = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True)
    scales = np.where(peaks > 0, peaks / 127, 1).astype(np.float32)
    index = file.add_tensor(weights.shape, Type.INT8, name + b"_int8", np.rint(weights / scales).astype(np.int8))
    qparams = schema.QuantizationParametersT(scale=scales.ravel(), zeroPoint=[0] * scales.size)
    file.graph.tensors[index].quantization = qparams
    return index


def _drop_unused(file: TfliteFile, indices: set[int]) -> None:
    """Empty those of these constants that nothing reads any longer. Removing one would renumber all tensors."""
    buffers = set()
    for index in indices - {*file.graph.outputs, *(x for op in file.graph.operators for x in op.inputs)}:
        tensor = file.graph.tensors[index]
        buffers.add(tensor.buffer)
        tensor.buffer, tensor.shape = 0, [0]
    for buffer in buffers - {tensor.buffer for graph in file.model.subgraphs for tensor in graph.tensors}:
        file.model.buffers[buffer].data = None
