"""Walking through more data than fits in memory."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError

log = logging.getLogger(__name__)

STEPS_PER_SHARD = 1000
MAX_READERS = 8


class Shards[Loaded]:
    """Holds about `per_shard` items at a time, chosen by the step. What `load` refuses is named and left out."""

    def __init__(self, items: list[Path], load: Callable[[Path], Loaded], per_shard: int, ahead: bool = False) -> None:
        """`ahead` loads the next shard in the background, which takes twice the memory and keeps a GPU busy."""
        shuffled = [items[index] for index in np.random.default_rng(0).permutation(len(items))]
        count = -(-len(items) // max(1, per_shard))
        self.shards = [shuffled[first::count] for first in range(count)]
        self.load = load
        self.background = ThreadPoolExecutor(1) if ahead and count > 1 else None
        self.coming: dict[int, Future[list[Loaded]]] = {}
        self.index: int | None = None
        self.loaded: list[Loaded] = []

    def at(self, step: int) -> list[Loaded]:
        index = step // STEPS_PER_SHARD % len(self.shards)
        if index != self.index:
            self.loaded.clear()
            self.loaded = self.coming[index].result() if index in self.coming else self._read(index)
            self.index, following = index, (index + 1) % len(self.shards)
            if self.background:
                self.coming = {following: self.background.submit(self._read, following)}
        return self.loaded

    def _read(self, index: int) -> list[Loaded]:
        """That shard, or the first after it that has anything readable."""
        for shard in self.shards[index:] + self.shards[:index]:
            with ThreadPoolExecutor(_reader_count()) as pool:
                if loaded := [item for item in pool.map(self._try, shard) if item is not None]:
                    return loaded
        raise BurstportError(f"Nothing in {self.shards[0][0].parent} can be used. Mend the files named above.")

    def _try(self, item: Path) -> Loaded | None:
        try:
            return self.load(item)
        except (BurstportError, OSError) as error:
            log.warning("Left out: %s", error)
            return None


def _reader_count() -> int:
    """This process's share of the cores. `torchrun` sets PyTorch's own thread count to 1, however many there are."""
    return min(max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))), MAX_READERS)
