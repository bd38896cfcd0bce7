"""Burstport against stock export and other runtimes, timed in turn in one run, and counted on ARM under QEMU.

python -m benchmarks.speed [CASE ...] [--measure time arm] [--threads N] [--keep DIR] [--update docs/speed.md]
"""

import argparse
import tempfile
from pathlib import Path

import torch

from burstport.errors import BurstportError
from burstport.machine import this_machine

from .cases import CASES, DEFAULT_CASES, GROUPS
from .contest import SUFFIXES, Contest
from .peers import PEERS
from .tables import TITLES, Row, table, updated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join([*GROUPS, *CASES])}")
    parser.add_argument("--targets", nargs="+", default=["executorch", "onnx"], choices=list(SUFFIXES))
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument(
        "--measure", nargs="*", default=["time"], choices=["time", "arm", "arm-quick"], help="with none, only export"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the exports, and reuse them")
    parser.add_argument("--update", type=Path, help="a page whose tables take each row as it is measured")
    options = parser.parse_args()
    cases = [case for name in options.cases for case in GROUPS.get(name, [name])] or DEFAULT_CASES
    if unknown := [case for case in cases if case not in CASES]:
        parser.error(f"there is no case {unknown[0]}")
    torch.set_num_threads(options.threads)
    print(f"{this_machine().chip}, threads: {options.threads}")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for target in options.targets:
            print(f"\n{TITLES[target]}\n\n{table(target, [])}", end="", flush=True)
            for case in cases:
                row = measure(Contest(case, target, folder), options)
                print(table(target, [row.cells()]).splitlines()[-1], flush=True)
                if options.update and (row.ms or row.instructions):
                    page = options.update.read_text(encoding="utf-8")
                    options.update.write_text(updated(page, target, row, CASES), encoding="utf-8")


def measure(contest: Contest, options: argparse.Namespace) -> Row:
    row = Row(contest.case)
    if "stock" not in contest.artifacts:
        row.ms["stock"] = None
    contest.peer_artifacts(options.peers)
    if "time" in options.measure:
        contest.time(row, options.threads, options.peers)
    if {"arm", "arm-quick"} & set(options.measure) and contest.target == "executorch":
        contest.count(row, quick="arm" not in options.measure)
    return row


if __name__ == "__main__":
    try:
        main()
    except BurstportError as error:
        raise SystemExit(str(error)) from error
