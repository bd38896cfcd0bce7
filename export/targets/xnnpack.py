"""ExecuTorch on a CPU, through the XNNPACK delegate."""

from ..graph import aten, to_exported_program
from ..lowerings import deform, elementwise, indexing, layouts, matmul, overlap, reductions, scan, warp, windows
from ..quantization.arithmetic import Arithmetic
from .executorch import finish_program
from .target import Converted, Job, Target

PRECISIONS = ("fp32", "fp16", "int8", "int8-weights")
ARITHMETIC = Arithmetic(dynamic=True, fp32_only=(aten.gelu.default,))
LOWERINGS = (
    # Past nine copies, looking up four corners is less work.
    deform.deform_conv_shifts(most_copies=9, force_planar=True),
    deform.deform_conv_rows,
    warp.warp_shifts(most_copies=9, force_planar=True),
    warp.warp_rows,
    scan.scan_lanes,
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
    windows.padded_average,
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
    reductions.softmax,
    elementwise.softplus,
    elementwise.power,
    elementwise.reciprocal,
    elementwise.operands,
    layouts.fuse_layouts(largest_rank=6),
)


def convert(job: Job) -> Converted:
    from ..quantization.xnnpack import adapt
    from .xnnpack_delegate import delegate

    adapt(job.program)
    return finish_program(delegate(to_exported_program(job.program)), job)


TARGETS = {
    "executorch": Target(
        "executorch", "executorch", ("executorch",), ".pte", PRECISIONS, LOWERINGS, convert, arithmetic=ARITHMETIC
    )
}
