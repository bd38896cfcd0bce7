"""`fold`, which runtimes lack or get wrong where its windows overlap."""

import math

from torch import Tensor

from ..graph import aten
from .rewriting import lowering
from .windows import pad_axis


def _add_windows(x: Tensor, step: int, dilation: int, padding: int, length: int) -> Tensor:
    """(outer, size, windows, inner) -> (outer, length, inner), in as many sums as windows overlap."""
    outer, size, count, inner = x.shape
    x = pad_axis(x.reshape(outer, size, 1, -1), 2, 0, dilation - 1).reshape(outer, -1, count, inner)
    blocks = math.ceil(x.shape[1] / step)
    parts = pad_axis(x, 1, 0, blocks * step - x.shape[1]).split(step, 1)
    shifted = [pad_axis(part.transpose(1, 2), 1, at, blocks - 1 - at) for at, part in enumerate(parts)]
    total = sum(shifted[1:], shifted[0]).reshape(outer, -1, inner)[:, padding : padding + length]
    return pad_axis(total, 1, 0, length - total.shape[1])


@lowering("overlap-add", aten.col2im.default)
def overlap_add(
    x: Tensor, size: list[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Tensor:
    rows, columns = (
        (size[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1) // stride[axis] + 1
        for axis in (0, 1)
    )
    planes = x.reshape(-1, kernel[1], rows, columns).transpose(2, 3)
    planes = _add_windows(planes, stride[1], dilation[1], padding[1], size[1])
    planes = planes.reshape(-1, kernel[0], size[1], rows).transpose(2, 3)
    return _add_windows(planes, stride[0], dilation[0], padding[0], size[0]).reshape(*x.shape[:-2], -1, *size)
