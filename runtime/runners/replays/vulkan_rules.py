"""The calls that ExecuTorch's Vulkan partitioner accepts, but that its runtime refuses or computes differently.

Export keeps such a call away from the delegate, and checks the saved graph. The replay refuses a graph that has one.
The rules come from running ExecuTorch 1.5's backend on a software GPU, and from `backends/vulkan/runtime/graph/ops`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

MAX_TEXTURE_SIDE = 2048  # of a 3-D texture, in texels: ExecuTorch's `small_texture_limits`
MAX_WEIGHTS_SIDE = 4096  # of the 2-D texture that holds a kernel: all that Vulkan promises
MAX_WORKGROUPS = 65_535  # along each axis of a dispatch: all that Vulkan promises, and all that an Adreno has
MAX_THREADS = 64 * MAX_WORKGROUPS  # of a shader that lays them along one axis
MIN_SOFTMAX_LENGTH = 4  # the shader takes the maximum of this many places, whether or not the axis has them
TEXEL = 4  # values in one texel
WORKGROUP_ROWS = 4  # rows that one workgroup of a softmax or a reduction works on
TILED_KERNELS = ((3, 3), (5, 5))  # the depthwise kernels that have shaders of their own
PACKINGS = (0, 1, 2)  # a texel's values lie along the width, the height or the channels


@dataclass(frozen=True)
class Operand:
    """A tensor argument or result of a call."""

    sizes: tuple[int, ...]
    dtype: torch.dtype
    is_constant: bool
    packings: tuple[int, ...]  # those that its texture has or may get; none for a buffer


def texture_extents(sizes: Sequence[int], packing: int) -> list[int]:
    """The width, height and depth in texels. The depth holds the channels of each picture of a batch in turn."""
    *extents, batch = [*reversed(sizes), 1, 1, 1, 1][:4]
    extents[packing] = math.ceil(extents[packing] / TEXEL)
    return [*extents[:2], extents[2] * batch]


def possible_packings(sizes: Sequence[int]) -> tuple[int, ...]:
    """The packings in which a tensor fits in a texture. With none, the delegate must keep it in a buffer."""
    return tuple(x for x in PACKINGS if len(sizes) <= 4 and max(texture_extents(sizes, x)) <= MAX_TEXTURE_SIDE)


def fills_workgroups(sizes: Sequence[int], axis: int, packings: Sequence[int]) -> bool:
    """Whether a softmax or reduction along `axis` leaves no workgroup partly empty.

    Its shader groups rows along the longer of the other two sides. Threads with no row return before a `barrier()`,
    which makes the others' results undefined.
    """
    side = len(sizes) - 1 - axis
    extents = (texture_extents(sizes, packing) for packing in packings)
    return all(max(x[(side + 1) % 3], x[(side + 2) % 3]) % WORKGROUP_ROWS == 0 for x in extents)


def find_objection(operator: str, args: Sequence[Any], results: Sequence[Operand]) -> str | None:
    """Say what would go wrong with a call, or return None. `args` are all of its arguments, in the schema's order."""
    tensors = [x for x in (*args, *results) if isinstance(x, Operand)]
    for x in tensors:
        if not x.is_constant and not set(x.packings) <= set(possible_packings(x.sizes)):
            return f"a tensor of {list(x.sizes)} needs a texture longer than {MAX_TEXTURE_SIDE:,} on a side"
    if operator.startswith(("et_vk.q8ta_", "quantized_decomposed.")) and torch.float16 in {x.dtype for x in tensors}:
        return "the int8 shaders have no fp16 variants"
    if any(isinstance(x, float) and math.isnan(x) for x in args):
        return "NaN cannot be saved as an argument"
    objection = _RULES[operator](args, results) if operator in _RULES else None
    return objection or (_too_many_workgroups(operator, args, results[0]) if results else None)


def _too_many_workgroups(operator: str, args: Sequence[Any], result: Operand) -> str | None:
    """Most texture shaders spread their threads over three axes. These do not, and the backend never checks."""
    if operator.startswith(_SPREAD_DISPATCHES):
        return None
    threads = math.prod(result.sizes)
    if not result.packings:
        threads = 64 * math.prod(args[0].sizes[:-1]) if operator in _ONE_WORKGROUP_A_ROW else threads
    elif operator in _CONVOLUTIONS and args[1].sizes[1] > 1:
        threads = 2 * math.prod(result.sizes[2:]) if args[1].sizes[2:] == (1, 1) else 0
    elif operator in (*_CONVOLUTIONS, "aten.cat.default"):
        threads = max(math.prod(texture_extents(result.sizes, packing)) for packing in result.packings)
    else:
        return None
    if threads <= MAX_THREADS:
        return None
    return f"a result of {list(result.sizes)} needs over {MAX_WORKGROUPS:,} workgroups in a row. Use a smaller tile"


def is_too_long_to_copy(x: Operand) -> bool:
    """Whether the shader that copies a delegate call's input or output would need too many workgroups."""
    return not x.packings and math.prod(x.sizes) > MAX_THREADS


def reads_spare_lanes(operator: str, shapes: Sequence[Sequence[int]]) -> bool:
    """Whether a call on tensors of these `shapes` sums over an axis that does not fill its last texel."""
    place, axis = READ_SPARE_LANES[operator]
    return (operator not in _CONVOLUTIONS or shapes[1][:2] != (shapes[0][1], 1)) and shapes[place][axis] % TEXEL > 0


def lacks_depthwise_shader(weight: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> bool:
    return tuple(stride) != tuple(dilation) and tuple(weight[2:]) not in TILED_KERNELS


def _pooling(args: Sequence[Any], _: Any) -> str | None:
    whole = all(len(x) == 2 for x in args if isinstance(x, list | tuple))
    return None if whole else "the window's size, stride and padding must each be given for both axes"


def _convolution(args: Sequence[Any], _: Any) -> str | None:
    x, weight, bias, stride, padding, dilation, transposed, _, groups = args[:9]
    is_depthwise = not transposed and weight.sizes[:2] == (groups, 1)
    if not _are_constants([weight, bias]):
        return "weights must be constants"
    if isinstance(groups, float):
        return "the number of groups was saved as a float"
    if not _kernel_fits(weight.sizes, transposed, is_depthwise):
        return f"a kernel of {list(weight.sizes)} is too long for a texture"
    if len(x.sizes) == 3:
        is_plain = weight.sizes[2] > 1 or (groups, *stride, *padding) == (1, 1, 0)
        return None if is_plain else "a kernel of width 1 cannot have groups, a stride or padding"
    if {len(stride), len(padding), len(dilation)} != {2}:
        return "stride, padding and dilation must each be given for both axes"
    if x.sizes[0] > 1:
        return "the batch must be 1"
    if groups > 1 and not is_depthwise:
        return "only a depthwise convolution can have groups"
    if is_depthwise and lacks_depthwise_shader(weight.sizes, stride, dilation):
        return "a depthwise kernel must be 3×3 or 5×5, unless its stride equals its dilation"
    if is_depthwise and any(padding) and weight.sizes[2:] not in TILED_KERNELS:
        return "a depthwise kernel that is not 3×3 or 5×5 takes the wrong weights beside the padding"
    return "a transposed convolution cannot be dilated" if transposed and max(dilation) > 1 else None


def _kernel_fits(sizes: Sequence[int], transposed: bool, is_depthwise: bool) -> bool:
    if math.prod(sizes[2:]) == 1 and not transposed:  # the backend moves these to a buffer by itself
        return True
    if len(sizes) == 3:
        return PACKINGS[-1] in possible_packings(sizes)
    outputs, inputs = (math.ceil(n / TEXEL) for n in (sizes[1::-1] if transposed else sizes[:2]))
    # On a Mali, or with 128 outputs or more, a dense kernel is laid out as one matrix instead.
    as_matrix = [] if transposed or is_depthwise else [outputs * TEXEL, inputs * sizes[2] * sizes[3]]
    return max(inputs * TEXEL * sizes[3], outputs * sizes[2], *as_matrix) <= MAX_WEIGHTS_SIDE


def _along_one_axis(args: Sequence[Any], _: Any) -> str | None:
    x, rank = args[0], len(args[0].sizes)
    axes = [args[1]] if isinstance(args[1], int | float) else args[1] or range(rank)
    if len(axes) != 1 or not rank:
        return "it must work along exactly one axis"
    axis = int(axes[0]) % rank
    if rank > 4 or (x.packings and rank == 4 and (axis == 0 or (axis == 1 and x.sizes[0] > 1))):
        return "it cannot work along the batch, or along the channels of a batch"
    if not fills_workgroups(x.sizes, axis, x.packings):
        return f"the rows of {list(x.sizes)} do not fill its workgroups, so the result is undefined"
    return None


def _softmax(args: Sequence[Any], results: Sequence[Operand]) -> str | None:
    objection = _along_one_axis(args, results)
    if not objection and args[0].packings and args[0].sizes[args[1]] < MIN_SOFTMAX_LENGTH:
        return f"along fewer than {MIN_SOFTMAX_LENGTH} values, it gives 0 where all are far below 0"
    return objection


def _binary(_: Any, results: Sequence[Operand]) -> str | None:
    return None if results[0].sizes else "the result needs at least one axis"


def _floor_division(args: Sequence[Any], results: Sequence[Operand]) -> str | None:
    floors_floats = args[2] == "floor" and args[0].dtype.is_floating_point
    return _binary(args, results) if floors_floats else "it only floors a quotient of floats"


def _cast(_: Any, results: Sequence[Operand]) -> str | None:
    return None if results[0].dtype.itemsize > 1 else "no shader converts to a boolean or a byte"


def _nearest(args: Sequence[Any], results: Sequence[Operand]) -> str | None:
    if any(after % before for before, after in zip(args[0].sizes, results[0].sizes, strict=True)):
        return "it picks other pixels than PyTorch does, unless it enlarges by a whole number"
    return _whole_scale(args[0], args[2], results[0])


def _bilinear(args: Sequence[Any], results: Sequence[Operand]) -> str | None:
    if args[2] and 1 in results[0].sizes[-2:]:
        return "with aligned corners, a side of 1 divides by zero"
    return _whole_scale(args[0], args[3], results[0])


def _whole_scale(x: Operand, factors: Sequence[float] | None, result: Operand) -> str | None:
    sides = zip(x.sizes[-2:], factors or (), result.sizes[-2:], strict=False)
    return "each side times its scale must be whole" if any(a * factor != b for a, factor, b in sides) else None


def _are_constants(parameters: Sequence[Operand | None]) -> bool:
    return all(x is None or x.is_constant for x in parameters)


def _constant_parameters(*places: int) -> Callable[..., str | None]:
    def rule(args: Sequence[Any], _: Any) -> str | None:
        has_them = all(args[at] is not None and args[at].is_constant for at in places)
        return None if has_them and len(args[0].sizes) == 4 else "it needs four axes, and a constant weight and bias"

    return rule


def _unless(is_right: Callable[[Sequence[Any]], Any], objection: str) -> Callable[..., str | None]:
    return lambda args, _: None if is_right(args) else objection


def _always(objection: str) -> Callable[..., str | None]:
    return lambda *_: objection


UNARY_OPERATORS = (
    *("abs", "clamp", "cos", "exp", "gelu", "hardshrink", "hardswish", "hardtanh", "leaky_relu", "log10", "neg"),
    *("relu", "rsqrt", "sigmoid", "sin", "sqrt", "tanh"),
)
BINARY_OPERATORS = (
    *(f"{name}.Tensor" for name in ("add", "sub", "mul", "div", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or")),
    *(f"{name}.default" for name in ("minimum", "logical_and", "logical_or")),
)
_CONVOLUTIONS = ("aten.convolution.default", "et_vk.conv_with_clamp.default")
# Where a side is not a multiple of four, its last texel has spare lanes. Most shaders compute on those too, and these
# can make them infinite or NaN. Layers multiply them by zero weights, which spreads the NaN. Division clears them.
SPOIL_SPARE_LANES = (*(f"aten.{name}.default" for name in ("exp", "log10", "rsqrt", "sqrt")), "aten.pow.Tensor_Scalar")
CLEAR_SPARE_LANES = ("aten.div.Tensor", "aten.linear.default", *_CONVOLUTIONS)
# The place of the operand that each sums over, and that operand's axis.
READ_SPARE_LANES = dict.fromkeys(_CONVOLUTIONS, (0, 1)) | {
    "aten.linear.default": (0, -1),
    "aten.mm.default": (0, -1),
    "aten.bmm.default": (0, -1),
    "aten.addmm.default": (1, -1),
}
_REDUCTIONS = ("aten.sum.dim_IntList", "aten.mean.dim", "aten.amax.default", "aten.amin.default")
_SOFTMAXES = ("aten._softmax.default", "aten._log_softmax.default")
_ARG_REDUCTIONS = ("aten.argmax.default", "aten.argmin.default")
_ONE_WORKGROUP_A_ROW = (*_REDUCTIONS, *_SOFTMAXES, *_ARG_REDUCTIONS, "aten.native_layer_norm.default")
# Even into a buffer. `clone` moves a tensor between a texture and a buffer.
_SPREAD_DISPATCHES = ("aten.clone.", "et_vk.q8ta_", "quantized_decomposed.")

_RULES: dict[str, Callable[[Sequence[Any], Sequence[Operand]], str | None]] = {
    **{
        f"aten.{name}.default": _unless(lambda args: len(args[0].sizes) <= 4, "it takes at most four axes")
        for name in UNARY_OPERATORS
    },
    **{f"aten.{name}": _binary for name in BINARY_OPERATORS},
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(_REDUCTIONS, _along_one_axis),
    **dict.fromkeys(_SOFTMAXES, _softmax),
    **dict.fromkeys(_ARG_REDUCTIONS, _unless(lambda args: not args[0].packings, "it cannot read a texture")),
    "aten.avg_pool2d.default": _pooling,
    "aten.max_pool2d.default": _pooling,
    "aten.max_pool2d_with_indices.default": _pooling,
    "aten.linear.default": _unless(lambda args: _are_constants(args[1:3]), "weights must be constants"),
    "aten.upsample_nearest2d.vec": _nearest,
    "aten.upsample_bilinear2d.vec": _bilinear,
    "aten.native_group_norm.default": _constant_parameters(1, 2),
    "aten._native_batch_norm_legit_no_training.default": _constant_parameters(1, 2, 3, 4),
    "aten.native_layer_norm.default": _unless(
        lambda args: len(args[1]) == 1 and None not in args[2:4] and _are_constants(args[2:4]),
        "it needs one axis, and a constant weight and bias",
    ),
    "aten.div.Tensor_mode": _floor_division,
    "aten._to_copy.default": _cast,
    "dim_order_ops._to_dim_order_copy.default": _cast,
    "aten.embedding.default": _unless(lambda args: args[0].is_constant, "the table must be a constant"),
    "aten.gather.default": _unless(lambda args: args[1] >= 0, "it misreads an axis that is counted from the end"),
    "aten.slice_copy.Tensor": _unless(
        lambda args: (args[2] or 0) >= -args[0].sizes[args[1]], "it cannot start before the first place"
    ),
    "aten.constant_pad_nd.default": _unless(
        lambda args: args[0].dtype != torch.bool or args[2] in (0, 1), "it pads a mask only with 0 or 1"
    ),
    "aten.eq.Tensor": _always("floats within 1e-5 count as equal, and integers have no shader"),
    "aten.index.Tensor": _always("it reads zeros at a negative index"),
    "aten.pow.Tensor_Tensor": _always("a power of a negative number is undefined"),
    "aten.round.default": _always("the GPU may round a half either way"),
    "aten.logical_not.default": _always("the runtime has no such operator"),
}
