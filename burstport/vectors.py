"""Golden vectors on disk: one .npz file for each case.

A small array is stored as it is, under `input_N` or `output_N`. A large one is packed: rounded to integers, replaced by
differences between neighbours, and deflated. Packing an input loses nothing, since export rounds it before PyTorch
sees it. Packing an output adds noise, far below what its gate allows.
"""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

MIN_PACKED_BYTES = 1_000_000
MAX_DIFFERENCED_AXES = 3


@dataclass(frozen=True)
class Case:
    """Inputs for one entry point, and what PyTorch makes of them. The dicts are keyed by an output's position."""

    name: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    # For each element of an index output, how far it may be off because its scores tie.
    tolerances: dict[int, np.ndarray] = field(default_factory=dict)
    # For an output that was packed, the most that this changed any element.
    rounding_errors: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Rounding:
    """`levels` steps from `origin` to the value farthest from it: evenly spaced, or evenly in their square roots."""

    levels: int
    origin: float = 0.0
    square_root: bool = False  # for linear light, whose shadows need finer steps


# Twice as fine as an 8-bit picture. It is not a power of two, so that fp16 still has to round these inputs.
INPUT_ROUNDING = Rounding(511)


@dataclass(frozen=True)
class _Header:
    shape: list[int]
    rounding: Rounding
    peak: float
    differenced_axes: int  # counted from the last
    max_error: float


def round_input(array: np.ndarray) -> np.ndarray:
    """Round a large input so that it can be packed with no loss. Any other is returned as it is."""
    if not _is_packable(array):
        return array
    return _dequantize(*_quantize(array, INPUT_ROUNDING), INPUT_ROUNDING)


def write_case(case: Case, path: Path, roundings: Sequence[Rounding | None]) -> None:
    """Save a case. `roundings` says how each output may be rounded, or None to keep it exact."""
    arrays: dict[str, Any] = {f"tolerance_{at}": tolerance for at, tolerance in case.tolerances.items()}
    for at, array in enumerate(case.inputs):
        arrays |= _pack(f"input_{at}", array, INPUT_ROUNDING if np.array_equal(round_input(array), array) else None)
    for at, (array, rounding) in enumerate(zip(case.outputs, roundings, strict=True)):
        arrays |= _pack(f"output_{at}", array, rounding)
    # As `np.savez_compressed` does, but at a level that is many times as fast on large arrays of floats.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def read_case(name: str, path: Path, input_count: int, output_count: int) -> Case:
    with np.load(path, allow_pickle=False) as arrays:
        if {f"input_{input_count}", f"output_{output_count}"} & {key.partition(".")[0] for key in arrays}:
            raise ValueError("it holds more tensors than the manifest lists")
        inputs = [_unpack(f"input_{at}", arrays) for at in range(input_count)]
        outputs = [_unpack(f"output_{at}", arrays) for at in range(output_count)]
        tolerances = {at: arrays[f"tolerance_{at}"] for at in range(output_count) if f"tolerance_{at}" in arrays}
    errors = {at: error for at, (_, error) in enumerate(outputs) if error}
    return Case(name, [array for array, _ in inputs], [array for array, _ in outputs], tolerances, errors)


def _is_packable(array: np.ndarray) -> bool:
    return array.dtype == np.float32 and array.nbytes >= MIN_PACKED_BYTES and bool(np.isfinite(array).all())


def _quantize(array: np.ndarray, rounding: Rounding) -> tuple[np.ndarray, float]:
    values = array.astype(np.float64) - rounding.origin
    peak = float(np.abs(values).max()) or 1.0
    values /= peak
    if rounding.square_root:
        values = np.copysign(np.sqrt(np.abs(values)), values)
    return np.rint(values * rounding.levels).astype(np.int32), peak


def _dequantize(integers: np.ndarray, peak: float, rounding: Rounding) -> np.ndarray:
    values = integers / rounding.levels
    if rounding.square_root:
        values *= np.abs(values)
    return (values * peak + rounding.origin).astype(np.float32)


def _pack(name: str, array: np.ndarray, rounding: Rounding | None) -> dict[str, np.ndarray]:
    if rounding is None or not _is_packable(array):
        return {name: array}
    integers, peak = _quantize(array, rounding)
    max_error = float(np.abs(_dequantize(integers, peak, rounding) - array).max())
    forms = [integers]
    for axis in range(1, min(MAX_DIFFERENCED_AXES, array.ndim) + 1):  # smooth pictures gain by each; noise by none
        forms.append(np.diff(forms[-1], axis=-axis, prepend=np.int32(0)))
    axes = int(np.argmin([len(_deflate(_excerpts(form))) for form in forms]))
    data = _deflate(forms[axes])
    header = msgspec.json.encode(_Header(list(array.shape), rounding, peak, axes, max_error))
    return {f"{name}.header": np.frombuffer(header, np.uint8), f"{name}.packed": np.frombuffer(data, np.uint8)}


def _excerpts(integers: np.ndarray) -> np.ndarray:
    """Runs of values from all over a large array, which deflate about as well as the whole."""
    return integers.ravel()[: integers.size // 1024 * 1024].reshape(-1, 1024)[::13]


def _unpack(name: str, arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, float]:
    if name in arrays:
        return arrays[name], 0.0
    header = msgspec.json.decode(arrays[f"{name}.header"].tobytes(), type=_Header)
    integers = _inflate(arrays[f"{name}.packed"].tobytes(), header.shape)
    for axis in range(1, header.differenced_axes + 1):
        integers = integers.cumsum(-axis, dtype=np.int32)
    return _dequantize(integers, header.peak, header.rounding), header.max_error


def _deflate(integers: np.ndarray) -> bytes:
    """Zigzag-code the integers, and deflate all their lowest bytes, then all their second bytes, and so on."""
    unsigned = ((integers << 1) ^ (integers >> 31)).astype("<u4").ravel()
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # looking for repeats in noise only makes it longer
    return compressor.compress(unsigned.view(np.uint8).reshape(-1, 4).T.tobytes()) + compressor.flush()


def _inflate(data: bytes, shape: list[int]) -> np.ndarray:
    planes = np.frombuffer(zlib.decompressobj().decompress(data, 4 * int(np.prod(shape)) + 1), np.uint8)
    unsigned = np.ascontiguousarray(planes.reshape(4, -1).T).view("<i4").reshape(shape)
    return (unsigned >> 1) ^ -(unsigned & 1)
