"""Keeping the C allocator from handing memory back to the system between one run of a network and the next.

Eager PyTorch frees each tensor when it is done, and glibc then has the kernel clear new pages for the next.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h. Left alone, glibc raises these thresholds by itself, to 64 MB and 32 MB.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
MAX_MMAP_THRESHOLD = 32 << 20
MAX_KEPT_BYTES = 512 << 20


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keep a bounded amount, and return it afterwards."""
    _set({M_MMAP_THRESHOLD: MAX_MMAP_THRESHOLD, M_TRIM_THRESHOLD: MAX_KEPT_BYTES})
    try:
        yield
    finally:
        if libc := _set({M_TRIM_THRESHOLD: 2 * MAX_MMAP_THRESHOLD}):
            libc.malloc_trim(0)


def keep_all_freed_memory() -> None:
    """For training, where every step needs the same again. Faulting it in takes up to a fifth of a step on a CPU."""
    _set({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**31 - 1})


def _set(options: dict[int, int]) -> ctypes.CDLL | None:
    """Returns glibc, or None where the C library is another."""
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    for option, value in options.items():
        libc.mallopt(option, value)
    return libc
