"""Burstport against stock export and eager PyTorch, timed in turn in one run.

python -m benchmarks.speed [CASE ...] [--threads N] [--keep DIR]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from burstport.bundle import Bundle
from burstport.export import export
from burstport.export.eager import run
from burstport.machine import this_machine
from burstport.models import MODELS
from burstport.runtime.devices import Artifact, Host, Plan, run_artifact
from burstport.runtime.runners import find_runner

from .cases import NETWORKS, OPERATORS, YARDSTICK, workload
from .stock import stock_export

SUFFIXES = {"executorch": ".pte", "onnx": ".onnx"}
ROUNDS = 11
MAX_ERROR = 1e-3  # a contender that computes something else is no contender


def medians(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Milliseconds. Each round runs every contender twice and times the second, so that all start equally warm."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            contender()
            start = time.perf_counter()
            contender()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def artifacts(case: str, targets: list[str], folder: Path) -> dict[tuple[str, str], Path]:
    """Ours and stock's for each target, exported unless `folder` has them already."""
    module, inputs = workload(case)
    paths = {}
    for target in targets:
        stem = folder / f"{case.replace(':', '-')}-{target}"
        bundle = Bundle.open(stem) if stem.exists() else export(module, inputs, stem, target)
        paths[target, "ours"], paths[target, "stock"] = bundle.artifacts["forward"], stem.with_suffix(SUFFIXES[target])
        if not paths[target, "stock"].exists():
            stock_export(module.eval(), inputs, target, paths[target, "stock"])
    return paths


def compare(case: str, paths: dict[tuple[str, str], Path], threads: int) -> list[str]:
    """One table row for each target."""
    module, inputs = workload(case)
    arrays, expected = [x.numpy() for x in inputs], run(module.eval(), inputs)[0]
    contenders: dict[str, Callable[[], object]] = {"eager": partial(run, module, inputs)}
    megabytes = {}
    for (target, maker), path in paths.items():
        runner = find_runner(target)(path, threads)
        if np.linalg.norm(runner(arrays)[0] - expected) > MAX_ERROR * np.linalg.norm(expected):
            raise SystemExit(f"{path} does not compute what PyTorch does.")
        contenders[f"{target} {maker}"] = partial(runner, arrays)
        fresh = run_artifact(Host(), Artifact(target, path), [arrays], Plan(iterations=1, threads=threads))
        megabytes[target, maker] = fresh.reply.peak_memory_bytes / 1e6
    ms = medians(contenders)
    rows = []
    for target in dict.fromkeys(target for target, _ in paths):
        ours, stock = ms[f"{target} ours"], ms[f"{target} stock"]
        rate = Bundle.open(paths[target, "ours"].parent).entry("forward").multiply_adds / ours / 1e6
        rows.append(
            f"| `{case}` | {target} | {stock:.1f} | {ours:.1f} | {stock / ours:.2f}× "
            f"| {megabytes[target, 'stock']:.0f} | {megabytes[target, 'ours']:.0f} | {rate:.0f} | {ms['eager']:.1f} |"
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join([*OPERATORS, YARDSTICK, *NETWORKS])}")
    parser.add_argument("--targets", nargs="+", default=list(SUFFIXES), choices=list(SUFFIXES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the exports, and reuse them")
    parser.add_argument("--export-only", action="store_true", help="fill the folder of --keep, and time nothing")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        cases = options.cases or [*OPERATORS, YARDSTICK, *MODELS]
        exported = {case: artifacts(case, options.targets, folder) for case in cases}
        if options.export_only:
            return
        print(f"{this_machine().chip}, threads: {options.threads}\n")
        print(
            "| case | runtime | stock ms | ours ms | speed-up | stock MB | ours MB | ours GMAC/s | eager PyTorch ms |"
        )
        print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
        for case, paths in exported.items():
            print(*compare(case, paths, options.threads), sep="\n", flush=True)


if __name__ == "__main__":
    main()
