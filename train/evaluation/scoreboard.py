"""Scores of several methods in several cases, gathered picture by picture."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

REPORT_VERSION = 1
NETWORK = "network"

Scores = dict[str, float]
Distance = Callable[[np.ndarray, np.ndarray], float]  # between (H, W, 3) pictures in [0, 1]


@dataclass(frozen=True)
class Options:
    quick: bool = False  # the main case alone, and PSNR alone
    lpips: bool = True
    shot: float = 2e-3
    stops_under: float = 0.0
    seed: int = 0
    limit: int | None = None  # pictures


class Scoreboard:
    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self.scores: dict[tuple[str, str], list[Scores]] = defaultdict(list)
        self.comparisons: dict[str, tuple[tuple[str, str], tuple[str, str]]] = {}

    def add(self, case: str, method: str, scores: Scores) -> None:
        self.scores[case, method].append(scores)
        if method != NETWORK:
            self.comparisons[f"{case}: over {method}"] = (case, NETWORK), (case, method)

    def compare(self, case: str, other: str) -> None:
        """Also report what the network gains in `case` over itself in `other`."""
        self.comparisons[f"{case}: over {other}"] = (case, NETWORK), (other, NETWORK)

    def report(self) -> dict[str, Any]:
        """Means over the pictures, and each PSNR gain's mean and worst picture."""
        cases: dict[str, dict[str, Scores]] = defaultdict(dict)
        for (case, method), pictures in self.scores.items():
            cases[case][method] = {name: fmean(scores[name] for scores in pictures) for name in pictures[0]}
        gains = {}
        for name, (ours, theirs) in self.comparisons.items():
            margins = [a["psnr"] - b["psnr"] for a, b in zip(self.scores[ours], self.scores[theirs], strict=True)]
            gains[name] = {"mean": fmean(margins), "worst": min(margins)}
        count = max(map(len, self.scores.values()), default=0)
        return {"protocol": self.protocol, "pictures": count, "cases": dict(cases), "gains": gains}
