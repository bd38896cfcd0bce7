"""Apple's Core AI."""

import math
from collections import Counter
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.bundle import UndelegatedOp

from ....runtime.runners.native_log import without_native_log
from ...graph import (
    add_call,
    add_constant,
    arguments,
    aten,
    calls,
    dtype,
    is_constant,
    module_name,
    operator_name,
    shape,
    to_exported_program,
)
from ...lowerings import activations, arithmetic, deform, indexing, offsets, only, pooling, reductions, synonyms, warp
from ...lowerings.folding import MAX_AXIS, fits
from ...quantization.capabilities import QuantCapabilities
from ...quantization.half import insert_casts
from ...quantization.observers import copy_of
from ..accelerators import MAX_COPIES, accelerator_lowerings
from ..target import ConversionJob, Converted, Target

LONGEST_NORM = 4096
# Core AI has no sampler, so what has no bound is looked up in rows.
LOWERINGS = (
    deform.deform_conv_shifts(MAX_COPIES),
    deform.deform_conv_rows,
    offsets.warp_offsets(MAX_COPIES),
    warp.warp_rows,
    activations.elu,
    arithmetic.truncate_first,
    pooling.unpadded_divisor,
    reductions.instance_norm,
    # Its own kernel adds a row up in one run, and a long one's mean drifts.
    only(reductions.layer_norm, lambda node: math.prod(arguments(node)["normalized_shape"]) > LONGEST_NORM),
    synonyms.argmin,
    synonyms.isnan,
    synonyms.tensor_remainder,
    synonyms.scatter_with_reduce,
    # Its own split is faster than slices, but only those can be refolded.
    only(indexing.split, lambda node: not fits(shape(node.args[0]))),
    *(rule for rule in accelerator_lowerings() if rule is not indexing.split),
)
NEURAL_ENGINE_TYPES = (torch.float16, torch.int8, torch.int16, torch.bool)
NEURAL_ENGINE_RANK = 5


def convert(job: ConversionJob) -> Converted:
    import coreai_torch

    from .compression import palettize, replace_qdq

    program = copy_of(job.program)
    _shield_products(program)
    _squeeze_scalars(program)
    replace_qdq(program)
    insert_casts(program, ())
    palettize(program, int(job.options["palette_bits"]))
    decompositions = coreai_torch.get_decomp_table()
    decompositions.update({aten.linear.default: _batched_linear, aten.mm.default: _batched_product})
    exported = to_exported_program(program).run_decompositions(decompositions)
    # The default mode stores stack traces, with the paths of this computer.
    converter = coreai_torch.TorchConverter(mode=coreai_torch.TorchConverter.Mode.RELEASE)
    names: dict[str, Any] = {"input_names": [x.name for x in job.inputs], "output_names": [x.name for x in job.outputs]}
    with without_native_log():
        converter.add_exported_program(exported, **names).to_coreai().save_asset(job.path)
    off = [node for node in calls(program) if job.precision != "fp32" and _leaves_neural_engine(node)]
    counts = Counter((operator_name(node), module_name(node)) for node in off)
    return Converted(
        {node.name: module_name(node) for node in calls(exported.graph_module)},
        outside_delegate=[UndelegatedOp(*key, count) for key, count in counts.items()],
    )


def _shield_products(program: GraphModule) -> None:
    """Multiply by 1 between a reshape and a product that it feeds, if the shape before it would fit by coincidence.

    Core AI's optimizer would drop that reshape, and so pair the wrong values.
    """
    for product in calls(program, aten.bmm.default):
        for at, (inner, outer) in enumerate(((-1, -2), (-2, -1))):
            operand: Any = product.args[at]
            before = shape(operand.args[0]) if operand.target is aten.reshape.default else ()
            if len(before) > 1 and before[inner] == shape(operand)[inner] and before[outer] != shape(operand)[outer]:
                with program.graph.inserting_before(product):
                    one = add_constant(program.graph, torch.ones(1, 1, 1, dtype=dtype(operand)))
                    product.update_arg(at, add_call(program.graph, aten.mul.Tensor, (operand, one), product))


def _squeeze_scalars(program: GraphModule) -> None:
    """The converter writes an empty shape as floats, which Core AI refuses."""
    for node in calls(program, aten.reshape.default):
        if not shape(node):
            node.target, node.args = aten.squeeze.dims, (node.args[0], list(range(len(shape(node.args[0])))))


def _batched_product(left: Tensor, right: Tensor) -> Tensor:
    """Core AI's optimizer moves a reshape past a 2-D product and what follows it, and aborts if that is no bias."""
    rows = left.reshape(1, -1, len(right))
    return torch.bmm(rows, right[None]).reshape(*left.shape[:-1], -1)


def _batched_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _batched_product(x, weight.T)
    return product if bias is None else product + bias


def _leaves_neural_engine(node: Node) -> bool:
    """Whether it exceeds the limits that Apple publishes. Casts and reshapes at the graph's ends do no work there."""
    if node.target in (aten._to_copy.default, aten.reshape.default) or all(map(is_constant, node.all_input_nodes)):
        return False
    tensors = [x for x in (node, *node.all_input_nodes) if isinstance(x.meta["val"], Tensor) and not is_constant(x)]
    return any(
        dtype(x) not in NEURAL_ENGINE_TYPES or len(shape(x)) > NEURAL_ENGINE_RANK or max(shape(x), default=1) > MAX_AXIS
        for x in tensors
    )


TARGETS = {
    "coreai": Target(
        "coreai",
        "coreai",
        ("coreai_torch",),
        ".aimodel",
        ("fp16", "fp32", "int8", "int8-weights", "palettized"),
        LOWERINGS,
        convert,
        options={"palette_bits": ("8", "6", "4")},
        capabilities=QuantCapabilities(fp16="whole-graph", fp16_around_int8=True),
        tools=lambda: {"coreai-core": version("coreai-core")},
    )
}
