"""ExecuTorch on an Android phone's GPU, through the Vulkan delegate."""

from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from burstport.torch_internals import operator_schema, tree_leaves

from ...runtime.runners.replays.vulkan_rules import (
    MAX_TEXTURE_SIDE,
    Operand,
    find_objection,
    is_too_long_to_copy,
    possible_packings,
)
from ..graph import add_constant, arguments, aten, calls, is_constant, shape, tidy, value
from ..lowerings import arithmetic, matmul, only, reductions, shaders
from ..lowerings.convolutions import conv1d_as_2d, int8_conv1d
from ..lowerings.rewriting import lowering
from ..quantization.capabilities import QuantCapabilities
from ..quantization.layers import WEIGHTED, bias_of, is_dequantize, is_transposed, weight_of
from ..tags import is_pinned_to_fp32, uses_fp16
from .accelerators import accelerator_lowerings
from .executorch import write_program
from .target import ConversionJob, Converted, Target


def _is_irregular_conv1d(node: Node) -> bool:
    given = arguments(node)
    is_plain = shape(given["weight"])[-1] > 1 or (given["groups"], *given["stride"], *given["padding"]) == (1, 1, 0)
    return len(shape(node)) == 3 and (given["transposed"] or not is_plain)


LOWERINGS = accelerator_lowerings(
    int8_conv1d,
    lowering("irregular-conv1d", aten.convolution.default, when=_is_irregular_conv1d)(conv1d_as_2d),
    arithmetic.integer_remainder,
    shaders.explicit_window,
    shaders.ungrouped,
    shaders.irregular_depthwise,
    shaders.padded_dilation,
    shaders.padded_depthwise,
    shaders.stacked_batch,
    shaders.texture_reduction,
    shaders.texture_softmax,
    only(reductions.layer_norm, lambda n: len(arguments(n)["normalized_shape"]) > 1 or len(shape(n.args[0])) > 4),
    reductions.instance_norm,
    shaders.affine_norm,
    shaders.gelu,
    shaders.log,
    shaders.maximum,
    shaders.gather_rows,
    shaders.count_from_start,
    shaders.nonzero_mask,
    shaders.one_axis,
    # Of a product with a transposed matrix, the delegate makes a linear layer, whose weights must be constants.
    only(matmul.batched_product, lambda node: not is_constant(node.args[-1]) or node.target is aten.addmm.default),
    shaders.clear_spare_lanes,
)


def _has_int8_kernel(layer: Node) -> bool:
    """The int8 shaders for linear layers and depthwise convolutions read four channels at a time."""
    outputs, inputs = shape(weight_of(layer))[:2]
    if layer.target is not aten.convolution.default:
        return inputs % 4 == 0
    is_depthwise = inputs == 1 and arguments(layer)["groups"] == outputs
    return not is_transposed(layer) and not (is_depthwise and outputs % 4)


_ONLY_BUFFERS = ("dim_order_ops._to_dim_order_copy.default", "aten.unfold_copy.default")

# The int8 shaders have no fp16 variants, so the rest of an int8 graph is fp32.
CAPABILITIES = QuantCapabilities(has_int8_kernel=_has_int8_kernel, weight_only="unsupported", fp16="whole-graph")


def convert(job: ConversionJob) -> Converted:
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner, ops_not_to_decompose
    from executorch.exir.lowered_backend_module import get_lowered_submodules

    from ...runtime.runners.replays.vulkan_graph import first_objection, read_graph
    from .edge import EdgeGraph
    from .partitioner import FilteredPartitioner
    from .vulkan_converter import lean_converter

    _unshare_int8_weights(job.program)
    edge = EdgeGraph(job.program).to_edge(ops_not_to_decompose)
    inputs = set(edge.exported_program().graph_signature.user_inputs)

    @lean_converter()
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
    name = getattr(node.target, "__name__", "")
    if not name.startswith(("aten.", "dim_order_ops.")):
        return False
    tensors = tree_leaves([x.meta["val"] for x in (node, *node.all_input_nodes)])
    # The tensors of one call share their storage.
    is_in_buffers = name in _ONLY_BUFFERS or not all(possible_packings(x.shape) for x in tensors)

    def is_weight(source: Node) -> bool:
        if source.op == "placeholder":
            return source.name not in inputs
        return "dequantize_per_channel" in str(source.target)

    def describe(x: Any, constant: bool = False) -> Any:
        if not isinstance(x, Tensor):
            return x
        return Operand(tuple(x.shape), x.dtype, constant, () if is_in_buffers else possible_packings(x.shape))

    rest = operator_schema(node.target).arguments[len(node.args) :]
    args = [*node.args, *(node.kwargs.get(x.name, x.default_value) for x in rest)]
    described = map_arg(args, lambda source: describe(source.meta["val"], is_weight(source)))
    results = [describe(x) for x in tree_leaves(node.meta["val"])]
    sources = (describe(x.meta["val"]) for x in node.all_input_nodes if not is_weight(x))
    # What made such a buffer is left to the CPU, so it would be an input of the delegate call.
    if any(isinstance(x, Operand) and is_too_long_to_copy(x) for x in sources):
        return True
    return find_objection(name, described, results) is not None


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
