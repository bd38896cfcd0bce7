"""ExecuTorch on an Android phone's GPU, through the Vulkan delegate."""

from ..graph import shape
from ..lowerings import reductions, shaders
from ..quantization.arithmetic import Arithmetic
from .accelerators import accelerator_lowerings, mark_fp32, only
from .executorch import write_program
from .target import Converted, Job, Target

LOWERINGS = accelerator_lowerings(
    shaders.ungrouped,
    shaders.padded_dilation,
    shaders.stacked_batch,
    shaders.texture_sum,
    only(reductions.sums, lambda node: "texture-sum" not in node.meta.get("lowered_by", ())),
    only(reductions.layer_norm, lambda node: len(node.args[1]) > 1 or len(shape(node.args[0])) > 4),
    shaders.affine_norm,
    shaders.gelu,
)


def convert(job: Job) -> Converted:
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

    from .half_partitioner import HalfPartitioner

    if job.precision == "fp32":
        return write_program(job, VulkanPartitioner())
    half = VulkanPartitioner({"force_fp16": True})
    return (
        write_program(job, HalfPartitioner(half), VulkanPartitioner()) if mark_fp32(job) else write_program(job, half)
    )


TARGETS = {
    "executorch-vulkan": Target(
        "executorch-vulkan",
        "executorch",
        ("executorch",),
        ".pte",
        ("fp16", "fp32", "int8"),
        LOWERINGS,
        convert,
        arithmetic=Arithmetic(casts=False, rounds_weights=False),
    )
}
