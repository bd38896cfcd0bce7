"""ExecuTorch on an Android phone's GPU, through the Vulkan delegate."""

from typing import Any

from ..graph import arguments, shape, to_exported_program
from ..lowerings import only, reductions, shaders
from ..quantization.capabilities import QuantCapabilities
from .accelerators import accelerator_lowerings, mark_fp32
from .executorch import finish_program
from .target import ConversionJob, Converted, Target

LOWERINGS = accelerator_lowerings(
    shaders.ungrouped,
    shaders.padded_dilation,
    shaders.stacked_batch,
    shaders.texture_sum,
    only(reductions.sums, lambda node: "texture-sum" not in node.meta.get("lowered_by", ())),
    only(reductions.layer_norm, lambda n: len(arguments(n)["normalized_shape"]) > 1 or len(shape(n.args[0])) > 4),
    reductions.instance_norm,
    shaders.affine_norm,
    shaders.gelu,
    shaders.whole_scalars,
)


def convert(job: ConversionJob) -> Converted:
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner, ops_not_to_decompose
    from executorch.exir import EdgeCompileConfig, to_edge

    from .half_partitioner import HalfPartitioner

    partitioners: list[Any] = [VulkanPartitioner({"force_fp16": job.precision != "fp32"})]
    if mark_fp32(job):
        partitioners = [HalfPartitioner(partitioners[0]), VulkanPartitioner()]
    # `to_edge_transform_and_lower` would trace the graph twice more, to the same end.
    config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(ops_not_to_decompose))
    edge = to_edge(to_exported_program(job.program), compile_config=config)
    for partitioner in partitioners:
        edge = edge.to_backend(partitioner)
    return finish_program(edge, job)


TARGETS = {
    "executorch-vulkan": Target(
        "executorch-vulkan",
        "executorch",
        ("executorch",),
        ".pte",
        ("fp16", "fp32", "int8"),
        LOWERINGS,
        convert,
        arithmetic=QuantCapabilities(casts=False, rounds_weights=False),
    )
}
