"""Walking through more data than fits in memory."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch

from burstport.errors import BurstportError

log = logging.getLogger(__name__)

STEPS_PER_SHARD = 1000

Loaded = TypeVar("Loaded")


class Shards(Generic[Loaded]):
    """Holds about `per_shard` items at a time, chosen by the step. What `load` refuses is named and left out."""

    def __init__(self, items: list[Path], load: Callable[[Path], Loaded], per_shard: int) -> None:
        shuffled = [items[index] for index in np.random.default_rng(0).permutation(len(items))]
        count = -(-len(items) // max(1, per_shard))
        self.shards = [shuffled[first::count] for first in range(count)]
        self.load = load
        self.index: int | None = None
        self.loaded: list[Loaded] = []

    def at(self, step: int) -> list[Loaded]:
        index = step // STEPS_PER_SHARD % len(self.shards)
        if index != self.index:
            self.loaded.clear()
            for shard in self.shards[index:] + self.shards[:index]:
                with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                    self.loaded = [item for item in pool.map(self._try, shard) if item is not None]
                if self.loaded:
                    break
            else:
                raise BurstportError(f"Nothing in {self.shards[0][0].parent} can be used. Mend the files named above.")
            self.index = index
        return self.loaded

    def _try(self, item: Path) -> Loaded | None:
        try:
            return self.load(item)
        except (BurstportError, OSError) as error:
            log.warning("Left out: %s", error)
            return None
