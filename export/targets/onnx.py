"""ONNX, for ONNX Runtime."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.fx import GraphModule

from burstport.errors import BurstportError
from burstport.patching import replaced
from burstport.torch_internals import onnx_preparation

from ..graph import DEFORM_CONV, add_call, arguments, aten, calls, tidy
from ..lowerings import (
    Lowering,
    arithmetic,
    constants,
    deform,
    grids,
    indexing,
    layouts,
    made_by,
    matmul,
    only,
    reductions,
    resizing,
    scan,
    sorting,
    warp,
    windows,
)
from ..quantization.capabilities import QuantCapabilities
from ..quantization.layers import WEIGHTED, is_dequantize, source_of
from ..tags import quantization_of
from .lifted import LiftedGraph
from .target import ConversionJob, Converted, Target

# DeformConv needs 19, and TensorRT is reported to run opset 20's bilinear GridSample as nearest.
OPSET = 19

FORMS: dict[str, dict[str, Sequence[Lowering]]] = {
    "deform": {"native": (), "rows": (deform.deform_conv_rows,), "grid": (grids.deform_conv_grid,)},
    "warp": {"native": (), "rows": (warp.warp_rows,)},
}
_MOVERS = (
    scan.scan_lanes,
    windows.overlapping_windows,
    windows.sliding_windows,
    deform.deform_conv_rows,
    warp.warp_rows,
)
LOWERINGS = (
    scan.scan_lanes,
    constants.repeated_constant,
    matmul.attention,
    matmul.linear,
    windows.overlapping_windows,
    windows.sliding_windows,
    windows.pixel_unshuffle,  # SpaceToDepth, which exporters use for it, orders the channels differently
    indexing.single_part,
    resizing.separable_resize,
    sorting.sort,
    arithmetic.atan2,
    reductions.instance_norm,
    only(reductions.shifted_norm, lambda node: made_by(node, reductions.instance_norm) or "group" in arguments(node)),
    # The network's own moves are left to ONNX Runtime, whose optimizer does better with them as they are.
    only(layouts.fuse_layouts(max_rank=6), lambda node: made_by(node, *_MOVERS)),
)
# ONNX Runtime carries a dequantization through these.
_TRANSPARENT = {aten.reshape.default, aten.permute.default, aten.slice.Tensor, aten.max_pool2d.default}


def convert_for_runtime(job: ConversionJob) -> Converted:
    _shield_float_layers(job.program)
    return convert(job)


def _shield_float_layers(program: GraphModule) -> None:
    """Put a clamp that changes no value before each float layer that reads a DQ.

    Without it, ONNX Runtime would quantize any layer that lies between two int8 ones.
    """
    for layer in calls(program, *WEIGHTED):
        source = source_of(layer)
        while source.target in _TRANSPARENT:
            source = source_of(source)
        if quantization_of(layer) != "int8" and is_dequantize(source):
            with program.graph.inserting_before(layer):
                bounds = torch.finfo().min / 2, torch.finfo().max / 2
                layer.update_arg(0, add_call(program.graph, aten.clamp.default, (source_of(layer), *bounds), layer))
    tidy(program)


def convert(job: ConversionJob) -> Converted:
    import onnx_ir

    lifted = LiftedGraph(job.program)
    try:
        with onnx_preparation(lifted.prepared):
            program = torch.onnx.export(
                lifted.exported(),
                input_names=[spec.name for spec in job.inputs],
                output_names=[spec.name for spec in job.outputs],
                opset_version=OPSET,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise BurstportError(f"ONNX has no form for part of this network: {cause}") from error
    assert program is not None
    _optimize(program.model)
    modules = {n.name: n.meta.get("custom", {}).get("module", "") for n in program.exported_program.graph.nodes}  # type: ignore[union-attr]
    nodes = {}
    for node in program.model.graph:
        nodes[str(node.name)] = modules.get(str(node.name).removeprefix("node_"), "")
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    program.model.graph.metadata_props.clear()
    onnx_ir.save(program.model, job.path)
    return Converted(nodes)


def _optimize(model: Any) -> None:
    """Run onnxscript's optimizer, with three of its rules held back."""
    import onnxscript
    from onnxscript.rewriter.rules import common

    def only_where(rule: Any, is_allowed: Callable[[Any], bool]) -> AbstractContextManager[None]:
        stock = rule.try_rewrite

        def try_rewrite(model: Any, graph: Any, node: Any, **options: Any) -> Any:
            return stock(model, graph, node, **options) if is_allowed(node) else None

        return replaced(rule, "try_rewrite", try_rewrite)

    with (
        only_where(common.slice_split_rule, lambda _: False),  # it tries every pair of slices: minutes, for a few scans
        only_where(common.one_reshape_matmul_reshape_rule, _reshapes_only_batch),
        only_where(common.two_reshapes_matmul_reshape_rule, _reshapes_only_batch),
    ):
        onnxscript.optimizer.optimize_ir(model, output_size_limit=constants.WORTH_SHRINKING)


def _reshapes_only_batch(node: Any) -> bool:
    """Whether `node` reshapes a MatMul, and the reshapes on both sides of that leave its matrices as they are.

    onnxscript drops them wherever the shapes would still fit, as they do with as many channels as rows.
    """
    product = node.inputs[0].producer() if node.op_type == "Reshape" else None
    if product is None or product.op_type != "MatMul":
        return False
    reshapes = [x for x in (node, *product.predecessors()) if x.op_type == "Reshape"]
    shapes = [(x.inputs[0].shape, x.outputs[0].shape) for x in reshapes]
    return all(None not in (before, after) and before[-2:] == after[-2:] for before, after in shapes)


def _deform_conv(
    input: Any,
    weight: Any,
    offset: Any,
    mask: Any,
    bias: Any,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Any:
    from onnxscript import opset19

    return opset19.DeformConv(
        input,
        weight,
        offset,
        bias,
        mask if use_mask else None,
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
        pads=[pad_h, pad_w, pad_h, pad_w],
        strides=[stride_h, stride_w],
    )


TRANSLATIONS: dict[Any, Any] = {DEFORM_CONV: _deform_conv}
PACKAGES = ("onnx", "onnxscript", "onnxruntime")
PRECISIONS = ("fp32", "fp16", "int8", "int8-weights")
# On x86, ONNX Runtime's integer kernels take unsigned activations. It drops a ReLU, and so fuses the layer before
# it, only where that result's range starts at 0. Without VNNI, two products of weights above 64 can saturate.
CAPABILITIES = QuantCapabilities(activations="uint8", max_weight=64, concat_shares_qparams=False)

TARGETS = {
    "onnx": Target(
        "onnx",
        "onnx",
        PACKAGES,
        ".onnx",
        PRECISIONS,
        LOWERINGS,
        convert_for_runtime,
        capabilities=CAPABILITIES,
        forms=FORMS,
    )
}
