"""Finishing a .tflite: its names, the storage of its weights, and the precision that a GPU may run it in."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from torch.fx import Node

from burstport.bundle import TensorSpec, UndelegatedOp

from ..graph import module_name
from ..quantization.half import MAX_FP16
from ..quantization.tags import float_type_of, is_pinned_to_fp32, quantization_of

Type = schema.TensorType
OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")  # weights are the second input of each
FP16_DEQUANTIZE_VERSION = 3
# The versions that added per-channel int8 weights beside a float input, which the layer quantizes on each call.
HYBRID_VERSIONS = {"CONV_2D": 5, "FULLY_CONNECTED": 12}
GPU_RANK = 4
GPU_OPERATORS = frozenset(
    """
    ABS ADD ADD_N ARG_MAX ATAN2 AVERAGE_POOL_2D BATCH_MATMUL CAST CEIL CONCATENATION CONV_2D COS CUMSUM
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD
    FULLY_CONNECTED GATHER GELU GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND
    LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT PACK PAD
    PADV2 POW PRELU QUANTIZE REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT SELECT_V2 SIGN SIN SLICE SOFTMAX
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TILE TOPK_V2 TRANSPOSE
    TRANSPOSE_CONV UNPACK
    """.split()  # noqa: SIM905
)


class TfliteFile:
    """The converter's result, open for changes. `origins` has the node behind each part of a tensor's name."""

    def __init__(self, content: bytes, origins: dict[str, Node]) -> None:
        self.model, self.origins = flatbuffer_utils.read_model_from_bytearray(content), origins
        self.graph = self.model.subgraphs[0]
        self.graph.operators = self.graph.operators or []
        self.model.operatorCodes = self.model.operatorCodes or []

    def to_bytes(self) -> bytes:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    def name_interface(self, inputs: list[TensorSpec], outputs: list[TensorSpec]) -> None:
        """Give the signature the manifest's names and order. The converter numbers them, and sorts those as text."""
        signature = self.model.signatureDefs[0]
        for tensors, specs in ((signature.inputs, inputs), (signature.outputs, outputs)):
            tensors.sort(key=lambda tensor: int(tensor.name.rpartition(b"_")[2]))
            for tensor, spec in zip(tensors, specs, strict=True):
                tensor.name = spec.name

    def separate_outputs(self) -> None:
        """Copy an output that is an input, a constant or another output. `CompiledModel` would leave it unwritten."""
        computed = {index for op in self.graph.operators for index in op.outputs}
        for output in self.model.signatureDefs[0].outputs:
            source = output.tensorIndex
            if source not in computed:
                tensor = self.graph.tensors[source]
                sizes = np.array(tensor.shape or [], np.int32)
                output.tensorIndex = self._add_tensor(sizes, tensor.type, tensor.name + b";copy")
                shape = self._add_tensor(sizes.shape, Type.INT32, b"shape", sizes)
                self.graph.operators.append(self._operator("RESHAPE", [source, shape], output.tensorIndex))
            computed.discard(source)
        self.graph.outputs = [output.tensorIndex for output in self.model.signatureDefs[0].outputs]

    def add_metadata(self, name: str, text: str) -> None:
        entry = schema.MetadataT(name=name, buffer=self._add_buffer(text.encode()))
        self.model.metadata = [*(self.model.metadata or []), entry]

    def modules(self) -> dict[str, str]:
        """The PyTorch module behind each operator, by the name of its first result."""
        return {self.graph.tensors[op.outputs[0]].name.decode(): self._module(op) for op in self.graph.operators}

    def outside_gpu(self) -> list[UndelegatedOp]:
        """The operators that the GPU delegate is known not to take. Only running it is certain."""
        counts = Counter(
            (self._kind(op), self._module(op))
            for op in self.graph.operators
            if self._kind(op) not in GPU_OPERATORS or any(len(x.shape or []) > GPU_RANK for x in self._tensors(op))
        )
        return [UndelegatedOp(*key, count) for key, count in counts.items()]

    def foreign_operators(self) -> Iterator[tuple[str, list[Node]]]:
        """Those that are not built in. The converter writes them where it finds no LiteRT form, and says nothing."""
        for op in (op for graph in self.model.subgraphs for op in graph.operators):
            if self._kind(op).startswith(("STABLEHLO", "CUSTOM")):
                yield self._kind(op), self._nodes(op) if op in self.graph.operators else []

    def split_unit_clamps(self) -> None:
        """The converter makes one operator of any clamp to 0..1, and the GPU delegate lacks it."""
        for at, op in reversed(list(enumerate(self.graph.operators))):
            result = self.graph.tensors[op.outputs[0]]
            if self._kind(op) == "RELU_0_TO_1" and result.type == Type.FLOAT32:
                between = self._add_tensor(result.shape, result.type, result.name + b";relu")
                steps = (
                    self._operator("RELU", [op.inputs[0]], between),
                    self._operator("RELU_N1_TO_1", [between], op.outputs[0]),
                )
                self.graph.operators[at : at + 1] = steps

    def shrink_weights(self) -> None:
        """Store each float layer's weights in the type that it is tagged with."""
        shrunk: dict[tuple[int, int], int] = {}  # layers may share weights
        for layer in [op for op in self.graph.operators if self._kind(op) in LAYERS]:
            index, kind = layer.inputs[1], self._weight_type(layer)
            tensor = self.graph.tensors[index]
            data = self.model.buffers[tensor.buffer].data
            if kind == Type.FLOAT32 or tensor.type != Type.FLOAT32 or data is None:
                continue
            if (index, kind) not in shrunk:
                weights = np.frombuffer(data, np.float32).reshape(tensor.shape)
                if kind == Type.FLOAT16 and np.abs(weights).max() > MAX_FP16:
                    continue
                shrunk[index, kind] = (self._add_half if kind == Type.FLOAT16 else self._add_int8)(weights, tensor.name)
            layer.inputs[1] = shrunk[index, kind]
            if kind == Type.INT8:
                code = self.model.operatorCodes[layer.opcodeIndex]
                code.version = max(code.version, HYBRID_VERSIONS[self._kind(layer)])
                if self._kind(layer) == "FULLY_CONNECTED":
                    layer.builtinOptions.asymmetricQuantizeInputs = True
        self._drop_unused({index for index, _ in shrunk})

    def _weight_type(self, layer: Any) -> int:
        nodes = self._nodes(layer)
        if self._kind(layer) in HYBRID_VERSIONS and any(quantization_of(node) == "int8-weights" for node in nodes):
            return Type.INT8
        is_half = any(float_type_of(node) == "fp16" for node in nodes) and not any(map(is_pinned_to_fp32, nodes))
        return Type.FLOAT16 if is_half else Type.FLOAT32

    def _add_half(self, weights: np.ndarray, name: bytes) -> int:
        """Add fp16 weights and a DEQUANTIZE of them, which delegates do once, while loading."""
        stored = self._add_tensor(weights.shape, Type.FLOAT16, name + b"_fp16", weights.astype(np.float16))
        expanded = self._add_tensor(weights.shape, Type.FLOAT32, name + b"_expanded")
        self.graph.operators.insert(0, self._operator("DEQUANTIZE", [stored], expanded, FP16_DEQUANTIZE_VERSION))
        return expanded

    def _add_int8(self, weights: np.ndarray, name: bytes) -> int:
        """The weights are whole multiples of the plan's scales already, so this finds those again."""
        peaks = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True)
        scales = np.where(peaks > 0, peaks / 127, 1).astype(np.float32)
        index = self._add_tensor(weights.shape, Type.INT8, name + b"_int8", np.rint(weights / scales).astype(np.int8))
        qparams = schema.QuantizationParametersT(scale=scales.ravel(), zeroPoint=[0] * scales.size)
        self.graph.tensors[index].quantization = qparams
        return index

    def _drop_unused(self, indices: set[int]) -> None:
        """Empty those of these constants that nothing reads any longer. Removing one would renumber all tensors."""
        buffers = set()
        for index in indices - {*self.graph.outputs, *(x for op in self.graph.operators for x in op.inputs)}:
            tensor = self.graph.tensors[index]
            buffers.add(tensor.buffer)
            tensor.buffer, tensor.shape = 0, [0]
        for buffer in buffers - {tensor.buffer for graph in self.model.subgraphs for tensor in graph.tensors}:
            self.model.buffers[buffer].data = None

    def _operator(self, kind: str, sources: list[int], result: int, version: int = 1) -> Any:
        codes, builtin = self.model.operatorCodes, getattr(schema.BuiltinOperator, kind)
        if not (found := [code for code in codes if code.builtinCode == builtin]):
            codes += (found := [schema.OperatorCodeT(deprecatedBuiltinCode=builtin, builtinCode=builtin)])
        found[0].version = max(found[0].version, version)
        return schema.OperatorT(opcodeIndex=codes.index(found[0]), inputs=sources, outputs=[result])

    def _add_tensor(self, shape: Iterable[int], kind: int, name: bytes, values: np.ndarray | None = None) -> int:
        buffer = 0 if values is None else self._add_buffer(values.tobytes())
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, buffer=buffer, name=name))
        return len(self.graph.tensors) - 1

    def _add_buffer(self, data: bytes) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def _kind(self, op: Any) -> str:
        code = self.model.operatorCodes[op.opcodeIndex]
        return OPERATOR_NAMES[flatbuffer_utils.get_builtin_code_from_operator_code(code)]

    def _tensors(self, op: Any) -> list[Any]:
        return [self.graph.tensors[index] for index in (*op.inputs, *op.outputs) if index >= 0]

    def _nodes(self, op: Any) -> list[Node]:
        parts = self.graph.tensors[op.outputs[0]].name.decode().split(";")
        return [self.origins[part] for part in parts if part in self.origins]

    def _module(self, op: Any) -> str:
        return next(filter(None, map(module_name, self._nodes(op))), "")
