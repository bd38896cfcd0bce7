"""A .tflite that is open for changes, and those that every file needs."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from torch.fx import Node

from burstport.bundle import TensorSpec

from ...graph import aten, module_name

Type = schema.TensorType
OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
INFINITY_STAND_IN = 3.0123e38  # what the converter is given for an infinite constant, where it takes none
STABLEHLO_KERNELS = ("ADD", "AND", "GATHER", "MAXIMUM", "MINIMUM", "MULTIPLY", "PAD", "REDUCE_WINDOW", "SCATTER")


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

    def keep_interface_float(self) -> None:
        """The converter makes an input int8 if only int8 layers read it, and likewise an output that one writes."""
        signature = self.model.signatureDefs[0]
        floats = {}
        for index in dict.fromkeys((*self.graph.inputs, *self.graph.outputs)):
            tensor = self.graph.tensors[index]
            if tensor.type == Type.INT8 and tensor.quantization and tensor.quantization.scale is not None:
                floats[index] = self.add_tensor(tensor.shape, Type.FLOAT32, tensor.name + b";float")
                if index in self.graph.inputs:
                    self.graph.operators.insert(0, self.operator("QUANTIZE", [floats[index]], index))
                else:
                    self.graph.operators.append(self.operator("DEQUANTIZE", [index], floats[index], version=2))
        for port in (*signature.inputs, *signature.outputs):
            port.tensorIndex = floats.get(port.tensorIndex, port.tensorIndex)
        self.graph.inputs = [floats.get(index, index) for index in self.graph.inputs]
        self.graph.outputs = [floats.get(index, index) for index in self.graph.outputs]

    def restore_infinities(self) -> None:
        for tensor in self.graph.tensors:
            buffer = self.model.buffers[tensor.buffer]
            if tensor.type == Type.FLOAT32 and buffer.data is not None:
                values = np.frombuffer(buffer.data, np.float32)
                if (hidden := np.abs(values) == np.float32(INFINITY_STAND_IN)).any():
                    buffer.data = np.where(hidden, np.copysign(np.inf, values), values).view(np.uint8)

    def separate_outputs(self) -> None:
        """Copy an output that is an input, a constant or another output. `CompiledModel` would leave it unwritten."""
        computed = {index for op in self.graph.operators for index in op.outputs}
        for output in self.model.signatureDefs[0].outputs:
            source = output.tensorIndex
            if source not in computed:
                self.graph.operators.append(self.reshape(source, self.graph.tensors[source].shape or []))
                output.tensorIndex = self.graph.operators[-1].outputs[0]
            computed.discard(source)
        self.graph.outputs = [output.tensorIndex for output in self.model.signatureDefs[0].outputs]

    def add_metadata(self, name: str, text: str) -> None:
        entry = schema.MetadataT(name=name, buffer=self.add_buffer(text.encode()))
        self.model.metadata = [*(self.model.metadata or []), entry]

    def modules(self) -> dict[str, str]:
        """The PyTorch module behind each operator, by the name of its first result."""
        return {self.graph.tensors[op.outputs[0]].name.decode(): self.module(op) for op in self.graph.operators}

    def foreign_operators(self) -> Iterator[tuple[str, list[Node]]]:
        """Those that LiteRT has no kernel for. The converter writes them, in silence, where it finds no other form."""
        for op in (op for graph in self.model.subgraphs for op in graph.operators):
            kind = self.kind(op)
            if kind.startswith(("STABLEHLO", "CUSTOM")) and kind.removeprefix("STABLEHLO_") not in STABLEHLO_KERNELS:
                yield kind, self.nodes(op) if op in self.graph.operators else []

    def mend_scatters(self) -> None:
        """The converter writes an ordinary ADD into a scatter's own graph, where the runtime takes only StableHLO's."""
        for scatter in (op for op in self.graph.operators if self.kind(op) == "STABLEHLO_SCATTER"):
            steps = self.model.subgraphs[scatter.builtinOptions2.updateComputationSubgraphIndex].operators or []
            if [self.kind(op) for op in steps] == ["ADD"]:
                steps[0] = self.operator("STABLEHLO_ADD", steps[0].inputs, steps[0].outputs[0])

    def mend_product_shapes(self) -> None:
        """The converter drops a reshape after FULLY_CONNECTED, whose kernel works out its result's shape for itself."""
        for op in [op for op in self.graph.operators if self.kind(op) == "FULLY_CONNECTED"]:
            given, weight, *_, declared = ([*map(int, tensor.shape)] for tensor in self.tensors(op))
            rows = given[:-1] if op.builtinOptions.keepNumDims else [math.prod(given) // weight[1]]
            if [*rows, weight[0]] != declared:
                result, op.outputs = op.outputs[0], [self.add_alias(op.outputs[0], [*rows, weight[0]])]
                reshape = self.reshape(op.outputs[0], declared, result)
                self.graph.operators.insert(self.graph.operators.index(op) + 1, reshape)

    def reshape(self, source: int, sizes: list[int], result: int | None = None) -> Any:
        result = self.add_alias(source, sizes) if result is None else result
        self.graph.tensors[result].buffer = 0
        shape = self.add_tensor([len(sizes)], Type.INT32, b"shape", np.array(sizes, np.int32))
        return self.operator("RESHAPE", [source, shape], result)

    def add_alias(self, source: int, sizes: list[int]) -> int:
        """Add a tensor with another shape, and the same type, qparams and values."""
        self.graph.tensors.append(tensor := copy.copy(self.graph.tensors[source]))
        tensor.shape, tensor.shapeSignature, tensor.name = sizes, None, tensor.name + b";reshaped"
        return len(self.graph.tensors) - 1

    def operator(self, kind: str, sources: list[int], result: int, version: int = 1) -> Any:
        return schema.OperatorT(opcodeIndex=self.code(kind, version), inputs=sources, outputs=[result])

    def code(self, kind: str, version: int) -> int:
        """The index of this version of an operator in the file's table, which gains it if need be."""
        codes, builtin = self.model.operatorCodes, getattr(schema.BuiltinOperator, kind)
        known = [(code.builtinCode, code.version) for code in codes]
        if (builtin, version) in known:
            return known.index((builtin, version))
        codes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(builtin, 127), version=version, builtinCode=builtin)
        )
        return len(known)

    def is_constant(self, index: int) -> bool:
        return self.model.buffers[self.graph.tensors[index].buffer].data is not None

    def add_tensor(self, shape: Iterable[int], kind: int, name: bytes, values: np.ndarray | None = None) -> int:
        buffer = 0 if values is None else self.add_buffer(values.tobytes())
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, buffer=buffer, name=name))
        return len(self.graph.tensors) - 1

    def add_buffer(self, data: bytes) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def kind(self, op: Any) -> str:
        code = self.model.operatorCodes[op.opcodeIndex]
        return OPERATOR_NAMES[flatbuffer_utils.get_builtin_code_from_operator_code(code)]

    def tensors(self, op: Any) -> list[Any]:
        return [self.graph.tensors[index] for index in (*op.inputs, *op.outputs) if index >= 0]

    def nodes(self, op: Any) -> list[Node]:
        parts = b";".join(self.graph.tensors[index].name for index in op.outputs).decode().split(";")
        named = [self.origins[part] for part in parts if part in self.origins]
        return list(dict.fromkeys([*named, *map(_fused_layer, named)]))

    def module(self, op: Any) -> str:
        return next(filter(None, map(module_name, self.nodes(op))), "")


def _fused_layer(node: Node) -> Node:
    """The converter may name a fused layer only after the reshape and the bias that follow it in its module."""
    while node.target in (aten.reshape.default, aten.add.Tensor):
        source = node.all_input_nodes[0]
        if module_name(source) != module_name(node):
            break
        node = source
    return node
