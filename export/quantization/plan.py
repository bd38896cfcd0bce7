"""The one place that decides each node's precision, from what the target can do.

The plan tags the captured graph, and the lowerings carry the tags along. `write` then turns them into casts and Q/DQ
nodes, or leaves them for the converter to read. `summarize` reads the manifest's table back from that final graph.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from torch.fx import GraphModule, Node

from burstport.bundle import Layer, Quantization
from burstport.description import OutputKind
from burstport.errors import BurstportError

from ..cost import multiply_adds
from ..graph import DEFORM_CONV, SCAN, calls, describe_origin, module_name
from ..tags import float_type_of, layer_name, quantization_of, tag, why_fp32, why_protected
from .budget import DropMeter, GateMeter
from .calibration import Sample
from .capabilities import INTEGER, QuantCapabilities
from .choice import choose_int8, choose_palettized, takes_int8_weights
from .conditioning import find_magnifying_norms
from .equalization import equalize_inputs
from .half import insert_casts, tag_for_casts, tag_for_whole_graph
from .int8_search import Findings, Int8Search
from .keep_fp32 import find_last_layers, protect_norms, tag_protected
from .layers import WEIGHTED, is_dequantize, is_learned, learned_layers, numel, weight_of
from .observers import copy_of
from .ranges import Histograms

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
        self._found = Findings()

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
        if self._found.too_sensitive and self._found.too_sensitive == self._found.drop_alone.keys():
            drop, mildest = min((drop, name) for name, drop in self._found.drop_alone.items())
            layer = next(x for x in learned_layers(self._captured) if layer_name(x) == mildest)
            raise BudgetError(
                f"{self.precision} cannot keep the loss within {self._budget:g} dB: "
                f"even {describe_origin(layer.meta['custom'])} alone loses {drop:.2g} dB. "
                "Allow more with --max-drop, or choose fp16.",
                self.summarize(self.simulation),
            )
        if self._found.unreachable_gate:
            raise BudgetError(
                f"{self.precision} cannot pass `verify` with any layer quantized: {self._found.unreachable_gate}. "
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
            alone = self._found.drop_alone.get(name), self._found.margin_alone.get(name)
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
        search = Int8Search(program, chosen, self._capabilities, self._histograms, self._insert_qdq)
        self._found = search.run(meter, self._budget, gate, always_search=self._max_drop is not None)
        self._drop, self._assumed_psnr = self._found.drop, meter.assumed_psnr

    def _why_not(self, layer: Node, lowered: Node, *, is_last: bool) -> str:
        """Say why a captured `layer`, whose work the node `lowered` does, is not in the bundle's precision."""
        if layer_name(layer) in self._found.too_sensitive:
            return "too sensitive"
        if layer_name(layer) in self._found.kept_for_gate:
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
