"""What LiteRT's converter gets wrong, or its GPU delegate does not take, in forms that both handle."""

import functools
import math
import operator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional as F

from ...graph import (
    add_call,
    arguments,
    aten,
    blank,
    dtype,
    is_constant,
    is_float,
    only_first_result_used,
    outputs,
    shape,
    value,
)
from ...lowerings import convolutions, folding, layouts, lower
from ...lowerings.folding import RANK
from ...lowerings.rewriting import Lowering, by_formula, lowering, only, trace_in


def _is_layout_change(node: Node) -> bool:
    """Whether it is between NCHW and NHWC. Beside a convolution, the converter's own transpose then cancels it."""
    return node.target is aten.permute.default and tuple(arguments(node)["dims"]) in ((0, 2, 3, 1), (0, 3, 1, 2))


MOVES = (folding.separate_moves, layouts.fuse_layouts(RANK, keep=_is_layout_change), folding.reshape_once)


# The converter takes these with at most four axes too.
refold = replace(
    folding.refold,
    ops=(
        *(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar, aten.where.self, aten.div.Tensor_mode),
        *(aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default, aten.elu.default),
        *(
            form
            for op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge, aten.remainder)
            for form in (op.Tensor, op.Scalar)
        ),
    ),
)


integer_functions = only(
    by_formula(
        "integer-functions", {aten.sign.default: lambda x: x.clamp(-1, 1), aten.abs.default: lambda x: x.maximum(-x)}
    ),
    lambda node: dtype(node) in (torch.int32, torch.int64),
)


@lowering("exclusive-or", aten.logical_xor.default)
def exclusive_or(x: Tensor, y: Tensor) -> Tensor:
    return torch.logical_and(torch.logical_or(x, y), torch.logical_and(x, y).logical_not())


@lowering("single-flips", aten.flip.default, when=lambda node: len(arguments(node)["dims"]) > 1)
def single_flips(x: Tensor, axes: list[int]) -> Tensor:
    """The runtime reverses several axes at once only if they are neighbours."""
    return functools.reduce(lambda x, axis: x.flip(axis), axes, x)


def _has_constant_left(node: Node) -> dict[str, float | None] | None:
    if not is_constant(node.args[0]):
        return None
    left = value(node.args[0])
    is_sum = left.shape[1] == 1 and left.min() == left.max()
    return {"factor": left.max().item() if is_sum else None}


@lowering("constant-right", aten.bmm.default, when=_has_constant_left)
def constant_right(left: Tensor, right: Tensor, *, factor: float | None) -> Tensor:
    """The GPU delegate takes a constant only as the second operand."""
    return (right.mT @ left.mT).mT if factor is None else right.sum(1, keepdim=True) * factor


@lowering("padding-of-four-axes", aten.constant_pad_nd.default, when=lambda node: len(shape(node)) < RANK)
def padding_of_four_axes(x: Tensor, padding: list[int], fill: float) -> Tensor:
    """With fewer, the GPU delegate pads the wrong axes."""
    leading = RANK - x.dim()
    padded = F.pad(x.reshape(*[1] * leading, *x.shape), padding, value=fill)
    return padded.reshape(padded.shape[leading:])


def _could_look_undone(node: Node) -> bool:
    """Whether it has three axes, two of them equally long, and may follow a reshape that drops a batch of one."""
    sizes = shape(node.args[0])
    if len(sizes) != RANK - 1 or len(set(sizes)) == len(sizes):
        return False
    pending, seen = [node], set[Node]()
    while pending:  # the converter moves reshapes past arithmetic
        sources = {x for x in pending.pop().all_input_nodes if isinstance(x.meta["val"], Tensor)} - seen
        pending += [x for x in sources if math.prod(shape(x)) == math.prod(sizes)]
        seen |= sources
    ends_in_four_axes = (source.target is aten.topk.default for x in seen for source in x.all_input_nodes)
    return any(shape(x) == (1, *sizes) for x in seen) or any(ends_in_four_axes)


@lowering("permute-of-four-axes", aten.permute.default, when=_could_look_undone)
def permute_of_four_axes(x: Tensor, order: list[int]) -> Tensor:
    """The converter removes two transposes around such a reshape, if their sizes alone suggest that they cancel."""
    moved = x.reshape(1, *x.shape).permute(0, *(axis % x.dim() + 1 for axis in order))
    return moved.reshape(moved.shape[1:])


def _has_constant_first(node: Node) -> bool:
    return isinstance(node.args[0], Node) and is_constant(node.args[0]) and len(shape(node)) > 1 and not node.kwargs


# The converter moves these past a transpose, and on the way swaps their operands if the first is a constant.
constant_second = only(
    by_formula(
        "constant-second",
        {
            aten.sub.Tensor: lambda constant, x, _: x * -1 + constant,
            aten.div.Tensor: lambda constant, x: x.maximum(constant).minimum(constant) / x,
        },
    ),
    _has_constant_first,
)


def _negate_broadcast(node: Node) -> Node | None:
    """The converter makes a bare broadcast of a product with ones or a sum with zeros, and loses its transpose."""
    operands = sorted(node.all_input_nodes, key=is_constant)
    if len(operands) != 2 or not is_constant(operands[1]) or node.kwargs or not is_float(node):
        return None
    neutral = int(node.target is aten.mul.Tensor)
    if math.prod(shape(operands[0])) == math.prod(shape(node)) or not (value(operands[1]) == neutral).all():
        return None
    return trace_in(node, lambda x, constant: (x * torch.full_like(constant, -1)).neg(), tuple(operands))


negated_broadcast = Lowering(
    "negated-broadcast", (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor), _negate_broadcast
)


def _has_odd_groups(node: Node) -> bool:
    given = arguments(node)
    (outputs, inputs, *_), groups = shape(given["weight"]), given["groups"]
    return not given["transposed"] and groups > 1 and inputs > 1 and bool(inputs % 4 or outputs // groups % 4)


@lowering("separate-groups", aten.convolution.default, when=_has_odd_groups)
def separate_groups(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """The GPU delegate crashes on groups whose channels are no multiple of 4."""
    *geometry, groups = settings
    parts = zip(
        x.chunk(groups, 1), weight.chunk(groups), [None] * groups if bias is None else bias.chunk(groups), strict=True
    )
    return torch.cat([aten.convolution(*part, *geometry, 1) for part in parts], 1)


def _is_sparse_transposed(node: Node) -> bool:
    given = arguments(node)
    return given["transposed"] and max(given["groups"], *given["dilation"]) > 1


# LiteRT's transposed convolution has neither groups nor dilation.
zero_insertion = lowering("zero-insertion", aten.convolution.default, when=_is_sparse_transposed)(
    convolutions.insert_zeros
)


def _has_odd_padding(node: Node) -> bool:
    given = arguments(node)
    crops_past_kernel = any(map(operator.ge, given["padding"], shape(given["weight"])[2:], strict=False))
    return given["transposed"] and (any(given["output_padding"]) or crops_past_kernel)


@lowering("cropped-transposed", aten.convolution.default, when=_has_odd_padding)
def cropped_transposed(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """The converter fills output padding with zeros, where PyTorch computes it, and refuses padding past the kernel."""
    stride, padding, dilation, _, extra, groups = settings
    zeros = [0] * len(stride)
    whole = torch.convolution(x, weight, bias, stride, zeros, dilation, True, zeros, groups)
    for axis, (pad, more) in enumerate(zip(padding, extra, strict=True), 2):
        whole = whole.narrow(axis, pad, whole.shape[axis] - 2 * pad + more)
    return whole


@lowering("scaled-layer-norm", aten.native_layer_norm.default, when=only_first_result_used)
def scaled_layer_norm(
    x: Tensor, sizes: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    """Divide each row by its peak first. The converter writes the norm out, and in fp16 a square overflows from 256."""
    rows = x.reshape(1, 1, -1, math.prod(sizes))
    centred = rows - rows.mean(3, keepdim=True)
    peak = centred.abs().amax(3, keepdim=True).clamp(min=math.sqrt(eps))
    scaled, floor = centred / peak, x.new_full((), math.sqrt(eps)) / peak
    rows = scaled * ((scaled * scaled).mean(3, keepdim=True) + floor * floor).rsqrt()
    rows = rows if weight is None else rows * weight.reshape(1, 1, 1, -1)
    return [(rows if bias is None else rows + bias.reshape(1, 1, 1, -1)).reshape(x.shape)]


def fold_interface(program: GraphModule) -> None:
    """Merge the leading axes of inputs and outputs, down to the four that the GPU delegate takes. Mutates `program`."""

    def folded(node: Node) -> list[int]:
        return [math.prod(shape(node)[: 1 - RANK]), *shape(node)[1 - RANK :]]

    graph = program.graph
    inputs = graph.find_nodes(op="placeholder")
    for node in (node for node in inputs if len(shape(node)) > RANK):
        sizes, users = list(shape(node)), list(node.users)
        node.meta["val"] = blank(node).reshape(folded(node))
        with graph.inserting_after(inputs[-1]):
            unfolded = add_call(graph, aten.reshape.default, (node, sizes), users[0] if users else node)
        for user in users:
            user.replace_input_with(node, unfolded)
    with graph.inserting_before(graph.output_node()):
        results = [
            add_call(graph, aten.reshape.default, (x, folded(x)), x) if len(shape(x)) > RANK else x
            for x in outputs(program)
        ]
    graph.output_node().args = (results,)
    for node in graph.nodes:
        node.meta.pop("lowered_by", None)
    lower(program, MOVES)
