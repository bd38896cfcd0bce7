"""What GPUs and NPUs have in common: their lowerings, and what they must not compute in fp16."""

import torch
from torch.fx import Node

from ..graph import aten, calls, is_float, shape
from ..lowerings import (
    Lowering,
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
    scan,
    windows,
)
from ..quantization.half import find_too_large
from ..quantization.keep_fp32 import find_exact
from ..quantization.layers import mixes_learned, tag
from .target import ConversionJob

# A 3×3 kernel within one pixel. Shifted copies need no positions, which fp16 would round, and no lookups.
MAX_COPIES = 81


def _is_awkward_softmax(node: Node) -> bool:
    rank = len(shape(node))
    return rank > folding.RANK or node.args[1] not in (-1, rank - 1)


def accelerator_lowerings(*own: Lowering, most_copies: int = MAX_COPIES) -> tuple[Lowering, ...]:
    """A target's `own` lowerings see tensors that have already been refolded."""
    return (
        deform.deform_conv_shifts(most_copies),
        grids.deform_conv_grid,
        offsets.warp_offsets(most_copies),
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
        only(windows.separable_resize, lambda node: node.target is not aten.upsample_nearest2d.vec),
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


def mark_fp32(job: ConversionJob) -> bool:
    """Tag the nodes that fp16 would make wrong, and not merely noisy, and say whether there are any.

    Each one takes the work off an fp16 accelerator and back, so these are fewer than a CPU keeps in fp32. They are
    found after lowering, when bounded sampling has no positions left.
    """
    if job.precision == "fp32":
        return False
    reasons = find_exact(job.program)
    marked = {
        node for node in reasons if reasons[node] in ("sampling positions", "indices") and not mixes_learned(node)
    }
    marked |= find_too_large(job.program, [list(map(torch.from_numpy, inputs)) for inputs in job.examples])
    for node in calls(job.program):
        if node in marked or (not is_float(node) and marked.intersection(node.all_input_nodes)):
            marked.add(node)
            tag(node, kept="fp32")
    return bool(marked)


def needs_fp32(node: Node) -> bool:
    return node.meta.get("custom", {}).get("kept") == "fp32"
