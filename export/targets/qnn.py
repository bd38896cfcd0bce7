"""ExecuTorch on a Snapdragon's NPU, through Qualcomm's QNN delegate."""

import torch

from ...runtime.runners.native_log import without_native_log
from ...runtime.runners.qualcomm import load_libraries
from ..graph import to_exported_program
from ..lowerings import only, planar
from ..quantization.capabilities import QuantCapabilities
from ..quantization.layers import precision_of
from .accelerators import accelerator_lowerings, mark_fp32
from .executorch import finish_program
from .target import ConversionJob, Converted, Target

# Snapdragon 8 Gen 3, Gen 1, Gen 1+, Gen 2, Elite and Elite Gen 5. Older NPUs have no fp16.
CHIPS = ("SM8650", "SM8450", "SM8475", "SM8550", "SM8750", "SM8850")
# An int8 linear layer among float operators fails validation, and then crashes Qualcomm's compiler.
LOWERINGS = accelerator_lowerings(only(planar.pointwise_linear, lambda node: precision_of(node) == "int8"))


def convert(job: ConversionJob) -> Converted:
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
    from executorch.backends.qualcomm.partition.qnn_partitioner import QnnPartitioner
    from executorch.backends.qualcomm.utils import utils
    from executorch.backends.qualcomm.utils.qnn_manager_lifecycle import QnnManagerContext
    from executorch.exir import to_edge_transform_and_lower

    from .half_partitioner import HalfPartitioner
    from .qnn_int8 import separate_int8

    chip = utils.get_soc_to_chipset_map()[job.options["chip"]]
    specs = utils.generate_qnn_executorch_compiler_spec(chip, utils.generate_htp_compiler_spec(use_fp16=True))
    partitioner = HalfPartitioner(QnnPartitioner(specs)) if mark_fp32(job) else QnnPartitioner(specs)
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
    return finish_program(edge, job)


def check(precision: str, options: dict[str, str]) -> None:
    load_libraries()


TARGETS = {
    "executorch-qnn": Target(
        "executorch-qnn",
        "qnn",
        ("executorch",),
        ".pte",
        ("fp16", "int8"),  # with fp16 activations, the NPU takes int8 weights only in 1×1 kernels
        LOWERINGS,
        convert,
        options={"chip": CHIPS},
        check=check,
        arithmetic=QuantCapabilities(activations="uint8", casts=False, rounds_weights=False),
    )
}
