"""Strongly typed ONNX for TensorRT 10 and 11: every type and every int8 range is in the file, and no plug-in."""

from ..quantization.capabilities import QuantCapabilities
from .accelerators import accelerator_lowerings
from .onnx import convert
from .target import Target

TARGETS = {
    "tensorrt": Target(
        "tensorrt",
        "tensorrt",
        ("onnx", "onnxscript"),
        ".onnx",
        ("fp16", "fp32", "int8"),
        accelerator_lowerings(most_copies=9),  # a GPU samples a grid faster than it sums more copies
        convert,
        arithmetic=QuantCapabilities(activations="symmetric", between_layers=False, rounds_weights=False),
    )
}
