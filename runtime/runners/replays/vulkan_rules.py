"""The calls that ExecuTorch's Vulkan partitioner accepts, but that its runtime refuses or computes differently.

Export keeps such a call away from the delegate, and checks the saved graph. The replay refuses a graph that has one.
The rules follow `backends/vulkan/runtime/graph/ops` of ExecuTorch 1.5.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

MAX_TEXTURE_SIDE = 2048  # of a 3-D texture, in texels: ExecuTorch's `small_texture_limits`
TEXEL = 4  # values in one texel
WORKGROUP_ROWS = 4  # rows that one workgroup of a softmax or a reduction works on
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
    return _RULES[operator](args, results) if operator in _RULES else None


def _pooling(args: Sequence[Any], _: Any) -> str | None:
    whole = all(len(x) == 2 for x in args if isinstance(x, list | tuple))
    return None if whole else "the window's size, stride and padding must each be given for both axes"


def _convolution(args: Sequence[Any], _: Any) -> str | None:
    x, weight, bias, stride, padding, dilation, transposed, _, groups = args[:9]
    is_depthwise = not transposed and weight.sizes[:2] == (groups, 1)
    if not weight.is_constant or (bias is not None and not bias.is_constant):
        return "weights must be constants"
    if isinstance(groups, float):
        return "the number of groups was saved as a float"
    if len(x.sizes) == 3:
        return "a 1×1 kernel cannot have groups" if weight.sizes[2] == 1 and groups > 1 else None
    if {len(stride), len(padding), len(dilation)} != {2}:
        return "stride, padding and dilation must each be given for both axes"
    if x.sizes[0] > 1:
        return "the batch must be 1"
    if groups > 1 and not is_depthwise:
        return "only a depthwise convolution can have groups"
    return "a transposed convolution cannot be dilated" if transposed and max(dilation) > 1 else None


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


def _constant_parameters(*places: int) -> Callable[..., str | None]:
    def rule(args: Sequence[Any], _: Any) -> str | None:
        has_them = all(args[at] is not None and args[at].is_constant for at in places)
        return None if has_them and len(args[0].sizes) == 4 else "it needs four axes, and a constant weight and bias"

    return rule


def _unless(is_right: Callable[[Sequence[Any]], Any], objection: str) -> Callable[..., str | None]:
    return lambda args, _: None if is_right(args) else objection


def _always(objection: str) -> Callable[..., str | None]:
    return lambda *_: objection


_RULES: dict[str, Callable[[Sequence[Any], Sequence[Operand]], str | None]] = {
    "aten.avg_pool2d.default": _pooling,
    "aten.max_pool2d.default": _pooling,
    "aten.max_pool2d_with_indices.default": _pooling,
    "aten.convolution.default": _convolution,
    "et_vk.conv_with_clamp.default": _convolution,
    "aten.linear.default": _unless(lambda args: args[1].is_constant, "weights must be constants"),
    "aten._softmax.default": _along_one_axis,
    "aten._log_softmax.default": _along_one_axis,
    "aten.sum.dim_IntList": _along_one_axis,
    "aten.mean.dim": _along_one_axis,
    "aten.amax.default": _along_one_axis,
    "aten.amin.default": _along_one_axis,
    "aten.argmax.default": _unless(lambda args: not args[0].packings, "it cannot read a texture"),
    "aten.argmin.default": _unless(lambda args: not args[0].packings, "it cannot read a texture"),
    "aten.upsample_nearest2d.vec": _nearest,
    "aten.upsample_bilinear2d.vec": _bilinear,
    "aten.native_group_norm.default": _constant_parameters(1, 2),
    "aten._native_batch_norm_legit_no_training.default": _constant_parameters(1, 2, 3, 4),
    "aten.native_layer_norm.default": _unless(
        lambda args: len(args[1]) == 1 and None not in args[2:4], "it needs one axis, a weight and a bias"
    ),
    "aten.div.Tensor_mode": _unless(
        lambda args: args[2] == "floor" and args[0].dtype.is_floating_point, "it only floors a quotient of floats"
    ),
    "aten.eq.Tensor": _unless(lambda args: not args[0].dtype.is_floating_point, "floats within 1e-5 count as equal"),
    "aten.index.Tensor": _unless(lambda args: len(args[1]) == 1, "it can index only the first axis"),
    "aten.pow.Tensor_Tensor": _always("a power of a negative number is undefined"),
    "aten.round.default": _always("the GPU may round a half either way"),
    "aten.logical_not.default": _always("the runtime has no such operator"),
}
