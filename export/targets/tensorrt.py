"""Strongly typed ONNX for TensorRT 10 and 11: every type and every int8 range is in the file, and no plug-in."""

from ..quantization.capabilities import QuantCapabilities
from .accelerators import accelerator_lowerings
from .onnx import convert
from .target import Target

# An int8 layer writes int8 where a Q follows it, and floats where none does.
CAPABILITIES = QuantCapabilities(
    activations="symmetric", int8_outputs=False, weight_only="unsupported", fp16_around_int8=True
)

TARGETS = {
    "tensorrt": Target(
        "tensorrt",
        "tensorrt",
        ("onnx", "onnxscript"),
        ".onnx",
        ("fp16", "fp32", "int8"),
        accelerator_lowerings(max_copies=9),  # a GPU samples a grid faster than it sums more copies
        convert,
        capabilities=CAPABILITIES,
    )
}
