"""Running tiles side by side in copies of this process, for a runtime that holds the GIL.

Whole tiles also share out better than the small operators within one do, and the host's steps keep this process.
"""

import itertools
import math
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Protocol, runtime_checkable

import numpy as np

from burstport.bundle import TensorSpec
from burstport.errors import BurstportError

from .runners import Runner

CAN_FORK = sys.platform == "linux"  # macOS's libraries do not survive it, and a new process would import PyTorch again
MAX_WORKERS = 4  # each holds a tile's tensors
MIN_CALLS_PER_WORKER = 4  # each loads the network first

# In a worker.
_runner: Runner
_slots: list[Slot]


@runtime_checkable
class ForkingRunner(Protocol):
    def after_fork(self, threads: int) -> Runner:
        """The same runner for a child process, which has none of its parent's threads."""


def worker_count(threads: int, calls: int) -> int:
    """How many processes should share these calls. With 1, none is worth starting."""
    can_fork = CAN_FORK and not multiprocessing.current_process().daemon  # as a DataLoader's worker is
    return max(1, min(threads, MAX_WORKERS, calls // MIN_CALLS_PER_WORKER)) if can_fork else 1


class Slot:
    """The tensors of one call, in memory that children share. A pipe would pass them 64 kB at a time."""

    def __init__(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
        self.inputs, self.outputs = list(map(_shared_array, inputs)), list(map(_shared_array, outputs))


def map_in_workers(
    load: Callable[[], Runner],
    workers: int,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    calls: Iterable[Sequence[np.ndarray]],
) -> Iterator[list[np.ndarray]]:
    """Yield each call's outputs in order. Each worker calls `load` once. It reads ahead in `calls`."""
    slots = [Slot(inputs, outputs) for _ in range(2 * workers + 1)]
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (load, slots))
    running = deque[Future[int]]()

    def oldest() -> list[np.ndarray]:
        return [array.copy() for array in slots[running.popleft().result()].outputs]

    try:
        for at, arrays in zip(itertools.cycle(range(len(slots))), calls):
            _fill(slots[at].inputs, arrays)
            # Python warns that a child may inherit a held lock. These use none of this process's other libraries.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                running.append(pool.submit(_run, at))
            if len(running) == len(slots):
                yield oldest()
        while running:
            yield oldest()
    except BrokenProcessPool as error:
        raise BurstportError(
            "A process that ran the network ended abruptly, perhaps for want of memory. Try --threads 1."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _shared_array(spec: TensorSpec) -> np.ndarray:
    size = math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
    return np.ndarray(spec.shape, spec.dtype, mmap.mmap(-1, max(size, 1)))


def _fill(shared: list[np.ndarray], arrays: Sequence[np.ndarray]) -> None:
    for destination, array in zip(shared, arrays, strict=True):
        np.copyto(destination, array)


def _start(load: Callable[[], Runner], slots: list[Slot]) -> None:
    global _runner, _slots
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent answers it
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _runner, _slots = load(), slots


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(at: int) -> int:
    _fill(_slots[at].outputs, _runner(_slots[at].inputs))
    return at
