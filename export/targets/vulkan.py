"""ExecuTorch on an Android phone's GPU, through the Vulkan delegate."""

from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from burstport.executorch_internals import unchecked_edge_config, without_vulkan_graph_patterns
from burstport.torch_internals import operator_schema, tree_leaves

from ...runtime.runners.replays.vulkan_rules import MAX_TEXTURE_SIDE, Operand, find_objection, possible_packings
from ..graph import add_constant, arguments, aten, calls, shape, tidy, to_exported_program, value
from ..lowerings import only, reductions, shaders
from ..quantization.capabilities import QuantCapabilities
from ..quantization.layers import WEIGHTED, bias_of, is_dequantize, is_transposed, weight_of
from ..quantization.tags import is_pinned_to_fp32, uses_fp16
from .accelerators import accelerator_lowerings, int8_conv1d
from .executorch import write_program
from .target import ConversionJob, Converted, Target

LOWERINGS = accelerator_lowerings(
    int8_conv1d,
    shaders.explicit_window,
    shaders.ungrouped,
    shaders.padded_dilation,
    shaders.stacked_batch,
    shaders.texture_reduction,
    shaders.texture_softmax,
    only(reductions.layer_norm, lambda n: len(arguments(n)["normalized_shape"]) > 1 or len(shape(n.args[0])) > 4),
    reductions.instance_norm,
    shaders.affine_norm,
    shaders.gelu,
    shaders.log,
    shaders.maximum,
    shaders.whole_scalars,
)


def _has_int8_kernel(layer: Node) -> bool:
    """The int8 shaders for linear layers and depthwise convolutions read four channels at a time."""
    outputs, inputs = shape(weight_of(layer))[:2]
    if layer.target is not aten.convolution.default:
        return inputs % 4 == 0
    is_depthwise = inputs == 1 and arguments(layer)["groups"] == outputs
    return not is_transposed(layer) and not (is_depthwise and outputs % 4)


# The int8 shaders have no fp16 variants, so the rest of an int8 graph is fp32.
CAPABILITIES = QuantCapabilities(has_int8_kernel=_has_int8_kernel, weight_only="unsupported", fp16="whole-graph")


def convert(job: ConversionJob) -> Converted:
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner, ops_not_to_decompose
    from executorch.exir import to_edge
    from executorch.exir.lowered_backend_module import get_lowered_submodules

    from ...runtime.runners.replays.vulkan_graph import first_objection, read_graph
    from .partitioner import FilteredPartitioner

    _unshare_int8_weights(job.program)
    # `to_edge_transform_and_lower` would trace the graph twice more, to the same end.
    edge = to_edge(to_exported_program(job.program), compile_config=unchecked_edge_config(ops_not_to_decompose))
    inputs = set(edge.exported_program().graph_signature.user_inputs)

    @without_vulkan_graph_patterns()
    def delegate(edge: Any, *, fp16: bool) -> Any:
        stock = VulkanPartitioner({"force_fp16": fp16, "texture_limits": (MAX_TEXTURE_SIDE,) * 3})
        return edge.to_backend(
            FilteredPartitioner(stock, lambda node: (fp16 and is_pinned_to_fp32(node)) or _breaks_rule(node, inputs))
        )

    is_half = uses_fp16(job.program)
    edge = delegate(edge, fp16=is_half)
    if is_half and any(map(is_pinned_to_fp32, job.program.graph.nodes)):
        edge = delegate(edge, fp16=False)
    # The delegate rewrites its graph and chooses each tensor's storage, so the rules apply again to what it saved.
    for _, lowered, _ in get_lowered_submodules(edge.exported_program().graph_module):
        if objection := first_objection(read_graph(lowered.processed_bytes)):
            raise NotImplementedError(f"the Vulkan backend would fail at {objection}")
    return write_program(edge, job)


def _unshare_int8_weights(program: GraphModule) -> None:
    """Give each int8 layer its own constants, since the converter repacks them in place, once for each reader.

    The saved file still holds equal constants only once.
    """

    def own_copy(constant: Node) -> Node:
        return add_constant(program.graph, value(constant).clone(), learned=constant.meta["learned"])

    for layer in calls(program, *WEIGHTED):
        if is_dequantize(weight_of(layer)):
            with program.graph.inserting_before(layer):
                layer.update_arg(1, program.graph.node_copy(weight_of(layer), own_copy))
                if bias_of(layer) is not None:
                    layer.update_arg(2, own_copy(bias_of(layer)))
    tidy(program)


def _breaks_rule(node: Node, inputs: set[str]) -> bool:
    """Whether the backend could refuse or spoil this call of an edge graph, whose input nodes are named `inputs`."""
    if not getattr(node.target, "__name__", "").startswith("aten."):
        return False

    def is_constant(source: Node) -> bool:
        if source.op == "placeholder":
            return source.name not in inputs
        return "dequantize_per_channel" in str(source.target)

    def describe(x: Any, constant: bool = False) -> Any:
        return Operand(tuple(x.shape), x.dtype, constant, possible_packings(x.shape)) if isinstance(x, Tensor) else x

    rest = operator_schema(node.target).arguments[len(node.args) :]
    args = [*node.args, *(node.kwargs.get(x.name, x.default_value) for x in rest)]
    described = map_arg(args, lambda source: describe(source.meta["val"], is_constant(source)))
    results = [describe(x) for x in tree_leaves(node.meta["val"])]
    return find_objection(node.target.__name__, described, results) is not None  # type: ignore[union-attr]


TARGETS = {
    "executorch-vulkan": Target(
        "executorch-vulkan",
        "executorch",
        ("executorch",),
        ".pte",
        ("fp16", "fp32", "int8"),
        LOWERINGS,
        convert,
        capabilities=CAPABILITIES,
    )
}
