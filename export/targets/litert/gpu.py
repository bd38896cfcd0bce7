"""Rewrites of a .tflite for the GPU delegate, where the converter's own output would not suit it. All are exact."""

from collections import Counter

from ai_edge_litert import schema_py_generated as schema

from burstport.bundle import UndelegatedOp

from ...lowerings.folding import RANK
from .tflite_file import TfliteFile, Type

BROADCASTING = frozenset(
    """
    ADD ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM
    MUL NOT_EQUAL POW SELECT_V2 SQUARED_DIFFERENCE SUB
    """.split()  # noqa: SIM905
)
GPU_OPERATORS = frozenset(
    """
    ABS ADD ADD_N ARG_MAX ATAN2 AVERAGE_POOL_2D BATCH_MATMUL CAST CEIL CONCATENATION CONV_2D COS CUMSUM
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP FLOOR
    FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT
    PACK PAD PADV2 POW PRELU QUANTIZE REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1
    RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT SELECT_V2 SIGN SIN SLICE SOFTMAX
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE
    TRANSPOSE_CONV UNPACK
    """.split()  # noqa: SIM905
)


def suit_to_gpu(file: TfliteFile) -> None:
    _gather_computed_rows(file)
    _keep_top_k_on_the_cpu(file)
    _equalize_ranks(file)
    _split_unit_clamps(file)


def outside_gpu(file: TfliteFile) -> list[UndelegatedOp]:
    """The operators that the GPU delegate is known not to take. Only running it is certain."""
    counts = Counter(
        (file.kind(op), file.module(op))
        for op in file.graph.operators
        if file.kind(op) not in GPU_OPERATORS or any(len(x.shape or []) > RANK for x in file.tensors(op))
    )
    return [UndelegatedOp(*key, count) for key, count in counts.items()]


def _gather_computed_rows(file: TfliteFile) -> None:
    """The GPU delegate crashes on an EMBEDDING_LOOKUP whose table is not a constant."""
    for at, op in enumerate(file.graph.operators):
        if file.kind(op) == "EMBEDDING_LOOKUP" and not file.is_constant(op.inputs[1]):
            file.graph.operators[at] = gather = file.operator("GATHER", op.inputs[::-1], op.outputs[0])
            gather.builtinOptionsType = schema.BuiltinOptions.GatherOptions
            gather.builtinOptions = schema.GatherOptionsT()


def _keep_top_k_on_the_cpu(file: TfliteFile) -> None:
    """The GPU delegate adds each row's number to the indices. It leaves alone any later version of the operator."""
    for code in file.model.operatorCodes:
        if code.builtinCode == schema.BuiltinOperator.TOPK_V2:
            code.version = max(code.version, 2)


def _equalize_ranks(file: TfliteFile) -> None:
    """Give broadcast operands the result's rank. The GPU delegate takes each tensor's first axis for its batch."""
    steps = []
    for op in file.graph.operators:
        rank = len(file.graph.tensors[op.outputs[0]].shape or [])
        for at, index in enumerate(op.inputs if file.kind(op) in BROADCASTING else ()):
            tensor = file.graph.tensors[index]
            if 0 < len(tensor.shape or []) < rank:
                sizes = [1] * (rank - len(tensor.shape)) + tensor.shape
                if not file.is_constant(index):
                    steps.append(file.reshape(index, sizes))
                    op.inputs[at] = steps[-1].outputs[0]
                else:
                    op.inputs[at] = file.add_alias(index, sizes)
        steps.append(op)
    file.graph.operators = steps


def _split_unit_clamps(file: TfliteFile) -> None:
    """The converter makes one operator of any clamp to 0..1, and the GPU delegate lacks it."""
    for at, op in reversed(list(enumerate(file.graph.operators))):
        result = file.graph.tensors[op.outputs[0]]
        if file.kind(op) == "RELU_0_TO_1" and result.type == Type.FLOAT32:
            between = file.add_tensor(result.shape, result.type, result.name + b";relu")
            steps = (
                file.operator("RELU", [op.inputs[0]], between),
                file.operator("RELU_N1_TO_1", [between], op.outputs[0]),
            )
            file.graph.operators[at : at + 1] = steps
