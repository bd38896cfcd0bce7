"""What a target can compute in reduced precision. `PrecisionPlan` asks nothing else of a target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch.fx import Node

INTEGER = ("int8", "int8-weights")  # the precisions that quantize


@dataclass(frozen=True)
class QuantCapabilities:
    # The type of int8 activations. "symmetric" is signed, with a zero point of 0.
    activations: Literal["int8", "uint8", "symmetric"] = "int8"
    max_weight: int = 127  # the largest quantized weight in a layer whose activations are int8 too
    has_int8_kernel: Callable[[Node], bool] = lambda layer: True
    int8_outputs: bool = True  # an int8 kernel always writes int8; if not, only its inputs get Q/DQ
    concat_shares_qparams: bool = True  # an int8 concatenation only copies, so all its parts need one scale
    max_concat_inputs: int = 5  # of one int8 concatenation

    # How a layer with int8 weights and a float input runs: on dequantized weights, by quantizing its input on each
    # call, or not at all.
    weight_only: Literal["dequantized", "dynamic", "unsupported"] = "dequantized"

    # "casts": the graph states each tensor's type, and changing type is cheap. "whole-graph": the graph stays fp32, the
    # converter makes it fp16, and each node that is pinned to fp32 takes the work off the accelerator and back.
    fp16: Literal["casts", "whole-graph"] = "casts"
    fp16_around_int8: bool = False  # what is not quantized in an int8 bundle runs in fp16, not fp32
    fp32_only: tuple[Any, ...] = ()  # operators with no fp16 kernel
