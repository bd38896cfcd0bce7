"""ExecuTorch on a CPU, through the XNNPACK delegate."""

from collections.abc import Sequence
from dataclasses import replace

from ..graph import aten, to_exported_program
from ..lowerings import (
    Lowering,
    assignment,
    constants,
    deform,
    elementwise,
    grids,
    indexing,
    layouts,
    matmul,
    overlap,
    reductions,
    scan,
    warp,
    windows,
)
from ..quantization.capabilities import QuantCapabilities
from .executorch import finish_program
from .target import ConversionJob, Converted, Target

PRECISIONS = ("fp32", "fp16", "int8", "int8-weights")
ARITHMETIC = QuantCapabilities(dynamic=True, fp32_only=(aten.gelu.default,))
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
}
LOWERINGS = (
    scan.scan_lanes,
    constants.repeated_constant,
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
    windows.separable_resize,
    windows.padded_average,
    assignment.fixed_mask,
    indexing.select,
    indexing.split,
    indexing.strided_slice,
    indexing.flip,
    indexing.repeat,
    indexing.expand,
    indexing.single_part,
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
    elementwise.planar_broadcast,
    elementwise.operands,
    layouts.fuse_layouts(max_rank=6),
)


def convert(job: ConversionJob) -> Converted:
    from executorch.extension.pybindings.portable_lib import _get_operator_names

    from ..quantization.xnnpack import adapt
    from .xnnpack_delegate import delegate

    adapt(job.program)
    converted = finish_program(delegate(to_exported_program(job.program)), job)
    kernels = {name.replace("::", ".").rsplit(".", 1)[0] for name in _get_operator_names()}
    for stray in converted.outside_delegate:
        if stray.operator.startswith("aten.") and ".".join(stray.operator.split(".")[:2]) not in kernels:
            raise NotImplementedError(f"the runtime has no kernel for {stray.operator}")
    # A view moves no data there.
    return replace(
        converted, outside_delegate=[s for s in converted.outside_delegate if s.operator != "aten.view_copy"]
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
        arithmetic=ARITHMETIC,
        forms=FORMS,
    )
}
