"""Apple's Core ML: as a package of its own, or inside ExecuTorch."""

import importlib.metadata
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from burstport.bundle import UndelegatedOp
from burstport.errors import BurstportError, require
from burstport.executorch_internals import unchecked_edge_config
from burstport.patching import replaced

from ...runtime.runners.native_log import without_native_log
from ..graph import aten, calls, module_name, operator_name, shape, to_exported_program
from ..lowerings import only, synonyms, windows
from ..lowerings.folding import MAX_AXIS
from ..quantization.capabilities import QuantCapabilities
from ..tags import is_pinned_to_fp32, quantization_of, uses_fp16
from .accelerators import accelerator_lowerings
from .executorch import write_program
from .lifted import LiftedGraph
from .target import ConversionJob, Converted, Target

MAX_RANK = 5
_LAYERS = ("conv", "conv_transpose", "linear")
_LOOKUPS = (
    aten.embedding.default,
    aten.gather.default,
    aten.index.Tensor,
    aten.index_select.default,
    aten.topk.default,
)
_NOT_ON_NEURAL_ENGINE = ("topk", "argsort", "gather", "scatter")
LOWERINGS = accelerator_lowerings(
    synonyms.axis_from_front, synonyms.float_slope, only(windows.pixel_shuffle, lambda node: len(shape(node)) != 4)
)


def convert(job: ConversionJob) -> Converted:
    from ...runtime.runners.coreml import ct

    _refuse_high_ranks(job)
    is_half = uses_fp16(job.program)
    exported = LiftedGraph(job.program).prepared(lambda x: x.run_decompositions({aten.alias.default: torch.clone}))
    # Of all that a node knows, each operator made from it remembers only its stack trace.
    origins: dict[str, Node] = {node.name: node for node in exported.graph.nodes}
    for name, node in origins.items():
        node.meta["stack_trace"] = name
        if node.target is aten.grid_sampler_2d.default:
            node.target = aten.grid_sampler.default  # the same operator, by the name that coremltools knows

    def origin(op: Any) -> list[Node]:
        names = op.scopes.get(ct.converters.mil.mil.scope.ScopeSource.EXIR_STACK_TRACE, [])
        return [origins[name] for name in names if name in origins]

    half = ct.transform.FP16ComputePrecision(lambda op: not any(map(is_pinned_to_fp32, origin(op))))
    with without_native_log():  # its progress bars
        with _without_needless_sweeps(ct.converters.mil.mil, job.precision), _without_wrong_passes():
            model = ct.convert(
                exported,
                inputs=[ct.TensorType(spec.name, spec.shape, _dtype(spec.dtype)) for spec in job.inputs],
                outputs=[ct.TensorType(spec.name, dtype=_dtype(spec.dtype)) for spec in job.outputs],
                compute_precision=half if is_half else ct.precision.FLOAT32,
                minimum_deployment_target=ct.target[f"iOS{job.options['minimum_ios']}"],
                skip_model_load=True,
            )
        model._mil_program.validate()
        operations = [op for op in model._mil_program.functions["main"].operations if "const" not in op.op_type]
        nodes = {op.outputs[0].name: next(map(module_name, origin(op)), "") for op in operations}
        if job.precision == "palettized":
            layers = [op for op in operations if op.op_type in _LAYERS and any(map(quantization_of, origin(op)))]
            model = _palettize(model, [op.name for op in layers], int(job.options["palette_bits"]))
    _describe(model, job)
    model.save(str(job.path))
    off = [op for op in operations if job.precision != "fp32" and _leaves_neural_engine(op)]
    counts = Counter((op.op_type, nodes[op.outputs[0].name]) for op in off)
    return Converted(nodes, outside_delegate=[UndelegatedOp(*key, count) for key, count in counts.items()])


@contextmanager
def _without_needless_sweeps(mil: Any, precision: str) -> Iterator[None]:
    """coremltools checks the whole program after each pass, and looks for compressed weights after each edit."""
    with ExitStack() as skipped:
        skipped.enter_context(replaced(mil.Program, "validate", lambda *_, **__: None))
        if precision in ("fp16", "fp32"):
            skipped.enter_context(replaced(mil.Block, "_propagate_nonreplaceable_vars", lambda _: None))
        yield


@contextmanager
def _without_wrong_passes() -> Iterator[None]:
    """One pass mixes up the operands of x·xᵀ, and another drops a floored division by 1, so that x % 1 is 0.

    A short concatenation of constants and data is taken for a shape, and a slice of its constants then for integers.
    """
    from coremltools.converters.mil.mil.ops.defs.iOS15 import concat
    from coremltools.converters.mil.mil.passes.defs.cleanup import noop_elimination
    from coremltools.converters.mil.mil.passes.defs.optimize_repeat_ops import reduce_transposes

    sound = noop_elimination._SUPPORTED_OPS - {"floor_div"}
    infer = concat.value_inference
    with (
        replaced(reduce_transposes, "apply", lambda *_: None),
        replaced(noop_elimination, "_SUPPORTED_OPS", sound),
        replaced(concat, "value_inference", lambda op: None if any(x.val is None for x in op.values) else infer(op)),
    ):
        yield


def _dtype(name: str) -> Any:
    """The type of an input or output in Core ML, which has no int64 and no boolean there."""
    return np.float32 if name.startswith("float") else np.int32


def _palettize(model: Any, layers: list[str], bits: int) -> Any:
    """Replace the weights of the named `layers`, whatever their size, by k-means palettes."""
    import coremltools.optimize.coreml as optimize

    palettes = dict.fromkeys(layers, optimize.OpPalettizerConfig("kmeans", bits, weight_threshold=0))
    return optimize.palettize_weights(model, optimize.OptimizationConfig(op_name_configs=palettes))


def _refuse_high_ranks(job: ConversionJob) -> None:
    """Refuse an input or output with too many axes. Inside the network, lowerings bring the rank down."""
    for spec in (*job.inputs, *job.outputs):
        if len(spec.shape) > MAX_RANK:
            raise BurstportError(
                f"Core ML takes at most {MAX_RANK} axes, and {spec.name} has {len(spec.shape)}. "
                "Flatten it, and reshape it inside the network."
            )


def _describe(model: Any, job: ConversionJob) -> None:
    model.short_description = f"Entry point {job.path.stem} of a Burstport bundle, in {job.precision}."
    model.user_defined_metadata["burstport.version"] = importlib.metadata.version("burstport")
    model.user_defined_metadata["burstport.precision"] = job.precision
    for descriptions, specs in ((model.input_description, job.inputs), (model.output_description, job.outputs)):
        for spec in specs:
            descriptions[spec.name] = f"{spec.kind}, {' × '.join(map(str, spec.shape))}, {spec.layout}"


def _leaves_neural_engine(op: Any) -> bool:
    """Whether `op` exceeds the Neural Engine's published limits. Only Core ML's compute plan is certain."""
    from coremltools.converters.mil.mil import types

    if op.op_type == "cast":
        return False
    tensors = [var for var in (*op.get_flattened_inputs(), *op.outputs) if var.val is None]
    too_long = any(max(var.shape, default=1) > MAX_AXIS for var in op.outputs)
    too_wide = any(var.dtype in (types.fp32, types.int32) for var in tensors)
    return too_long or too_wide or op.op_type.startswith(_NOT_ON_NEURAL_ENGINE)


def convert_delegate(job: ConversionJob) -> Converted:
    with without_native_log():
        import coremltools as ct
        from executorch.backends.apple.coreml.compiler import CoreMLBackend
        from executorch.backends.apple.coreml.partition import CoreMLPartitioner

    from executorch.exir import to_edge_transform_and_lower

    from .partitioner import FilteredPartitioner

    _refuse_high_ranks(job)
    specs = CoreMLBackend.generate_compile_specs(
        minimum_deployment_target=ct.target[f"iOS{job.options['minimum_ios']}"],
        compute_precision=ct.precision.FLOAT16 if uses_fp16(job.program) else ct.precision.FLOAT32,
    )
    partitioner = CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False)
    with without_native_log(), _without_wrong_passes():
        edge = to_edge_transform_and_lower(
            to_exported_program(job.program, restrided=(aten.permute.default,)),
            partitioner=[FilteredPartitioner(partitioner, is_pinned_to_fp32)],
            compile_config=unchecked_edge_config(),
        )
        converted = write_program(edge, job)
    # The delegate takes these, but Core ML then runs them off the Neural Engine.
    lookups = [
        node for node in calls(job.program, *_LOOKUPS) if job.precision != "fp32" and not is_pinned_to_fp32(node)
    ]
    counts = Counter((operator_name(node), module_name(node)) for node in lookups)
    converted.outside_delegate.extend(UndelegatedOp(*key, count) for key, count in counts.items())
    return converted


def check(precision: str, options: dict[str, str]) -> None:
    if precision == "int8" and options["minimum_ios"] == "16":
        raise BurstportError("int8 activations need iOS 17. Use --precision int8-weights, or --option minimum_ios=17.")
    if precision == "palettized":
        require("coreml", "sklearn")  # for k-means


_SHARED: dict[str, Any] = {
    "lowerings": LOWERINGS,
    "check": check,
    "capabilities": QuantCapabilities(fp16="whole-graph", fp16_around_int8=True),
}
_PRECISIONS = ("fp16", "fp32", "int8", "int8-weights")
_OPTIONS: dict[str, tuple[str, ...]] = {"minimum_ios": ("17", "16", "18", "26")}
TARGETS = {
    "coreml": Target(
        "coreml",
        "coreml",
        ("coremltools",),
        ".mlpackage",
        (*_PRECISIONS, "palettized"),
        convert=convert,
        options=_OPTIONS | {"palette_bits": ("8", "6", "4")},
        **_SHARED,
    ),
    "executorch-coreml": Target(
        "executorch-coreml",
        "executorch",
        ("executorch", "coremltools"),
        ".pte",
        _PRECISIONS,
        convert=convert_delegate,
        options=_OPTIONS,
        **_SHARED,
    ),
}
