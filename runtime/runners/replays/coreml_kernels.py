"""The Core ML operators that coremltools cannot work out itself, written from its descriptions of them.

Each takes the shape of its result, then the operator's inputs by name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from burstport.errors import BurstportError, require

require("coreml", "torch")
import torch  # noqa: E402
from torch.nn import functional as F  # noqa: E402

Shape = tuple[int, ...]


def _expect(known: bool, what: str) -> None:
    if not known:
        raise BurstportError(f"Core ML's {what} cannot be replayed here. Verify this bundle on a Mac.")


def _tensor(array: np.ndarray | None) -> Any:
    if array is None:
        return None
    is_flipped = min(np.asarray(array).strides, default=0) < 0  # along an axis of size 1, NumPy calls that contiguous
    return torch.from_numpy(array.copy() if is_flipped else np.require(array, requirements=["C", "W"]))


def rounded_to_fp16(value: Any) -> np.ndarray:
    """As fp32. PyTorch converts with the processor's own instructions, and NumPy twenty times slower."""
    return _tensor(np.asarray(value, np.float32)).half().float().numpy()


def _padding(pad_type: str, pad: np.ndarray, x: np.ndarray, spans: np.ndarray, strides: np.ndarray) -> list[int]:
    """The padding of a convolution or pooling, in the order that `F.pad` takes."""
    if pad_type in ("valid", "custom"):
        pairs = pad.reshape(-1, 2) * (pad_type == "custom")
    else:
        sizes = np.array(x.shape[2:])
        total = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
        pairs = np.stack([total // 2, total - total // 2], 1)[:, :: -1 if pad_type == "same_lower" else 1]
    return pairs[::-1].ravel().tolist()


def _conv(_: Shape, x: Any, weight: Any, strides: Any, dilations: Any, groups: Any, **rest: Any) -> np.ndarray:
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    padded = F.pad(_tensor(x), _padding(rest["pad_type"], rest["pad"], x, spans, strides))
    settings = strides.tolist(), [0], dilations.tolist(), False, [0], int(groups)
    return torch.convolution(padded, _tensor(weight), _tensor(rest.get("bias")), *settings).numpy()


def _conv_transpose(shape: Shape, x: Any, weight: Any, strides: Any, dilations: Any, **rest: Any) -> np.ndarray:
    _expect(rest["pad_type"] in ("valid", "custom"), "conv_transpose with automatic padding")
    settings = strides.tolist(), [0], dilations.tolist(), True, [0], int(rest["groups"])
    full = torch.convolution(_tensor(x), _tensor(weight), None, *settings)
    starts = rest["pad"][::2] * (rest["pad_type"] == "custom")
    crops = [(-start, start + size - had) for start, size, had in zip(starts, shape[2:], full.shape[2:], strict=True)]
    result = F.pad(full, [int(side) for pair in crops[::-1] for side in pair]).numpy()
    return result + rest["bias"].reshape(-1, *[1] * len(crops)) if "bias" in rest else result


def _windows(shape: Shape, x: Any, fill: float, kernel_sizes: Any, strides: Any, **rest: Any) -> torch.Tensor:
    """Return each pooling window's values along a last axis. Past the padding they are NaN."""
    padded = F.pad(_tensor(x), _padding(rest["pad_type"], rest["pad"], x, kernel_sizes, strides), value=fill)
    padded = F.pad(padded, [side for step in strides[::-1].tolist() for side in (0, step)], value=torch.nan)
    for axis, (size, step) in enumerate(zip(kernel_sizes.tolist(), strides.tolist(), strict=True), 2):
        padded = padded.unfold(axis, size, step).narrow(axis, 0, shape[axis])
    return padded.flatten(len(shape))


def _avg_pool(shape: Shape, x: Any, exclude_padding_from_average: Any, **rest: Any) -> np.ndarray:
    return _windows(shape, x, np.nan if exclude_padding_from_average else 0, **rest).nanmean(-1).numpy()


def _max_pool(shape: Shape, x: Any, **rest: Any) -> np.ndarray:
    windows = _windows(shape, x, -np.inf, **rest)
    return windows.masked_fill(windows.isnan(), -np.inf).amax(-1).numpy()


def _upsample_bilinear(shape: Shape, x: Any, align_corners: Any, **rest: Any) -> np.ndarray:
    _expect(rest.get("half_pixel_centers", not align_corners) != align_corners, "upsample_bilinear from a corner")
    return F.interpolate(_tensor(x), shape[-2:], mode="bilinear", align_corners=bool(align_corners)).numpy()


def _resize_bilinear(shape: Shape, x: Any, sampling_mode: str, **_: Any) -> np.ndarray:
    _expect(sampling_mode in ("STRICT_ALIGN_CORNERS", "UNALIGN_CORNERS"), f"resize_bilinear with {sampling_mode}")
    return _upsample_bilinear(shape, x, align_corners=sampling_mode == "STRICT_ALIGN_CORNERS")


def _resample(_: Shape, x: Any, coordinates: Any, sampling_mode: str, padding_mode: str, **rest: Any) -> np.ndarray:
    """Sample inside the picture only: Core ML's treatment of the border is not documented well enough to copy."""
    inside = rest["align_corners"] and padding_mode == "border" and not (np.abs(coordinates) > 1).any()
    _expect(inside and rest["coordinates_mode"] == "normalized_minus_one_to_one", "resample outside the picture")
    return F.grid_sample(_tensor(x), _tensor(coordinates), sampling_mode, "border", align_corners=True).numpy()


def _along(parameter: np.ndarray, x: np.ndarray, axis: Any) -> np.ndarray:
    return np.reshape(parameter, [-1 if at == axis % x.ndim else 1 for at in range(x.ndim)])


def _quantize(_: Shape, input: Any, scale: Any, output_dtype: str, zero_point: Any = 0, axis: Any = 0) -> np.ndarray:
    limits = np.iinfo(output_dtype)
    return (np.rint(input / _along(scale, input, axis)) + _along(zero_point, input, axis)).clip(limits.min, limits.max)


def _dequantize(_: Shape, input: Any, scale: Any, zero_point: Any = 0, axis: Any = 0) -> np.ndarray:
    return (input.astype(np.float32) - _along(zero_point, input, axis)) * _along(scale, input, axis)


def _batch_norm(
    _: Shape, x: Any, mean: Any, variance: Any, epsilon: Any, gamma: Any = None, beta: Any = None
) -> np.ndarray:
    x, mean, variance, gamma, beta = map(_tensor, (x, mean, variance, gamma, beta))
    return F.batch_norm(x, mean, variance, gamma, beta, eps=float(epsilon)).numpy()


def _instance_norm(_: Shape, x: Any, epsilon: Any, gamma: Any = None, beta: Any = None) -> np.ndarray:
    return F.instance_norm(_tensor(x), weight=_tensor(gamma), bias=_tensor(beta), eps=float(epsilon)).numpy()


def _gelu(_: Shape, x: Any, mode: str) -> np.ndarray:
    """GELU. coremltools has it too, but calls Python for each element."""
    _expect(mode != "SIGMOID_APPROXIMATION", "gelu by a sigmoid")
    return F.gelu(_tensor(x), approximate="none" if mode == "EXACT" else "tanh").numpy()


def _gather_nd(_: Shape, x: Any, indices: Any, batch_dims: Any = 0, **__: Any) -> np.ndarray:
    _expect(not batch_dims, "gather_nd over a batch")
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _scatter_along_axis(_: Shape, data: Any, indices: Any, updates: Any, axis: Any, mode: str, **__: Any) -> np.ndarray:
    """coremltools has it, but overwrites whatever the mode."""
    _expect(mode in ("update", "add"), f"scatter_along_axis with {mode}")
    scatter: Any = torch.scatter_add if mode == "add" else torch.scatter
    return scatter(_tensor(data), int(axis), _tensor(indices).long(), _tensor(updates)).numpy()


def _nearest(shape: Shape, x: Any, **_: Any) -> np.ndarray:
    return F.interpolate(_tensor(x), shape[-2:]).numpy()


def _layer_norm(_: Shape, x: Any, axes: Any, epsilon: Any, gamma: Any = 1, beta: Any = 0) -> np.ndarray:
    axes = tuple(axes % x.ndim)
    along = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    gamma, beta = (np.reshape(part, along) if np.ndim(part) else part for part in (gamma, beta))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * gamma + beta


def _reduction(reduce: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Make a kernel of a NumPy reduction. coremltools' own fail with NumPy 2.4."""
    return lambda _, x, axes=None, **rest: reduce(x, None if axes is None else tuple(axes))


KERNELS: dict[str, Callable[..., np.ndarray]] = {
    # The commonest, which coremltools has too, but at a millisecond a call.
    "add": lambda _, x, y: x + y,
    "exp": lambda _, x: np.exp(x),
    "mul": lambda _, x, y: x * y,
    "reshape": lambda size, /, x, shape: np.reshape(x, size),
    "sub": lambda _, x, y: x - y,
    "transpose": lambda _, x, perm: np.transpose(x, perm),
    "avg_pool": _avg_pool,
    "batch_norm": _batch_norm,
    "cast": lambda _, x, dtype: x,  # every result is cast to its type anyway
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "crop": lambda shape, x, crop_height, crop_width: x[..., crop_height[0] :, crop_width[0] :][
        ..., : shape[-2], : shape[-1]
    ],
    "dequantize": _dequantize,
    "gather_nd": _gather_nd,
    "gelu": _gelu,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "max_pool": _max_pool,
    "pixel_shuffle": lambda _, x, upscale_factor: F.pixel_shuffle(_tensor(x), int(upscale_factor)).numpy(),
    "pixel_unshuffle": lambda _, x, downscale_factor: F.pixel_unshuffle(_tensor(x), int(downscale_factor)).numpy(),
    "quantize": _quantize,
    "reduce_l2_norm": _reduction(lambda x, axes: np.sqrt(np.square(x).sum(axes))),
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("max", "mean", "min", "prod", "sum")},
    "resample": _resample,
    "resize_bilinear": _resize_bilinear,
    "resize_nearest_neighbor": _nearest,
    "scatter_along_axis": _scatter_along_axis,
    "silu": lambda _, x: F.silu(_tensor(x)).numpy(),
    "upsample_bilinear": _upsample_bilinear,
    "upsample_nearest_neighbor": _nearest,
}
