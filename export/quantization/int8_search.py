"""Giving up as few int8 layers as the budget and the gate of `verify` demand."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache, partial

import torch
from torch.fx import GraphModule, Node

from burstport.vectors import Case

from ..cost import multiply_adds
from ..graph import tidy
from ..tags import layer_name, quantization_of, tag
from .budget import DropMeter, GateMeter, meet_gate, search
from .capabilities import QuantCapabilities
from .choice import takes_int8_weights
from .observers import copy_of
from .ranges import Histograms
from .region import find_region
from .rounding import compensated_arguments


@dataclass
class Findings:
    """Layers go by name."""

    drop: float = 0.0  # decibels
    drop_alone: dict[str, float] = field(default_factory=dict)  # if the budget was searched
    too_sensitive: set[str] = field(default_factory=set)
    margin_alone: dict[str, float] = field(default_factory=dict)  # if the gate was missed
    kept_for_gate: set[str] = field(default_factory=set)
    unreachable_gate: str | None = None  # how it is missed, if only float layers meet it


class Int8Search:
    """Starts from the `chosen` precision of each layer. Mutates `program`.

    A `static` layer has calibrated ranges. A `dynamic` one that is not static takes its input's range from each call.
    """

    def __init__(
        self,
        program: GraphModule,
        chosen: dict[Node, str],
        capabilities: QuantCapabilities,
        histograms: Histograms,
        insert_qdq: Callable[[GraphModule], GraphModule],
    ) -> None:
        self.found = Findings()
        self._program, self._chosen, self._capabilities = program, chosen, capabilities
        self._histograms, self._insert_qdq = histograms, insert_qdq
        self._region = find_region(program, {x for x in chosen if chosen[x] == "int8"}, capabilities)
        self._observed = {*self._region.reads, *(x for group in self._region.shared for x in group)}
        self._plain, self._compensated = {layer: layer.args for layer in chosen}, dict[Node, tuple]()
        self._static, self._dynamic = list(chosen), list[Node]()
        self._simulated = lru_cache(maxsize=1)(self._simulate_afresh)

    def run(self, meter: DropMeter, budget: float, gate: GateMeter | None, *, always_search: bool) -> Findings:
        """Leave the program tagged with the outcome."""
        missed = self._calibrate(gate)
        self.found.drop = meter(self._simulate(self._static))
        if missed or self.found.drop > budget:  # before any layer is given up
            self._compensate_rounding()
            self.found.drop = meter(self._simulate(self._static))
        if always_search or self.found.drop > budget:
            self._meet_budget(meter, budget)
        is_in_doubt = missed or self._compensated or self.found.too_sensitive
        if gate and self._static and is_in_doubt and (missed := gate.missed(self._simulate(self._static))):
            self._meet_gate(gate, missed)
            self.found.drop = meter(self._simulate(self._static, self._dynamic))
        if self._static:
            self._make_sensitive_layers_dynamic(meter, budget, gate)
        self._quantize_only(self._static, self._dynamic)
        tidy(self._program)
        self._simulated.cache_clear()
        return self.found

    def _calibrate(self, gate: GateMeter | None) -> list[Case]:
        """Measure the ranges. Returns the cases that miss the gate: they may clip, so the ranges take them in."""
        self._histograms.gather(self._program, self._observed)
        missed = gate.missed(self._simulate(self._static)) if gate and self._static else []
        if missed and self._observed:
            self._histograms.samples += [tuple(map(torch.from_numpy, case.inputs)) for case in missed]
            self._histograms.gather(self._program, self._observed)
            self._simulated.cache_clear()
        return missed

    def _compensate_rounding(self) -> None:
        self._compensated = compensated_arguments(
            self._program, self._region.layers, self._capabilities.max_weight, self._histograms.samples
        )
        self._simulated.cache_clear()

    def _meet_budget(self, meter: DropMeter, budget: float) -> None:
        outcome = search(self._static, lambda some: meter(self._simulate(some)), budget)
        self.found.drop, self.found.too_sensitive = outcome.drop, set(map(layer_name, outcome.kept))
        self.found.drop_alone = {layer_name(layer): drop for layer, drop in outcome.alone.items()}
        self._static = [layer for layer in self._static if layer not in outcome.kept]

    def _meet_gate(self, gate: GateMeter, missed: list[Case]) -> None:
        layers, simulate = self._static, self._simulate
        # A dark picture uses few of a fixed range's levels. Dynamic kernels still multiply in int8.
        if dynamic := [x for x in layers if self._can_be_dynamic(x)]:
            dynamic, _ = meet_gate(dynamic, partial(simulate, ()), gate, gate.missed(simulate((), dynamic)))
        passing, margins = meet_gate(layers, partial(simulate, dynamic=dynamic), gate, missed)
        self.found.kept_for_gate = {layer_name(layer) for layer in layers if layer not in passing}
        self.found.margin_alone = {layer_name(layer): margin for layer, margin in margins.items()}
        if not passing and not dynamic:
            problems = [x for check in gate.checks(simulate(layers), missed[0]) for x in check.problems]
            self.found.unreachable_gate = (
                f"on the {missed[0].name} input, {(problems or ['too little is to spare'])[0]}"
            )
        self._static, self._dynamic = passing, dynamic

    def _make_sensitive_layers_dynamic(self, meter: DropMeter, budget: float, gate: GateMeter | None) -> None:
        for layer in sorted(filter(self._can_be_dynamic, self._region.layers), key=multiply_adds, reverse=True):
            if layer_name(layer) in self.found.too_sensitive:
                trial = self._simulate(self._static, [*self._dynamic, layer])
                if not (gate and gate.missed(trial)) and (drop := meter(trial)) <= budget:
                    self._dynamic, self.found.drop = [*self._dynamic, layer], drop

    def _can_be_dynamic(self, layer: Node) -> bool:
        has_kernels = self._capabilities.weight_only == "dynamic"
        return has_kernels and layer in self._region.layers and takes_int8_weights(layer, self._capabilities)

    def _simulate(self, static: Collection[Node], dynamic: Collection[Node] = ()) -> GraphModule:
        return self._simulated(frozenset(static), frozenset(dynamic))

    def _simulate_afresh(self, static: frozenset[Node], dynamic: frozenset[Node]) -> GraphModule:
        self._quantize_only(static, dynamic)
        return self._insert_qdq(copy_of(self._program))

    def _quantize_only(self, static: Collection[Node], dynamic: Collection[Node]) -> None:
        for layer, precision in self._chosen.items():
            tag(layer, quantized=precision if layer in static else "int8-weights" if layer in dynamic else "")
            plain = self._plain[layer]
            layer.args = self._compensated.get(layer, plain) if quantization_of(layer) else plain
