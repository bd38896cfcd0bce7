"""What a target can compute. It changes how a decision on precision is written down, and so how much that loses."""

from dataclasses import dataclass
from typing import Any, Literal

INTEGER = ("int8", "int8-weights")


@dataclass(frozen=True)
class QuantCapabilities:
    activations: Literal["int8", "uint8", "symmetric"] = "int8"  # only "symmetric" has no zero point
    largest_weight: int = 127  # in a layer that computes in int8
    between_layers: bool = True  # int8 results flow on through ReLU, add and cat; otherwise layers give floats
    concat_shares_range: bool = True  # a concatenation only copies, so its parts need one scale
    dynamic: bool = False  # a layer with int8 weights must quantize its input too, afresh on each call
    rounds_weights: bool = True  # otherwise the converter compresses the weights of `int8-weights` itself
    casts: bool = True  # fp16 is written as casts; otherwise the graph stays fp32, and the converter reads the tags
    fp32_only: tuple[Any, ...] = ()  # operators with no fp16 kernel
