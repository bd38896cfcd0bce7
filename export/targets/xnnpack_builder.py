"""Adding XNNPACK's own operators to a delegate's graph, for the forms that take many of them for one layer."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate

import numpy as np
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import CONSTANT_TENSOR_ALIGNMENT
from executorch.backends.xnnpack.utils.xnnpack_constants import UINT64_MAX, XNN_INVALID_VALUE_ID

MAX_CONCAT_INPUTS = 5
_CONCATENATIONS = {
    2: schema.XNNConcatenate2,
    3: schema.XNNConcatenate3,
    4: schema.XNNConcatenate4,
    5: schema.XNNConcatenate5,
}
_PLAIN_GEOMETRY = {
    **{f"padding_{side}": 0 for side in ("top", "right", "bottom", "left")},
    **{f"adjustment_{axis}": 0 for axis in ("height", "width")},
    **{f"{setting}_{axis}": 1 for setting in ("subsampling", "dilation") for axis in ("height", "width")},
}

type Clamp = schema.OutputMinMax


@dataclass(frozen=True)
class Value:
    """A float32 tensor of the graph."""

    id: int
    shape: tuple[int, ...]


def _once[**P](method: Callable[Concatenate[GraphBuilder, P], Value]) -> Callable[Concatenate[GraphBuilder, P], Value]:
    """Give a repeated call the first one's result, and add no operator."""

    def call(builder: GraphBuilder, /, *args: P.args, **kwargs: P.kwargs) -> Value:
        if (key := (method, repr((args, kwargs)))) not in builder._results:
            builder._results[key] = method(builder, *args, **kwargs)
        return builder._results[key]

    return call


class GraphBuilder:
    """Each method appends operators to `graph`, and returns their result. `data` is the delegate's `NamedDataStore`."""

    def __init__(self, graph: schema.XNNGraph, data: Any) -> None:
        self.graph, self.data, self.debug_handle = graph, data, 0
        self._results: dict[tuple[object, ...], Value] = {}
        self._constants: dict[tuple[str, tuple[int, ...]], Value] = {}

    def existing(self, number: int) -> Value:
        return Value(number, tuple(self.graph.xvalues[number].xvalue_union.dims))

    def constant(self, array: np.ndarray) -> Value:
        data = np.asarray(array, np.float32).tobytes()
        key = hashlib.sha256(data).hexdigest()
        if (key, array.shape) not in self._constants:
            self.data.add_named_data(key, data, alignment=CONSTANT_TENSOR_ALIGNMENT)
            self.graph.constant_data.append(schema.ConstantDataOffset(UINT64_MAX, len(data), key))
            self._constants[key, array.shape] = self._value(array.shape, len(self.graph.constant_data) - 1)
        return self._constants[key, array.shape]

    def add(self, a: Value, b: Value) -> Value:
        return self._binary(schema.XNNAdd, a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self._binary(schema.XNNSubtract, a, b)

    def scale(self, x: Value, factor: float) -> Value:
        return self._binary(schema.XNNMultiply, x, self.constant(np.array([factor])))

    def clamp(self, x: Value, limits: Clamp) -> Value:
        result = self._node(schema.XNNClamp, x.shape, input_id=x.id)
        self.graph.xnodes[-1].output_min_max = limits
        return result

    def reshape(self, x: Value, *sizes: int) -> Value:
        """This copies nothing, provided that `x` and the result have one reader each."""
        shape = tuple(math.prod(x.shape) // -math.prod(sizes) if size == -1 else size for size in sizes)
        if shape == x.shape:
            return x
        return self._node(schema.XNNStaticReshape, shape, num_dims=len(shape), new_shape=list(shape), input_id=x.id)

    @_once
    def narrow(self, x: Value, spans: dict[int, range]) -> Value:
        whole = [spans.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        if (shape := tuple(map(len, whole))) == x.shape:
            return x
        offsets = [span.start for span in whole]
        return self._node(
            schema.XNNStaticSlice, shape, num_dims=len(shape), offsets=offsets, sizes=list(shape), input_id=x.id
        )

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        """More than five parts take several steps, so some of them are copied twice."""
        parts = list(parts)
        joined = 0
        while len(parts) > MAX_CONCAT_INPUTS:
            count = min(MAX_CONCAT_INPUTS, len(parts) - MAX_CONCAT_INPUTS + 1)
            at = joined if joined + count <= len(parts) else 0
            parts[at : at + count], joined = [self.concatenate(parts[at : at + count], axis)], at + 1
        if len(parts) == 1:
            return parts[0]
        shape = tuple(sum(x.shape[axis] for x in parts) if at == axis else n for at, n in enumerate(parts[0].shape))
        numbers = [x.id for x in parts] + [XNN_INVALID_VALUE_ID] * (MAX_CONCAT_INPUTS - len(parts))
        inputs = {f"input{at}_id": number for at, number in enumerate(numbers, 1)}
        return self._node(_CONCATENATIONS[len(parts)], shape, axis=axis, **inputs)

    @_once
    def filter(
        self, x: Value, axis: int, taps: Sequence[float], *, step: int, gap: int, before: int, count: int
    ) -> Value:
        """Filter each channel of NHWC along axis 1 or 2: result[n] = Σ taps[k] · x[n·step + k·gap − before]."""
        after = max(0, (count - 1) * step + (len(taps) - 1) * gap + 1 - before - x.shape[axis])
        kernel = np.repeat(taps, x.shape[3]).reshape(1, *((-1, 1) if axis == 1 else (1, -1)), x.shape[3])
        shape = tuple(count if at == axis else size for at, size in enumerate(x.shape))
        along, start, end = ("height", "top", "bottom") if axis == 1 else ("width", "left", "right")
        geometry = {f"subsampling_{along}": step, f"dilation_{along}": gap}
        geometry |= {f"padding_{start}": before, f"padding_{end}": after}
        return self._convolution(schema.XNNDepthwiseConv2d, x, self.constant(kernel), None, shape, x.shape[3], geometry)

    def convolve(self, x: Value, kernel: Value, bias: np.ndarray | None, groups: int, side_padding: int = 0) -> Value:
        """Convolve NHWC with a constant `kernel` of (outputs, 1, width, inputs)."""
        shape = (*x.shape[:2], x.shape[2] + 2 * side_padding - kernel.shape[2] + 1, kernel.shape[0])
        geometry = {"padding_left": side_padding, "padding_right": side_padding}
        return self._convolution(schema.XNNConv2d, x, kernel, bias, shape, groups, geometry)

    def finish(self, result: Value) -> None:
        """Make the last operator write to `result`, in place of the value that it returned."""
        self.graph.xvalues.pop()
        self.graph.xnodes[-1].xnode_union.output_id = result.id

    def _convolution(
        self,
        kind: Any,
        x: Value,
        kernel: Value,
        bias: np.ndarray | None,
        shape: tuple[int, ...],
        groups: int,
        geometry: dict[str, int],
    ) -> Value:
        return self._node(
            kind,
            shape,
            **_PLAIN_GEOMETRY | geometry,
            kernel_height=kernel.shape[1],
            kernel_width=kernel.shape[2],
            groups=groups,
            group_input_channels=x.shape[3] // groups,
            group_output_channels=shape[3] // groups,
            input1_id=x.id,
            filter_id=kernel.id,
            bias_id=XNN_INVALID_VALUE_ID if bias is None else self.constant(bias).id,
        )

    def _binary(self, kind: Any, a: Value, b: Value) -> Value:
        return self._node(kind, np.broadcast_shapes(a.shape, b.shape), input1_id=a.id, input2_id=b.id)

    def _node(self, kind: Any, shape: tuple[int, ...], **fields: Any) -> Value:
        result = self._value(shape)
        self.graph.xnodes.append(schema.XNode(kind(**fields, output_id=result.id, flags=0), self.debug_handle))
        return result

    def _value(self, shape: tuple[int, ...], constant: int = 0) -> Value:
        number, fp32 = len(self.graph.xvalues), schema.XNNDatatype.xnn_datatype_fp32
        tensor = schema.XNNTensorValue(fp32, len(shape), list(shape), constant, XNN_INVALID_VALUE_ID, 0, number)
        self.graph.xvalues.append(schema.XValue(tensor))
        return Value(number, tuple(shape))
