"""Discrete Fourier transforms of a fixed size, as products of real matrices."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .folding import sides
from .windows import pad_axis

MAX_DENSE = 512  # a longer transform is split into shorter ones


class Pair(NamedTuple):
    """A complex tensor as two real ones. `imag` is None for a real tensor."""

    real: Tensor
    imag: Tensor | None

    def times(self, other: Pair, product: Callable[[Tensor, Tensor], Tensor] = torch.mul) -> Pair:
        real = product(self.real, other.real)
        if self.imag is None or other.imag is None:
            if self.imag is not None:
                return Pair(real, product(self.imag, other.real))
            return Pair(real, None if other.imag is None else product(self.real, other.imag))
        imag = product(self.real, other.imag) + product(self.imag, other.real)
        return Pair(real - product(self.imag, other.imag), imag)

    def map(self, function: Callable[[Tensor], Tensor]) -> Pair:
        return Pair(function(self.real), None if self.imag is None else function(self.imag))

    def parts(self) -> tuple[Tensor, Tensor]:
        return self.real, torch.zeros_like(self.real) if self.imag is None else self.imag


def _constant(values: np.ndarray, like: Pair) -> Pair:
    # Rounding leaves sin(π) at 1e-16. Exact zeros keep real coefficients real, and so their phase defined.
    parts = (np.where(np.abs(part) < 1e-12, 0, part) for part in (values.real, values.imag))
    return Pair(*(torch.from_numpy(part).to(like.real.dtype) for part in parts))


def _roots(rows: int, columns: int, size: int, sign: int) -> np.ndarray:
    return np.exp(sign * 2j * np.pi * (np.outer(np.arange(rows), np.arange(columns)) % size) / size)


def _transform_rows(x: Pair, size: int, sign: int, count: int) -> Pair:
    """The first `count` coefficients of each row's transform. Rows shorter than `size` end in implied zeros."""
    length = x.real.shape[1]
    if size <= MAX_DENSE:
        return x.times(_constant(_roots(length, count, size, sign), x), torch.mm)
    short, long = sides(size)
    if short == 1:
        return _by_chirp(x, size, sign, count)
    # Cooley and Tukey: transform the columns of a (short, long) table, turn each value, and transform the rows.
    x = x.map(lambda part: pad_axis(part, 1, 0, size - length).reshape(-1, short, long).mT.reshape(-1, short))
    x = _transform_rows(x, short, sign, short).map(lambda part: part.reshape(-1, long, short).mT)
    x = x.times(_constant(_roots(short, long, size, sign), x)).map(lambda part: part.reshape(-1, long))
    x = _transform_rows(x, long, sign, long)
    return x.map(lambda part: part.reshape(-1, short, long).mT.reshape(-1, size)[:, :count])


def _by_chirp(x: Pair, size: int, sign: int, count: int) -> Pair:
    """Bluestein's method for a prime size: a convolution with a chirp, computed by transforms of a power of two."""
    padded, length = 2 ** math.ceil(math.log2(2 * size - 1)), x.real.shape[1]
    chirp = np.exp(sign * 1j * np.pi * (np.arange(size) ** 2 % (2 * size)) / size)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * size + 1), chirp[:0:-1]]).conj()
    spectrum = _transform_rows(x.times(_constant(chirp[:length], x)), padded, -1, padded)
    convolved = _transform_rows(spectrum.times(_constant(np.fft.fft(kernel) / padded, x)), padded, 1, count)
    return convolved.times(_constant(chirp[:count], x))


def _transform(x: Pair, axis: int, size: int, sign: int, count: int) -> Pair:
    others = x.real.movedim(axis, -1).shape[:-1]
    rows = x.map(lambda part: part.movedim(axis, -1).reshape(others.numel(), -1))
    return _transform_rows(rows, size, sign, count).map(lambda part: part.reshape(*others, count).movedim(-1, axis))


def _normalized(x: Pair, sizes: Sequence[int], normalization: int) -> Pair:
    """ATen's `normalization` is 0, 1 or 2, for dividing by nothing, √n or n."""
    return x.map(lambda part: part * math.prod(sizes) ** (-normalization / 2))


def complex_to_complex(x: Pair, axes: list[int], normalization: int, forward: bool) -> Pair:
    sizes = [x.real.shape[axis] for axis in axes]
    for axis, size in zip(axes, sizes, strict=True):
        x = _transform(x, axis, size, -1 if forward else 1, size)
    return _normalized(x, sizes, normalization)


def real_to_complex(x: Pair, axes: list[int], normalization: int, one_sided: bool) -> Pair:
    sizes = [x.real.shape[axis] for axis in axes]
    x = _transform(x, axes[-1], sizes[-1], -1, sizes[-1] // 2 + 1 if one_sided else sizes[-1])
    return _normalized(complex_to_complex(x, axes[:-1], 0, True), sizes, normalization)


def complex_to_real(x: Pair, axes: list[int], normalization: int, size: int) -> Tensor:
    """The missing half of the spectrum mirrors the given half, so it doubles that half's real part."""
    x, half = complex_to_complex(x, axes[:-1], 0, False), size // 2 + 1
    weights = torch.tensor([1 if 2 * at % size == 0 else 2 for at in range(half)], dtype=x.real.dtype)
    x = x.map(lambda part: (part.movedim(axes[-1], -1)[..., :half] * weights).movedim(-1, axes[-1]))
    x = _transform(x, axes[-1], size, 1, size)
    return _normalized(x, [x.real.shape[axis] for axis in axes], normalization).real
