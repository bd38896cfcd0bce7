"""Google's LiteRT: one .tflite of built-in operators, for both its CPU runtime and its GPU delegate."""

import json
from collections.abc import Sequence

from burstport.errors import BurstportError

from ...runtime.runners.litert_metadata import GPU_PRECISION, OUTPUT_SHAPES
from ..graph import calls, describe_origin, operator_name
from ..lowerings import Lowering, deform, offsets, warp, windows
from ..quantization.capabilities import QuantCapabilities
from ..quantization.observers import copy_of
from ..quantization.tags import is_pinned_to_fp32
from .accelerators import MAX_COPIES, accelerator_lowerings
from .litert_lowerings import MOVES, constant_right, cropped_transposed, fold_interface
from .target import ConversionJob, Converted, Target

# LiteRT has no sampler. Shifted copies stay on the GPU, and rows are quicker on the CPU.
FORMS: dict[str, dict[str, Sequence[Lowering]]] = {
    "deform": {
        "auto": (deform.deform_conv_shifts(MAX_COPIES), deform.deform_conv_rows),
        "rows": (deform.deform_conv_rows,),
    },
    "warp": {"auto": (offsets.warp_offsets(MAX_COPIES), warp.warp_rows), "rows": (warp.warp_rows,)},
}
LOWERINGS = (
    windows.pixel_shuffle,
    cropped_transposed,
    constant_right,
    # These make moves of five axes, where the GPU delegate takes four.
    *(rule for rule in accelerator_lowerings() if rule.name not in ("fuse-layouts", "fold-permute")),
    *MOVES,
)


def convert(job: ConversionJob) -> Converted:
    from .litert_converter import to_flatbuffer
    from .litert_file import TfliteFile

    fold_interface(program := copy_of(job.program))
    file = TfliteFile(*to_flatbuffer(program))
    file.split_unit_clamps()
    for kind, nodes in file.foreign_operators():
        place = f" for {operator_name(nodes[0])} in {describe_origin(nodes[0].meta['custom'])}" if nodes else ""
        raise BurstportError(
            f"Cannot export: litert has no built-in operator{place}, only {kind}. "
            "Write that step with other operators, move it out of the network, or try another target."
        )
    converted = Converted(file.modules(), outside_delegate=file.outside_gpu())
    file.shrink_weights()
    file.name_interface(job.inputs, job.outputs)
    file.separate_outputs()
    # The GPU delegate has one precision for the whole graph.
    is_half = job.precision == "fp16" and not any(map(is_pinned_to_fp32, calls(job.program)))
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
