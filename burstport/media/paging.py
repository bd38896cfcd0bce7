"""Holding a very large picture in a temporary file, with only the rows that are in use in memory."""

import math
import mmap
import os
import tempfile

import numpy as np

from burstport.errors import BurstportError

MAX_RESIDENT_BYTES = 600_000_000


class _PictureFile(mmap.mmap):
    """Told apart from a caller's own mapping, which could be private, and lose its values when paged out."""


def empty_picture(shape: tuple[int, ...], dtype: type | np.dtype) -> np.ndarray:
    """`np.empty`, or for a large picture an array on a nameless file, which goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MAX_RESIDENT_BYTES or not hasattr(os, "posix_fallocate"):
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a disk that filled later would end the process with SIGBUS
            return np.ndarray(shape, dtype, _PictureFile(file.fileno(), size))
    except OSError as error:
        raise BurstportError(
            f"The result needs {size / 1e9:.1f} GB in {tempfile.gettempdir()} ({error.strerror}). "
            "Set TMPDIR to a folder with room, or pass --crop."
        ) from error


def page_out(picture: np.ndarray) -> None:
    """Give back the memory of an `empty_picture` that is on a file. It keeps its values."""
    if isinstance(picture.base, _PictureFile):
        picture.base.madvise(mmap.MADV_DONTNEED)
