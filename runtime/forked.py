"""Running tiles side by side in copies of this process, for a runtime that holds the GIL.

Whole tiles also share out better than the small operators within one do, and the host's steps keep this process.
"""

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

from burstport.errors import BurstportError

from .runners import Runner

CAN_FORK = sys.platform == "linux"  # macOS's libraries do not survive it, and a new process would import PyTorch again
MAX_WORKERS = 4  # each holds a tile's tensors
MIN_CALLS_PER_WORKER = 4  # each loads the network first

_runner: Runner  # in a worker


@runtime_checkable
class ForkingRunner(Protocol):
    def after_fork(self, threads: int) -> Runner:
        """The same runner for a child process, which has none of its parent's threads."""


def worker_count(threads: int, calls: int) -> int:
    """How many processes should share these calls. With 1, none is worth starting."""
    can_fork = CAN_FORK and not multiprocessing.current_process().daemon  # as a DataLoader's worker is
    return max(1, min(threads, MAX_WORKERS, calls // MIN_CALLS_PER_WORKER)) if can_fork else 1


def map_in_workers(
    load: Callable[[], Runner], workers: int, calls: Iterable[Sequence[np.ndarray]]
) -> Iterator[list[np.ndarray]]:
    """Yield each call's outputs in order. Each worker calls `load` once. It reads ahead in `calls`."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (load,))
    running = deque[Future[list[np.ndarray]]]()
    try:
        for inputs in calls:
            # Python warns that a child may inherit a held lock. These use none of this process's other libraries.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                running.append(pool.submit(_run, inputs))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BrokenProcessPool as error:
        raise BurstportError(
            "A process that ran the network ended abruptly, perhaps for want of memory. Try --threads 1."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(load: Callable[[], Runner]) -> None:
    global _runner
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent answers it
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _runner = load()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return _runner(inputs)
