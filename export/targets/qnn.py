"""ExecuTorch on a Snapdragon's NPU, through Qualcomm's QNN delegate."""

import torch
from torch.fx import Node

from ...runtime.runners.native_log import without_native_log
from ...runtime.runners.qualcomm import load_libraries
from ..graph import arguments, aten, to_exported_program
from ..lowerings import Lowering, arithmetic, only, planar, windows
from ..lowerings.convolutions import int8_conv1d
from ..lowerings.rewriting import lowering
from ..quantization.capabilities import QuantCapabilities
from ..tags import is_pinned_to_fp32, quantization_of
from .accelerators import accelerator_lowerings
from .executorch import write_program
from .target import ConversionJob, Converted, Target

# Snapdragon 8 Gen 3, Gen 1, Gen 1+, Gen 2, Elite and Elite Gen 5. Older NPUs have no fp16.
CHIPS = ("SM8650", "SM8450", "SM8475", "SM8550", "SM8750", "SM8850")


def _explicit_pad_value(node: Node) -> None:
    """The converter needs a pad's value among its arguments. Tracing drops the default, 0, but keeps 0.0."""
    x, padding, value = arguments(node).values()
    node.args, node.kwargs = (x, padding, value or 0.0), {}


# In fp16 the NPU fills with 0, whatever value it is given.
filled_padding = lowering("filled-padding", aten.constant_pad_nd.default, when=lambda node: arguments(node)["value"])(
    windows.pad_by_concatenation
)
explicit_pad_value = Lowering("explicit-pad-value", (aten.constant_pad_nd.default,), _explicit_pad_value)
# An int8 linear layer among float operators fails validation, and then crashes Qualcomm's compiler.
LOWERINGS = accelerator_lowerings(
    filled_padding,
    explicit_pad_value,
    arithmetic.integer_remainder,
    int8_conv1d,
    only(planar.pointwise_linear, lambda node: quantization_of(node) == "int8"),
)
# With fp16 activations, the NPU takes int8 weights only in 1×1 kernels.
CAPABILITIES = QuantCapabilities(
    activations="uint8", weight_only="unsupported", fp16="whole-graph", fp16_around_int8=True
)


def convert(job: ConversionJob) -> Converted:
    from executorch.backends.qualcomm.partition.qnn_partitioner import QnnPartitioner
    from executorch.backends.qualcomm.utils import utils
    from executorch.backends.qualcomm.utils.qnn_manager_lifecycle import QnnManagerContext
    from executorch.exir import to_edge_transform_and_lower

    from burstport.executorch_internals import get_qnn_pass_manager_cls

    from .partitioner import FilteredPartitioner
    from .qnn_int8 import separate_int8

    chip = utils.get_soc_to_chipset_map()[job.options["chip"]]
    specs = utils.generate_qnn_executorch_compiler_spec(chip, utils.generate_htp_compiler_spec(use_fp16=True))
    partitioner = FilteredPartitioner(QnnPartitioner(specs), is_pinned_to_fp32)
    separate_int8(job.program)
    # On an AMD computer the delegate switches oneDNN off for the whole process; `flags` puts it back.
    with without_native_log(), torch.backends.mkldnn.flags(enabled=False), QnnManagerContext({"forward": specs}):
        passes = get_qnn_pass_manager_cls()()
        exported = passes.transform_for_export_pipeline(to_exported_program(job.program))
        edge = to_edge_transform_and_lower(
            exported,
            transform_passes=passes.get_to_edge_transform_passes(exported, compiler_specs=specs),
            partitioner=[partitioner],
            compile_config=utils.qnn_edge_config(),
        )
    return write_program(edge, job)


def check(precision: str, options: dict[str, str]) -> None:
    load_libraries()


def tools() -> dict[str, str]:
    """The QAIRT that compiles the program. An older one cannot load it, so an app must ship at least this version."""
    return {"qairt": load_libraries().removeprefix("QAIRT ")}


TARGETS = {
    "executorch-qnn": Target(
        "executorch-qnn",
        "qnn",
        ("executorch",),
        ".pte",
        ("fp16", "int8"),
        LOWERINGS,
        convert,
        options={"chip": CHIPS},
        check=check,
        capabilities=CAPABILITIES,
        tools=tools,
    )
}
