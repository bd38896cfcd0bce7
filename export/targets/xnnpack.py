"""ExecuTorch on a CPU, through the XNNPACK delegate."""

from collections.abc import Sequence
from dataclasses import replace

from ..graph import aten
from ..lowerings import (
    Lowering,
    arithmetic,
    assignment,
    constants,
    convolutions,
    deform,
    elementwise,
    folding,
    grids,
    indexing,
    layouts,
    matmul,
    only,
    overlap,
    pooling,
    reductions,
    redundancy,
    resizing,
    scan,
    sorting,
    thin_maps,
    warp,
    windows,
    winograd,
)
from ..quantization.capabilities import QuantCapabilities
from .executorch import write_program
from .target import ConversionJob, Converted, Target

PRECISIONS = ("fp32", "fp16", "int8", "int8-weights")
CAPABILITIES = QuantCapabilities(weight_only="dynamic", fp32_only=(aten.gelu.default,))
FEW_COPIES, MANY_COPIES = 9, 81  # past a few, looking up four corners is less work
FORMS: dict[str, dict[str, Sequence[Lowering]]] = {
    "deform": {
        "auto": (deform.deform_conv_shifts(FEW_COPIES, force_planar=True), deform.deform_conv_rows),
        "rows": (deform.deform_conv_rows,),
        "shifts": (deform.deform_conv_shifts(MANY_COPIES, force_planar=True), deform.deform_conv_rows),
        "grid": (grids.deform_conv_grid, warp.zeros_padding),
    },
    "warp": {
        "auto": (warp.warp_shifts(FEW_COPIES, force_planar=True), warp.warp_rows),
        "rows": (warp.warp_rows,),
        "native": (),
    },
    "conv": {
        "auto": (winograd.winograd(2), winograd.winograd(1)),
        "direct": (),
        "winograd-1d": (winograd.winograd(1, always=True),),
        "winograd-2d": (winograd.winograd(2, always=True),),
    },
}
LOWERINGS = (
    redundancy.common_subexpression,
    redundancy.fold_layer_scale,
    redundancy.fold_norm_affine,
    scan.scan_chunks,
    scan.scan_lanes,
    constants.repeated_constant,
    convolutions.int8_conv1d,
    matmul.attention,
    matmul.correlation,
    matmul.linear,
    matmul.batched_product,
    windows.overlapping_windows,
    windows.sliding_windows,
    overlap.overlap_add,
    windows.roll,
    windows.border,
    windows.pixel_shuffle,
    windows.pixel_unshuffle,
    windows.nearest_enlargement,
    resizing.separable_resize,
    pooling.padded_average,
    sorting.sort,
    arithmetic.integer_remainder,
    assignment.fixed_mask,
    indexing.select,
    indexing.split,
    indexing.strided_slice,
    indexing.flip,
    indexing.repeat,
    indexing.expand,
    indexing.single_part,
    thin_maps.planar_channels,
    thin_maps.batch_as_channels,
    reductions.channel_sums,
    reductions.sums,
    reductions.mean_of_all,
    reductions.layer_norm,
    reductions.group_norm,
    reductions.instance_norm,
    reductions.variance,
    reductions.extreme,
    reductions.softmax,
    elementwise.softplus,
    elementwise.power,
    elementwise.reciprocal,
    *(only(rule, lambda node: folding.exceeds_rank(node, 6)) for rule in (folding.refold, folding.separate_moves)),
    elementwise.planar_broadcast,
    elementwise.operands,
    layouts.fuse_layouts(max_rank=6),
)


def convert(job: ConversionJob) -> Converted:
    from .xnnpack_converter import delegate  # imports ExecuTorch

    converted = write_program(delegate(job.program), job)
    # A view outside the delegate moves no data.
    return replace(
        converted, outside_delegate=[x for x in converted.outside_delegate if x.operator != "aten.view_copy"]
    )


TARGETS = {
    "executorch": Target(
        "executorch",
        "executorch",
        ("executorch",),
        ".pte",
        PRECISIONS,
        LOWERINGS,
        convert,
        capabilities=CAPABILITIES,
        forms=FORMS,
    )
}
