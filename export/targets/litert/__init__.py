"""Google's LiteRT: one .tflite of built-in operators, for both its CPU runtime and its GPU delegate."""

import json
from collections.abc import Sequence

from burstport.errors import BurstportError

from ....runtime.runners.litert.metadata import GPU_PRECISION, OUTPUT_SHAPES
from ...graph import calls, describe_origin, operator_name
from ...lowerings import Lowering, deform, lower, offsets, pooling, reductions, warp, windows
from ...quantization.capabilities import QuantCapabilities
from ...quantization.observers import copy_of
from ...tags import is_pinned_to_fp32
from ..accelerators import MAX_COPIES, accelerator_lowerings
from ..target import ConversionJob, Converted, Target
from . import lowerings as own

# LiteRT has no sampler. Shifted copies are safe in fp16, and rows take any offsets.
FORMS: dict[str, dict[str, Sequence[Lowering]]] = {
    "deform": {
        "auto": (deform.deform_conv_shifts(MAX_COPIES), deform.deform_conv_rows),
        "rows": (deform.deform_conv_rows,),
    },
    "warp": {"auto": (offsets.warp_offsets(MAX_COPIES), warp.warp_rows), "rows": (warp.warp_rows,)},
}
# Two make moves of five axes, where the GPU delegate takes four. LiteRT's own products are faster than the others.
LEFT_OUT = ("fuse-layouts", "fold-permute", "planar-product", "long-linear")
LOWERINGS = (
    windows.pixel_shuffle,
    pooling.padded_max,
    pooling.unpadded_divisor,
    own.zero_insertion,
    own.cropped_transposed,
    own.separate_groups,
    own.constant_right,
    own.padding_of_four_axes,
    own.integer_functions,
    own.exclusive_or,
    own.single_flips,
    *(rule for rule in accelerator_lowerings() if rule.name not in LEFT_OUT),
    own.refold,
    *own.MOVES,
)


def convert(job: ConversionJob) -> Converted:
    from .converter import to_flatbuffer
    from .gpu import outside_gpu, suit_to_gpu
    from .tflite_file import TfliteFile
    from .weights import shrink_weights

    # The GPU delegate has one precision for the whole graph.
    is_half = job.precision == "fp16" and not any(map(is_pinned_to_fp32, calls(job.program)))
    program = copy_of(job.program)
    if is_half:
        lower(program, (reductions.group_norm, reductions.instance_norm, own.scaled_layer_norm))
    own.fold_interface(program)
    # Last, since other lowerings would undo them.
    lower(program, (own.permute_of_four_axes, own.constant_second, own.negated_broadcast))
    file = TfliteFile(*to_flatbuffer(program))
    file.keep_interface_float()
    file.restore_infinities()
    file.mend_scatters()
    file.mend_product_shapes()
    suit_to_gpu(file)
    for kind, nodes in file.foreign_operators():
        place = f" for {operator_name(nodes[0])} in {describe_origin(nodes[0].meta['custom'])}" if nodes else ""
        raise BurstportError(
            f"Cannot export: litert has no built-in operator{place}, only {kind}. "
            "Write that step with other operators, move it out of the network, or try another target."
        )
    converted = Converted(file.modules(), outside_delegate=outside_gpu(file))
    shrink_weights(file)
    file.name_interface(job.inputs, job.outputs)
    file.separate_outputs()
    file.add_metadata(GPU_PRECISION, "fp16" if is_half else "fp32")
    file.add_metadata(OUTPUT_SHAPES, json.dumps([spec.shape for spec in job.outputs]))
    job.path.write_bytes(file.to_bytes())
    return converted


TARGETS = {
    "litert": Target(
        "litert",
        "litert",
        ("litert_torch", "ai_edge_litert"),
        ".tflite",
        ("fp32", "fp16", "int8", "int8-weights"),
        LOWERINGS,
        convert,
        capabilities=QuantCapabilities(weight_only="dynamic", fp16="whole-graph"),
        forms=FORMS,
    )
}
