"""Export random chains of 3 to 10 operators, and compare each target with eager PyTorch on a new input.

python -m benchmarks.random_graphs --graphs 3000 --log graphs.jsonl    # goes on where the log ends
python -m benchmarks.random_graphs --show SEED                         # the source of one chain

Exits 1 if a result is wrong, an exception is not a refusal, or 1% or more are refused.
"""

import argparse
import functools
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import torch

from burstport.export.targets import TARGET_MODULES, find_target

from .chains import Chain, draw_chain
from .checking import judge, shrink, source_of

BLOCK = 8  # consecutive seeds, which share a precision and are exported together
PRECISIONS = ("fp32", "fp32", "fp16", "fp32", "fp32", "int8", "fp32", "fp32", "fp32", "int8-weights")
MAX_REFUSED = 0.01
KINDS = ("right", "wrong", "exception", "refused")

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


def remaining(seeds: range, targets: Sequence[str], done: set[tuple[int, str]]) -> Iterator[tuple[list[int], str]]:
    for start in range(seeds.start // BLOCK * BLOCK, seeds.stop, BLOCK):
        for target in targets:
            block = [seed for seed in range(start, start + BLOCK) if seed in seeds and (seed, target) not in done]
            if block and precision_of(start) in find_target(target).precisions:
                yield block, target


def summarize(records: list[Record]) -> bool:
    """Print the counts, and say whether they meet the goal."""
    print(f"| target | graphs | {' | '.join(KINDS)} | refused without a line |\n|---|{'--:|' * (len(KINDS) + 2)}")
    met = bool(records)
    for target in dict.fromkeys(record["target"] for record in records):
        own = [record for record in records if record["target"] == target]
        counts = Counter(record["kind"] for record in own)
        vague = sum(x["kind"] == "refused" and not re.search(r"chains\.py:\d+", x["detail"]) for x in own)
        print(f"| {target} | {len(own)} | {' | '.join(str(counts[kind]) for kind in KINDS)} | {vague} |")
        met &= not (counts["wrong"] or counts["exception"] or vague) and counts["refused"] < MAX_REFUSED * len(own)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--graphs", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--targets", nargs="+", default=list(TARGET_MODULES), choices=list(TARGET_MODULES))
    parser.add_argument("--log", type=Path, help="a file of results, one a line. Those already in it are not run again")
    parser.add_argument("--retry", action="store_true", help="run the log's failures again")
    parser.add_argument("--no-shrink", action="store_true", help="report a failure's whole chain, which is quicker")
    parser.add_argument("--show", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.show is not None:
        chain = chain_of(options.show)
        print(f"# {precision_of(options.show)}, on {list(chain.values[0][0].shape)}\n{source_of([chain])}")
        return

    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    results = {(record["seed"], record["target"]): record for record in map(json.loads, lines)}
    done = {key for key, record in results.items() if record["kind"] == "right" or not options.retry}
    seeds, worker = range(options.first, options.first + options.graphs), Worker(not options.no_shrink)
    for block, target in remaining(seeds, options.targets, done):
        records = worker.check(block, target)
        results |= {(record["seed"], target): record for record in records}
        if options.log:
            with options.log.open("a") as log:
                log.write("".join(json.dumps(record) + "\n" for record in records))
        for record in records:
            if record["kind"] != "right":
                print(json.dumps(record), flush=True)
    met = summarize(
        [record for (seed, target), record in results.items() if seed in seeds and target in options.targets]
    )
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
