"""Checking a block of seeds in another process."""

import functools
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import torch

from .chains import Chain, draw_chain
from .checking import judge, shrink

BLOCK = 8  # consecutive seeds, which share a precision and are exported together
PRECISIONS = ("fp32", "fp32", "fp16", "fp32", "fp32", "int8", "fp32", "fp32", "fp32", "int8-weights")

Record = dict[str, Any]


def precision_of(seed: int) -> str:
    return PRECISIONS[seed // BLOCK % len(PRECISIONS)]


@functools.lru_cache(BLOCK)  # each target gets the same block in turn
def chain_of(seed: int) -> Chain:
    return draw_chain(seed, precision_of(seed))


def check_block(seeds: Sequence[int], target: str, shrinking: bool) -> list[Record]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    precision, records = precision_of(seeds[0]), []
    chains = list(map(chain_of, seeds))
    for chain, (kind, detail) in zip(chains, judge(chains, target, precision), strict=True):
        record = {"seed": chain.seed, "target": target, "precision": precision, "kind": kind}
        if kind != "right":
            cause = shrink(chain, target, precision, kind) if shrinking else chain
            steps = ["; ".join([*step.members, *step.lines]) for step in cause.steps]
            record |= {"detail": detail, "shape": list(cause.values[0][0].shape), "steps": steps}
        records.append(record)
    return records


class Worker:
    """Checks run in another process, because a runtime may abort. That counts as an exception."""

    def __init__(self, shrinking: bool) -> None:
        self.pool, self.shrinking = ProcessPoolExecutor(1), shrinking

    def check(self, seeds: Sequence[int], target: str) -> list[Record]:
        try:
            return self.pool.submit(check_block, seeds, target, self.shrinking).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
        if half := len(seeds) // 2:
            return self.check(seeds[:half], target) + self.check(seeds[half:], target)
        identity = {"seed": seeds[0], "target": target, "precision": precision_of(seeds[0])}
        return [identity | {"kind": "exception", "detail": "the process died"}]
