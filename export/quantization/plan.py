"""The one place that decides each node's precision, from what the target can do.

The plan tags the captured graph, and the lowerings carry the tags along. `write` then turns them into casts and Q/DQ
nodes, or leaves them for the converter to read. `summarize` reads the manifest's table back from that final graph.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache, partial

import torch
from torch.fx import GraphModule, Node

from burstport.bundle import Layer, Quantization
from burstport.description import OutputKind
from burstport.errors import BurstportError

from ..cost import multiply_adds
from ..graph import DEFORM_CONV, SCAN, calls, describe_origin, module_name, tidy
from ..tags import float_type_of, layer_name, quantization_of, tag, why_fp32, why_protected
from .budget import DropMeter, GateMeter, meet_gate, search
from .calibration import Sample
from .capabilities import INTEGER, QuantCapabilities
from .choice import choose_int8, choose_palettized, takes_int8_weights
from .conditioning import find_magnifying_norms
from .equalization import equalize_inputs
from .half import insert_casts, tag_for_casts, tag_for_whole_graph
from .keep_fp32 import find_last_layers, protect_norms, tag_protected
from .layers import WEIGHTED, is_dequantize, is_learned, learned_layers, numel, weight_of
from .observers import copy_of
from .ranges import Histograms
from .region import find_region
from .rounding import compensated_arguments

# With no budget given, a network that loses more decibels than this to int8 still has its worst layers kept in float.
DEFAULT_MAX_DROP = 1.0


class BudgetError(BurstportError):
    """Only a network left wholly in float would meet the budget or the gate."""

    def __init__(self, message: str, measured: Quantization) -> None:
        super().__init__(message)
        self.measured = measured


class PrecisionPlan:
    """Decides the precision of each node of `program`, and tags it. Mutates `program`.

    `samples` calibrate int8, and are searched for values that would overflow fp16. `kinds` describe the outputs.
    With `gate`, int8 and the norms in fp16 are held to what `verify` will ask.
    """

    def __init__(
        self,
        program: GraphModule,
        precision: str,
        capabilities: QuantCapabilities,
        samples: Sequence[Sample],
        kinds: Sequence[OutputKind],
        max_drop: float | None = None,
        gate: GateMeter | None = None,
    ) -> None:
        self.precision, self._capabilities, self._max_drop = precision, capabilities, max_drop
        self._budget = DEFAULT_MAX_DROP if max_drop is None else max_drop
        self._uses_fp16 = precision not in INTEGER or capabilities.fp16_around_int8
        self._inputs = [sample.inputs for sample in samples]
        self._histograms = Histograms(self._inputs)
        self._drop: float | None = None
        self._assumed_psnr: float | None = None
        self._drop_alone: dict[str, float] = {}  # by layer name, if the budget was searched
        self._too_sensitive: set[str] = set()
        self._margin_alone: dict[str, float] = {}  # by layer name, if the gate was missed
        self._kept_for_gate: set[str] = set()
        self._unreachable_gate: str | None = None  # how it is missed, if only float layers meet it

        tag_protected(program)
        for layer in learned_layers(program):
            tag(layer, layer=layer.name)
        if precision in INTEGER:
            self._tag_int8(program, samples, kinds, gate)
        elif precision == "palettized":
            for layer in choose_palettized(program):
                tag(layer, quantized=precision)
        elif gate:
            protect_norms(find_magnifying_norms(program, gate))
        if self._uses_fp16 and capabilities.fp16 == "casts":
            tag_for_casts(program, self._inputs)
        self._captured = copy_of(program)  # the caller goes on to lower `program`

    @cached_property
    def simulation(self) -> GraphModule:
        """The captured graph, with its node names, rounding much as the artifact will. Beside int8, floats are fp32."""
        program = copy_of(self._captured)
        if self.precision in INTEGER:
            return self._insert_qdq(program)
        if self._capabilities.fp16 == "whole-graph":
            tag_for_whole_graph(program, self._inputs)
        insert_casts(program, (*self._capabilities.fp32_only, DEFORM_CONV, SCAN))
        return program

    def refuse_if_nothing_is_reduced(self) -> None:
        if self._too_sensitive and self._too_sensitive == self._drop_alone.keys():
            drop, mildest = min((drop, name) for name, drop in self._drop_alone.items())
            layer = next(x for x in learned_layers(self._captured) if layer_name(x) == mildest)
            raise BudgetError(
                f"{self.precision} cannot keep the loss within {self._budget:g} dB: "
                f"even {describe_origin(layer.meta['custom'])} alone loses {drop:.2g} dB. "
                "Allow more with --max-drop, or choose fp16.",
                self.summarize(self.simulation),
            )
        if self._unreachable_gate:
            raise BudgetError(
                f"{self.precision} cannot pass `verify` with any layer quantized: {self._unreachable_gate}. "
                "Choose fp16, or set your own limits with --gate.",
                self.summarize(self.simulation),
            )

    def write(self, program: GraphModule) -> GraphModule:
        """Apply the plan to the lowered `program`, and return the graph to convert. Mutates `program`."""
        if self.precision in INTEGER:
            program = self._insert_qdq(program)
        if self._uses_fp16 and self._capabilities.fp16 == "casts":
            insert_casts(program, self._capabilities.fp32_only)
        elif self._uses_fp16:
            tag_for_whole_graph(program, self._inputs)
        return program

    def summarize(self, written: GraphModule, undelegated_layers: Collection[str] = ()) -> Quantization:
        """Report each layer's precision in `written`, a result of `write`.

        `undelegated_layers` names those that the converter left to the runtime's float kernels for the CPU.
        """
        lowered: dict[str, list[Node]] = defaultdict(list)
        for node in calls(written):
            lowered[layer_name(node)].append(node)
        last, rows = find_last_layers(self._captured), []
        for layer in learned_layers(self._captured):
            name = layer_name(layer)
            node = _main_node(lowered[name] or [layer])
            precision = _precision_of(node)
            if name in undelegated_layers and (precision != "fp16" or self._capabilities.fp16 == "whole-graph"):
                precision, reason = "fp32", why_fp32(node) or "outside the delegate"
            else:
                reason = "" if precision == self.precision else self._why_not(layer, node, is_last=layer in last)
            sizes = multiply_adds(layer), numel(weight_of(layer))
            alone = self._drop_alone.get(name), self._margin_alone.get(name)
            rows.append(Layer(module_name(layer), precision, reason, *sizes, *alone))
        return Quantization(rows, self._drop, self._max_drop, self._assumed_psnr)

    def _insert_qdq(self, program: GraphModule) -> GraphModule:
        from .quantizer import insert_qdq  # torchao takes seconds to import

        return insert_qdq(program, self._histograms, self._capabilities)

    def _tag_int8(
        self, program: GraphModule, samples: Sequence[Sample], kinds: Sequence[OutputKind], gate: GateMeter | None
    ) -> None:
        meter = DropMeter(program, samples, kinds)
        chosen = choose_int8(program, self.precision, self._capabilities)
        equalize_inputs(program, chosen, self._capabilities, self._inputs)
        region = find_region(program, {x for x in chosen if chosen[x] == "int8"}, self._capabilities)
        observed = {*region.reads, *(x for group in region.shared for x in group)}
        self._histograms.gather(program, observed)

        plain, compensated = {layer: layer.args for layer in chosen}, dict[Node, tuple]()

        def quantize_only(layers: Collection[Node], dynamic: Collection[Node] = ()) -> None:
            """Those of `dynamic` that are not among `layers` take their input's range from each call."""
            for layer, precision in chosen.items():
                tag(layer, quantized=precision if layer in layers else "int8-weights" if layer in dynamic else "")
                layer.args = compensated.get(layer, plain[layer]) if quantization_of(layer) else plain[layer]

        @lru_cache(maxsize=1)
        def simulated(layers: frozenset[Node], dynamic: frozenset[Node]) -> GraphModule:
            quantize_only(layers, dynamic)
            return self._insert_qdq(copy_of(program))

        def simulate(layers: Collection[Node], dynamic: Collection[Node] = ()) -> GraphModule:
            return simulated(frozenset(layers), frozenset(dynamic))

        layers = list(chosen)
        missed = gate.missed(simulate(layers)) if gate and layers else []
        if missed and observed:  # they may clip, so the ranges take them in
            self._histograms.samples += [tuple(map(torch.from_numpy, case.inputs)) for case in missed]
            self._histograms.gather(program, observed)
            simulated.cache_clear()

        self._assumed_psnr = meter.assumed_psnr
        drop = meter(simulate(layers))
        if missed or drop > self._budget:  # before any layer is given up
            compensated |= compensated_arguments(
                program, region.layers, self._capabilities.max_weight, self._histograms.samples
            )
            simulated.cache_clear()
            drop = meter(simulate(layers))
        if self._max_drop is None and drop <= self._budget:
            self._drop = drop
        else:
            found = search(layers, lambda some: meter(simulate(some)), self._budget)
            self._drop, self._too_sensitive = found.drop, set(map(layer_name, found.kept))
            self._drop_alone = {layer_name(layer): drop for layer, drop in found.alone.items()}
            layers = [layer for layer in layers if layer not in found.kept]

        dynamic, has_kernels = list[Node](), self._capabilities.weight_only == "dynamic"
        can_be_dynamic = [x for x in region.layers if has_kernels and takes_int8_weights(x, self._capabilities)]
        is_in_doubt = missed or compensated or self._too_sensitive
        if gate and layers and is_in_doubt and (missed := gate.missed(simulate(layers))):
            # A dark picture uses few of a fixed range's levels. Dynamic kernels still multiply in int8.
            if dynamic := [x for x in layers if x in can_be_dynamic]:
                dynamic, _ = meet_gate(dynamic, partial(simulate, ()), gate, gate.missed(simulate((), dynamic)))
            passing, margins = meet_gate(layers, partial(simulate, dynamic=dynamic), gate, missed)
            self._kept_for_gate = {layer_name(layer) for layer in layers if layer not in passing}
            self._margin_alone = {layer_name(layer): margin for layer, margin in margins.items()}
            if not passing and not dynamic:
                problems = [x for check in gate.checks(simulate(layers), missed[0]) for x in check.problems]
                self._unreachable_gate = f"on the {missed[0].name} input, {(problems or ['too little is to spare'])[0]}"
            layers = passing
            self._drop = meter(simulate(layers, dynamic))
        for layer in sorted(can_be_dynamic, key=multiply_adds, reverse=True) if layers else ():
            if layer_name(layer) in self._too_sensitive:
                trial = simulate(layers, [*dynamic, layer])
                if not (gate and gate.missed(trial)) and (drop := meter(trial)) <= self._budget:
                    dynamic, self._drop = [*dynamic, layer], drop
        quantize_only(layers, dynamic)
        tidy(program)

    def _why_not(self, layer: Node, lowered: Node, *, is_last: bool) -> str:
        """Say why a captured `layer`, whose work the node `lowered` does, is not in the bundle's precision."""
        if layer_name(layer) in self._too_sensitive:
            return "too sensitive"
        if layer_name(layer) in self._kept_for_gate:
            return "would miss the gate"
        if self.precision == "fp16":
            return why_fp32(lowered)
        if reason := why_protected(layer) or why_fp32(lowered):
            return reason
        if self.precision == "int8" and is_last:
            return "makes the picture"
        has_kernel = {
            "int8": self._capabilities.has_int8_kernel(layer),
            "int8-weights": takes_int8_weights(layer, self._capabilities),
        }
        if quantization_of(layer) == self.precision or not has_kernel.get(self.precision, True):
            return f"no {self.precision} kernel"
        return "too little to gain"


def _main_node(nodes: list[Node]) -> Node:
    """Of the nodes that one layer was lowered to, the one that does most of the multiplying by its weights."""

    def rank(node: Node) -> tuple[bool, int]:
        return any(is_learned(x) or is_dequantize(x) for x in node.all_input_nodes), multiply_adds(node)

    return max(nodes, key=rank)


def _precision_of(node: Node) -> str:
    if node.target in WEIGHTED and (is_dequantize(weight_of(node)) or quantization_of(node) == "palettized"):
        return quantization_of(node)
    return float_type_of(node)
