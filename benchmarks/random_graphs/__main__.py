"""Export random chains of 3 to 10 operators, and compare each target with eager PyTorch on a new input.

python -m benchmarks.random_graphs --graphs 3000 --log graphs.jsonl    # goes on where the log ends
python -m benchmarks.random_graphs --show SEED                         # the source of one chain

Exits 1 if a result is wrong, an exception is not a refusal, or 1% or more are refused.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from burstport.export.targets import TARGET_MODULES, find_target

from .checking import source_of
from .worker import BLOCK, Record, Worker, chain_of, precision_of

MAX_REFUSED = 0.01
KINDS = ("right", "wrong", "exception", "refused")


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
