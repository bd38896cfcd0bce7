"""The lowerings that GPU and NPU targets share."""

from torch.fx import Node

from ..graph import aten, shape
from ..lowerings import (
    Lowering,
    arithmetic,
    assignment,
    deform,
    elementwise,
    folding,
    grids,
    indexing,
    layouts,
    matmul,
    offsets,
    only,
    overlap,
    planar,
    reductions,
    resizing,
    scan,
    sorting,
    windows,
)

# A 3×3 kernel within one pixel. Shifted copies need no positions, which fp16 would round, and no lookups.
MAX_COPIES = 81


def _is_awkward_softmax(node: Node) -> bool:
    rank = len(shape(node))
    return rank > folding.RANK or node.args[1] not in (-1, rank - 1)


def accelerator_lowerings(*own: Lowering, max_copies: int = MAX_COPIES) -> tuple[Lowering, ...]:
    """The shared lowerings, with a target's `own` placed after those that limit each tensor's rank and sides."""
    return (
        deform.deform_conv_shifts(max_copies),
        grids.deform_conv_grid,
        offsets.warp_offsets(max_copies),
        grids.warp_inside,
        scan.scan_lanes,
        matmul.attention,
        matmul.correlation,
        matmul.linear,
        planar.planar_product,
        planar.long_linear,
        windows.overlapping_windows,
        windows.sliding_windows,
        overlap.overlap_add,
        windows.roll,
        windows.border,
        windows.pixel_unshuffle,
        resizing.separable_resize,
        sorting.short_sort,
        arithmetic.atan2,
        arithmetic.basic_functions,
        only(reductions.shifted_norm, lambda node: node.target is not aten.native_layer_norm.default),
        assignment.copy,
        assignment.assign_slice,
        assignment.assign_index,
        assignment.fixed_mask,
        indexing.select,
        indexing.split,
        indexing.strided_slice,
        indexing.repeat,
        indexing.expand,
        indexing.single_part,
        reductions.mean_of_all,
        reductions.variance,
        only(reductions.softmax, _is_awkward_softmax),
        elementwise.softplus,
        elementwise.power,
        elementwise.reciprocal,
        folding.refold,
        *own,
        elementwise.operands,
        folding.separate_moves,
        layouts.fuse_layouts(max_rank=5),
        folding.fold_permute,
        folding.reshape_once,
    )
