"""Running the local parts of a network on bands of rows, so that a whole cover fits in memory."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

BAND_PIXELS = 1 << 20  # of the cover
BAND_MULTIPLE = 32  # rows


def in_bands(
    function: Callable[..., Tensor], *inputs: Tensor, stride: int = 4, halo: int = 0, spare: Tensor | None = None
) -> Tensor:
    """`function(*inputs)`, for a function that sees no further than `halo` rows of its first input.

    That input has a position for each `stride` pixels of the cover. The others' heights and the result's are about a
    power of two times its height. A small picture, and any that is being exported, is done in one call.
    Without a halo or gradients, the result may overwrite the input that is named as `spare`.
    """
    height, width = inputs[0].shape[-2:]
    rows = max(1, BAND_PIXELS // (stride * stride * width * BAND_MULTIPLE)) * BAND_MULTIPLE
    if height < 2 * rows or torch.compiler.is_exporting():
        return function(*inputs)
    scales = [2.0 ** round(math.log2(x.shape[-2] / height)) for x in inputs]
    starts, whole = range(0, height - rows + 1, rows), None if torch.is_grad_enabled() else spare
    for start, stop in zip(starts, [*starts[1:], height], strict=True):  # the last band takes the remainder
        top, bottom = max(0, start - halo), min(height, stop + halo)
        part = function(*(x[..., int(top * s) : int(bottom * s), :] for x, s in zip(inputs, scales, strict=True)))
        scale = part.shape[-2] / (bottom - top)
        if whole is None:
            whole = part.new_empty((*part.shape[:-2], int(height * scale), part.shape[-1]))
        kept = part[..., int((start - top) * scale) : int((stop - top) * scale), :]
        whole[..., int(start * scale) : int(stop * scale), :] = kept
    assert whole is not None
    return whole
