"""Deciding each node's precision once, on the captured graph, and writing it down after a target's lowerings."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from torch.fx import GraphModule, Node

from burstport.bundle import Layer, Quantization
from burstport.description import OutputKind
from burstport.errors import BurstportError

from ..cost import multiply_adds
from ..graph import calls, module_name
from .budget import ASSUMED_PSNR, DropMeter, search
from .calibration import Sample
from .capabilities import INTEGER, QuantCapabilities
from .choice import choose_int8
from .equalization import balance_inputs
from .half import find_too_large, write_fp16
from .keep_fp32 import find_last_layers, find_unsafe_in_fp16, tag_exact
from .layers import learned_layers, precision_of, size, tag, weight_of, why_exact
from .observers import copy_of
from .ranges import Histograms
from .region import find_region

# With no budget given, a network that int8 harms this much still has its worst layers kept in float.
SAFETY_DROP = 1.0


class BudgetError(BurstportError):
    """Only a network left wholly in float would meet the budget."""

    def __init__(self, message: str, measured: Quantization) -> None:
        super().__init__(message)
        self.measured = measured


class PrecisionPlan:
    """Tags `program`. `samples` calibrate int8, and are searched for values that would overflow fp16."""

    def __init__(
        self,
        program: GraphModule,
        precision: str,
        arithmetic: QuantCapabilities,
        samples: Sequence[Sample],
        kinds: Sequence[OutputKind],
        max_drop: float | None = None,
    ) -> None:
        self.precision, self._program, self._arithmetic = precision, program, arithmetic
        self._seen = Histograms([sample.inputs for sample in samples])
        tag_exact(program)
        self._alone: dict[Node, float] = {}
        self._kept: list[Node] = []
        self.simulation: GraphModule  # rounds as a target will, and has the captured graph's node names
        drop = None
        if precision in INTEGER:
            drop = self._decide_int8(samples, kinds, max_drop)
        else:
            self._decide_fp16()
        assumed = drop is not None and any(sample.truth is None for sample in samples)
        last = find_last_layers(program)
        layers = [self._describe(layer, layer in last) for layer in learned_layers(program)]
        self.summary = Quantization(layers, drop, max_drop, ASSUMED_PSNR if assumed else None)

    def refuse_if_nothing_is_reduced(self) -> None:
        if self._kept and len(self._kept) == len(self._alone):
            mildest, budget = min(self._alone, key=self._alone.__getitem__), self.summary.max_drop
            raise BudgetError(
                f"{self.precision} cannot keep the loss within {SAFETY_DROP if budget is None else budget:g} dB: even "
                f"{module_name(mildest) or 'the one layer'} alone loses {self._alone[mildest]:.2g} dB. "
                "Allow more with --max-drop, or choose fp16.",
                self.summary,
            )

    def write(self, program: GraphModule) -> GraphModule:
        """`program`, which may have been lowered since, as its tags say. It is used up."""
        return self._write(program, self._arithmetic)

    def _simulate(self) -> GraphModule:
        return self._write(copy_of(self._program), replace(self._arithmetic, casts=True, rounds_weights=True))

    def _write(self, program: GraphModule, arithmetic: QuantCapabilities) -> GraphModule:
        if self.precision not in INTEGER:
            return write_fp16(program, arithmetic) if arithmetic.casts else program
        from .quantizer import write_int8  # torchao takes seconds to import

        return write_int8(program, self._seen, arithmetic)

    def _decide_fp16(self) -> None:
        large = dict.fromkeys(find_too_large(self._program, self._seen.samples), "could overflow")
        unsafe = find_unsafe_in_fp16(self._program) | large
        for node in calls(self._program):
            if not why_exact(node):
                tag(node, **({"exact": unsafe[node]} if node in unsafe else {"precision": "fp16"}))
        self.simulation = self._simulate()

    def _decide_int8(self, samples: Sequence[Sample], kinds: Sequence[OutputKind], max_drop: float | None) -> float:
        meter = DropMeter(self._program, samples, kinds)
        chosen = choose_int8(self._program, self.precision, self._arithmetic)
        balance_inputs(self._program, chosen, self._arithmetic, self._seen.samples)
        region = find_region(self._program, {x for x in chosen if chosen[x] == "int8"}, self._arithmetic)
        self._seen.gather(self._program, {*region.reads, *(x for group in region.shared for x in group)})

        def reduce(layers: Collection[Node]) -> GraphModule:
            for layer, precision in chosen.items():
                tag(layer, precision=precision if layer in layers else "fp32")
            return self._simulate()

        if max_drop is None and (drop := meter(whole := reduce(chosen))) <= SAFETY_DROP:
            self.simulation = whole
            return drop
        found = search(list(chosen), lambda x: meter(reduce(x)), SAFETY_DROP if max_drop is None else max_drop)
        self._alone, self._kept = found.alone, found.kept
        self.simulation = reduce(chosen.keys() - found.kept)
        return found.drop

    def _describe(self, layer: Node, is_last: bool) -> Layer:
        precision = precision_of(layer)
        reason = "too sensitive" if layer in self._kept else why_exact(layer)
        if not reason and precision != self.precision:
            reason = "makes the picture" if is_last and self.precision == "int8" else "too little to gain"
        weights, alone = size(weight_of(layer)), self._alone.get(layer)
        return Layer(module_name(layer), precision, reason, multiply_adds(layer), weights, alone)
