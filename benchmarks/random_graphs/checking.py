"""Exporting chains, judging them, and shrinking a failure to the steps that cause it."""

import bisect
import runpy
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from burstport.errors import BurstportError
from burstport.export import export
from burstport.runtime import load
from burstport.runtime.parity.reference import read_graph

from .chains import HEADER, Chain, relative_error


class Verdict(NamedTuple):
    kind: Literal["right", "wrong", "refused", "exception"]
    detail: str = ""


class SideBySide(nn.ModuleList):
    """Several chains as one network, each with its own input and output. That shares an export's fixed cost."""

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [chain(x) for chain, x in zip(self, inputs, strict=True)]


def source_of(chains: Sequence[Chain]) -> str:
    steps = (step.source(f"Step{n}_{at}") for n, chain in enumerate(chains) for at, step in enumerate(chain.steps))
    return HEADER + "".join(steps)


def build(chains: Sequence[Chain], folder: Path) -> nn.Module:
    """The network comes from a real file, so that a refusal can name its line."""
    path = folder / "chains.py"
    path.write_text(source_of(chains))
    classes = runpy.run_path(str(path))
    parts = ([classes[f"Step{n}_{at}"]() for at in range(len(chain.steps))] for n, chain in enumerate(chains))
    return SideBySide(nn.Sequential(*steps) for steps in parts).eval()


def judge(chains: Sequence[Chain], target: str, precision: str) -> list[Verdict]:
    """One verdict for each chain. If they cannot be exported together, each half is tried on its own."""
    traced, judged, *calibration = zip(*(chain.values[0] for chain in chains), strict=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            network, samples = build(chains, Path(folder)), [traced, *calibration] if calibration else None
            bundle = export(network, traced, Path(folder, "bundle"), target, precision, calibration=samples)
            read_graph(bundle.folder / bundle.entry("forward").reference)  # it must be able to judge new inputs
            results = load(bundle, threads=1)(*(x.numpy() for x in judged))
    except Exception as error:
        if half := len(chains) // 2:
            return judge(chains[:half], target, precision) + judge(chains[half:], target, precision)
        if not isinstance(error, BurstportError):
            return [Verdict("exception", "".join(traceback.format_exception(error, limit=-2)))]
        # Export's own check stopped a wrong bundle, but the conversion was still wrong.
        return [Verdict("wrong" if "as PyTorch does" in str(error) else "refused", str(error))]
    errors = (
        relative_error(torch.tensor(x.copy()), chain.values[-1][1]) for x, chain in zip(results, chains, strict=True)
    )
    return [
        Verdict("right") if error <= chain.tolerance else Verdict("wrong", f"{error:.2g} against {chain.tolerance:.2g}")
        for error, chain in zip(errors, chains, strict=True)
    ]


def shrink(chain: Chain, target: str, precision: str, kind: str) -> Chain:
    """Find, by bisection, the first step at which `chain` fails in this way, and then the last that it may start at."""

    def fails(start: int, end: int) -> bool:
        return judge([chain.part(start, end)], target, precision)[0].kind == kind

    end = 1 + bisect.bisect_left(range(1, len(chain.steps)), True, key=lambda end: fails(0, end))
    shortest = range(end - 1, 0, -1)
    at = bisect.bisect_left(shortest, True, key=lambda start: fails(start, end))
    return chain.part(shortest[at] if at < len(shortest) else 0, end)
