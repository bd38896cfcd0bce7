"""Reading each layer's precision back out of a saved artifact, with no help from the manifest.

Each reader returns {output channels: precision}, so a network under test gives every layer its own width.
"""

import importlib.resources
import json
import re
import subprocess

import numpy as np

FLOATS = {"float16": "fp16", "float32": "fp32"}


def _precision(activation, weight):
    """Name a layer's precision from the types in which it reads its input and stores its weights."""
    if weight in ("int8", "palette"):
        return "palettized" if weight == "palette" else "int8" if "int8" in activation else "int8-weights"
    return FLOATS[activation]


def from_onnx(artifact):
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(artifact)).graph
    tensors = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}
    types = {name: x.elem_type for name, x in tensors.items()} | {x.name: x.data_type for x in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}

    def stored(name):
        while name in makers and makers[name].op_type in ("DequantizeLinear", "Transpose"):
            name = makers[name].input[0]
        return onnx.helper.tensor_dtype_to_np_dtype(types[name]).name

    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    return {
        tensors[x.output[0]].shape.dim[1 if x.op_type == "Conv" else -1].dim_value: _precision(
            *map(stored, x.input[:2])
        )
        for x in layers
    }


def from_core_ml(artifact):
    from burstport.runtime.runners.replays.coreml import CoreMLReplay

    return _from_mil(CoreMLReplay(artifact, 1).function)


def _from_mil(function):
    from coremltools.converters.mil.mil import types

    compressed = {"dequantize": "int8", "constexpr_affine_dequantize": "int8", "constexpr_lut_to_dense": "palette"}

    def stored(var):
        return compressed.get(var.op and var.op.op_type) or np.dtype(types.nptype_from_builtin(var.dtype)).name

    layers = [op for op in function.operations if op.op_type in ("conv", "linear")]
    return {op.weight.shape[0]: _precision(stored(op.x), stored(op.weight)) for op in layers}


def from_core_ai(artifact):
    from coreai.authoring import AIModelAsset

    text = str(AIModelAsset.load(artifact).program)
    lines = re.findall(r"(%\w+) = coreai\.([\w.]+)(.*)tensor<((?:\d+x)*)(\w+)>$", text, re.MULTILINE)
    made = {name: (op, re.findall(r"%\w+", rest), sizes.split("x")[:-1], kind) for name, op, rest, sizes, kind in lines}
    compressed = {"dequantize": "int8", "blockwise_shift_scale": "int8", "lut_to_dense": "palette"}

    def stored(name):
        if name not in made:  # an input
            return "float32"
        op, operands, _, kind = made[name]
        if op in ("pad", "reshape", "transpose", "expand_dims"):
            return stored(operands[0])
        return compressed.get(op) or kind.replace("f", "float")

    layers = [line for line in made.values() if line[0].endswith(("conv2d", "matmul"))]
    return {int(sizes[1 if op == "conv2d" else -1]): _precision(*map(stored, xs[:2])) for op, xs, sizes, _ in layers}


def from_litert(artifact):
    """A GPU chooses the type of float activations, so a float layer goes by how its weights are stored."""
    from ai_edge_litert.schema_py_generated import TensorType
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model(str(artifact))
    graph, names = model.subgraphs[0], {code: name.lower() for name, code in vars(TensorType).items() if name.isupper()}
    steps = [(flatbuffer_utils.opcode_to_name(model, op.opcodeIndex), op) for op in graph.operators]
    expanded = {op.outputs[0]: op.inputs[0] for kind, op in steps if kind == "DEQUANTIZE"}
    found = {}
    for op in (op for kind, op in steps if kind in ("CONV_2D", "FULLY_CONNECTED")):
        source, weights = graph.tensors[op.inputs[0]], graph.tensors[expanded.get(op.inputs[1], op.inputs[1])]
        found[weights.shape[0]] = FLOATS.get(names[weights.type]) or _precision(names[source.type], names[weights.type])
    return found


def _from_program(artifact, read_delegate):
    """Read a .pte: each delegate's layers, and those that run on the CPU."""
    from executorch.exir import schema
    from executorch.exir.tensor import get_scalar_type

    from burstport.executorch_internals import deserialize_pte_binary

    program = deserialize_pte_binary(artifact.read_bytes()).program
    plan, found = program.execution_plan[0], {}
    for step in (instruction.instr_args for instruction in plan.chains[0].instructions):
        if isinstance(step, schema.DelegateCall):
            delegate = plan.delegates[step.delegate_index]
            found |= read_delegate(program.backend_delegate_data[delegate.processed.index].data)
        elif plan.operators[step.op_index].name in ("aten::convolution", "aten::addmm"):
            result = plan.values[step.args[-1]].val
            found[result.sizes[1]] = FLOATS[str(get_scalar_type(result.scalar_type)).removeprefix("torch.")]
    return found


def from_xnnpack(artifact):
    from executorch.backends.xnnpack import serialization
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader

    # A dynamically quantized input arrives as a float, and is rounded inside the layer.
    names = {"fp16": "float16", "fp32": "float32", "qdint8": "float32", "qint8": "int8", "qcint8": "int8"}

    def read(payload):
        header, saved = XNNHeader.from_bytes(payload[: XNNHeader.EXPECTED_LENGTH]), artifact.parents[1] / "xnnpack.bin"
        saved.write_bytes(payload[header.flatbuffer_offset :][: header.flatbuffer_size])
        flatc = importlib.resources.files("executorch") / "data/bin/flatc"
        schema = importlib.resources.files(serialization) / "schema.fbs"
        options = ["--json", "--strict-json", "--defaults-json", "--raw-binary", "-o", saved.parent]
        subprocess.run([flatc, *options, schema, "--", saved], check=True)
        graph = json.loads(re.sub(r"\binf\b", "Infinity", saved.with_suffix(".json").read_text()))
        values = [x["xvalue_union"].get("tensor_value", x["xvalue_union"]) for x in graph["xvalues"]]
        types = {x["id_out"]: names.get(x["datatype"].removeprefix("xnn_datatype_")) for x in values}
        widths = {x["id_out"]: x["dims"][0] for x in values if x["dims"]}
        layers = [x["xnode_union"] for x in graph["xnodes"] if "filter_id" in x["xnode_union"]]
        return {widths[x["filter_id"]]: _precision(types[x["input1_id"]], types[x["filter_id"]]) for x in layers}

    return _from_program(artifact, read)


def from_vulkan(artifact):
    from burstport.runtime.runners.replays.vulkan_graph import read_graph

    def read(payload):
        graph, found = read_graph(payload), {}
        for call in graph.chain:
            if any(word in call.name for word in ("conv", "linear", "addmm")):
                result = graph.values[call.args[-1]].value
                stored = type(result).__annotations__["datatype"](result.datatype).name.lower()
                found[result.dims[1 if "conv" in call.name else -1]] = FLOATS.get(stored, stored)
        return found

    return _from_program(artifact, read)


def from_core_ml_delegate(artifact):
    from burstport.runtime.runners.replays.delegates import open_core_ml_payload

    return _from_program(artifact, lambda payload: _from_mil(open_core_ml_payload(payload)[0].function))


def outside_the_delegates(artifact):
    return _from_program(artifact, lambda payload: {})


READERS = {
    "executorch": from_xnnpack,
    "executorch-vulkan": from_vulkan,
    "executorch-coreml": from_core_ml_delegate,
    "coreml": from_core_ml,
    "coreai": from_core_ai,
    "litert": from_litert,
    "onnx": from_onnx,
    "tensorrt": from_onnx,
}
