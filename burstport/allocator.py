"""Keeping the C allocator from handing memory back to the system between one run of a network and the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h. Left alone, glibc raises these thresholds by itself, to 64 MB and 32 MB.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MAX_MMAP_THRESHOLD = 32 << 20
MAX_KEPT_BYTES = 512 << 20


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Eager PyTorch frees each tensor when it is done, and glibc then has the kernel clear new pages for the next."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD)
    libc.mallopt(M_TRIM_THRESHOLD, MAX_KEPT_BYTES)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 2 * MAX_MMAP_THRESHOLD)
        libc.malloc_trim(0)
