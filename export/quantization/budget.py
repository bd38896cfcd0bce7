"""Measuring what int8 costs the picture, and keeping the fewest layers in float that meet a budget and the gate."""

import bisect
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from burstport.bundle import TensorSpec
from burstport.description import OutputKind
from burstport.errors import BurstportError
from burstport.metrics import PSNR_CEILING
from burstport.vectors import Case

from ...runtime.array_files import TRUTH
from ...runtime.parity.gates import judge, margin, picture_psnrs
from ...runtime.results import Check, Gate
from ..cost import multiply_adds
from ..eager import run
from .calibration import Sample

ASSUMED_PSNR = 35.0  # of the float network against the truth, where there is none to measure it on
MIN_MARGIN_DB = 0.5  # at the gate, since a runtime does not round exactly as the simulation does


class DropMeter:
    """Measures the mean PSNR that a quantized copy of `program` loses, linear or tone-mapped, whichever is more."""

    def __init__(self, program: GraphModule, samples: Sequence[Sample], kinds: Sequence[OutputKind]) -> None:
        reduced: dict[Path, list[Sample]] = {}
        for sample in samples:
            if sample.photo:
                reduced.setdefault(sample.photo, []).append(sample)
        # Reduced photos have a truth, so beside them the photos' own tiles only set the ranges.
        self.pictures, self.kinds = list(reduced.values()) or [[sample] for sample in samples], kinds
        self.expected = [_run_tiles(program, tiles) for tiles in self.pictures]
        self.truths = [_stacked([tile.truth for tile in tiles]) for tiles in self.pictures]
        for truth, (first, *_) in zip(self.truths, self.expected, strict=True):
            if truth is not None and truth.shape != first.shape:
                raise BurstportError(f"A {TRUTH} array is {truth.shape}. Make it the output's {first.shape}.")

    @property
    def assumed_psnr(self) -> float | None:
        return ASSUMED_PSNR if any(truth is None for truth in self.truths) else None

    def __call__(self, quantized: GraphModule) -> float:
        drops = []
        for tiles, expected, truth in zip(self.pictures, self.expected, self.truths, strict=True):
            truths = [truth, *[None] * (len(expected) - 1)]
            results = zip(_run_tiles(quantized, tiles), expected, truths, self.kinds, strict=True)
            drops.append([_drops(*result) for result in results if result[-1] != "index"] or [np.zeros(2)])
        return float(np.nan_to_num(np.mean(drops, axis=0).max(), nan=1e3))


def _run_tiles(program: GraphModule, tiles: Sequence[Sample]) -> list[np.ndarray]:
    return list(map(_stacked, zip(*(run(program, tile.inputs) for tile in tiles), strict=True)))


def _stacked(arrays: Sequence[Any]) -> Any:
    return np.stack(arrays) if len(arrays) > 1 else arrays[0]


def _drops(actual: np.ndarray, expected: np.ndarray, truth: np.ndarray | None, kind: OutputKind) -> np.ndarray:
    if truth is not None:
        return np.subtract(picture_psnrs(expected, truth, kind), picture_psnrs(actual, truth, kind))
    # Rounding errors are unrelated to the network's own, so their powers add.
    return 10 * np.log10(1 + 10 ** ((ASSUMED_PSNR - np.array(picture_psnrs(actual, expected, kind))) / 10))


@dataclass(frozen=True)
class GateMeter:
    """Judges a quantized graph as `verify` will judge the artifact."""

    cases: Sequence[Case]
    outputs: Sequence[TensorSpec]
    gate: Gate

    def checks(self, quantized: GraphModule, case: Case) -> list[Check]:
        """Integer outputs are left out: they are judged by their ties, and what leads to them stays in float."""
        results = run(quantized, [torch.from_numpy(x) for x in case.inputs])
        found = judge("", list(self.outputs), case, results, self.gate)
        return [check for check, spec in zip(found, self.outputs, strict=True) if spec.kind != "index"]

    def margin(self, quantized: GraphModule, case: Case) -> float:
        """The decibels to spare on one case. Negative if it misses the gate."""
        checks = self.checks(quantized, case)
        margins = [-PSNR_CEILING if x.problems and not x.figures else margin(x.figures, self.gate) for x in checks]
        return min(margins, default=PSNR_CEILING)

    def missed(self, quantized: GraphModule) -> list[Case]:
        """The cases that have less than `MIN_MARGIN_DB` to spare, the worst first."""
        margins = [self.margin(quantized, case) for case in self.cases]
        return [self.cases[at] for at in np.argsort(margins).tolist() if margins[at] < MIN_MARGIN_DB]


def meet_gate(
    layers: list[Node], simulate: Callable[[Collection[Node]], GraphModule], meter: GateMeter, missed: list[Case]
) -> tuple[list[Node], dict[Node, float]]:
    """Return the `layers` that can stay quantized within the gate, and each one's margin alone on the worst case.

    `missed` are the cases that fail with all of them quantized.
    """
    margins: dict[Node, float] = {}
    while layers and missed:

        def error_power(quantized: Collection[Node], case: Case = missed[0]) -> float:
            """As a share of what the gate allows."""
            return 10 ** ((MIN_MARGIN_DB - meter.margin(simulate(quantized), case)) / 10)

        found = search(layers, error_power, 1)
        margins = {layer: MIN_MARGIN_DB - 10 * math.log10(power) for layer, power in found.alone.items()} | margins
        layers = [layer for layer in layers if layer not in found.kept]
        missed = meter.missed(simulate(layers)) if found.kept else []
    return layers, margins


@dataclass(frozen=True)
class BudgetSearch:
    kept: list[Node]  # in float
    alone: dict[Node, float]  # the drop with only that layer quantized
    drop: float  # with all but `kept` quantized


def search(layers: list[Node], drop_with: Callable[[Collection[Node]], float], budget: float) -> BudgetSearch:
    """Find few layers to keep in float so that the rest lose at most `budget`. `drop_with(layers)` measures a loss.

    It bisects over the layers in order of sensitivity, and then tries to quantize each kept layer after all.
    """

    @functools.cache
    def drop_without(kept: frozenset[Node]) -> float:
        return drop_with([layer for layer in layers if layer not in kept]) if len(kept) < len(layers) else 0.0

    alone = {layer: drop_without(frozenset(layers) - {layer}) for layer in layers}
    order = sorted(layers, key=lambda layer: (-alone[layer], multiply_adds(layer)))
    fits = drop_without(frozenset()) <= budget
    count = (
        0
        if fits
        else bisect.bisect_left(range(len(order)), True, key=lambda n: drop_without(frozenset(order[:n])) <= budget)
    )
    kept = frozenset(order[:count])
    for layer in sorted(order[: max(count - 1, 0)], key=multiply_adds, reverse=True):
        if alone[layer] <= budget and drop_without(kept - {layer}) <= budget:
            kept -= {layer}
    return BudgetSearch([layer for layer in layers if layer in kept], alone, drop_without(kept))
