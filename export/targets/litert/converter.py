"""Running litert-torch's converter. This is every use of its private API.

Its public `convert` would trace the graph once more, and lose which node each tensor came from.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from burstport.patching import replaced
from burstport.torch_internals import quantized_operators

from ....runtime.runners.native_log import without_native_log
from ...converter_errors import explained
from ...graph import add_call, add_constant, aten, calls, is_constant, is_float, tidy, to_exported_program, value
from ...lowerings.windows import resized
from ...quantization.layers import is_dequantize, source_of
from ...tags import quantization_of
from .tflite_file import INFINITY_STAND_IN

with without_native_log():
    from litert_torch import fx_infra
    from litert_torch._convert import core, litert_converter
    from litert_torch._convert.signature import Signature
    from litert_torch.backend import inline_consts
    from litert_torch.model import DEFAULT_SIGNATURE_NAME


def to_flatbuffer(program: GraphModule) -> tuple[bytes, dict[str, Node]]:
    """Convert `program`, and mutate it. Each tensor's name lists, between semicolons, keys of the returned nodes."""
    _unfold_weights(program)
    _separate_dequantizations(program)
    if is_int8 := any(map(is_dequantize, calls(program))):
        _hide_infinities(program)
    exported = to_exported_program(program)
    origins = {node.name: node for node in calls(exported.graph_module)}
    for name, node in origins.items():
        node.meta.update(nn_module_stack={name: ("", name)}, stack_trace=None)
    signature = Signature(DEFAULT_SIGNATURE_NAME, program, exported.example_inputs[0], {})
    # It would make infinite constants finite, and in place, where they may be the user's own tensors.
    keep_infinities = replaced(inline_consts, "_clamp_inf_values", lambda x: x)
    with without_native_log(), keep_infinities, explained(exported.graph_module, "litert", by_node_name=True):
        decompositions = fx_infra.decomp.pre_convert_decomp() | {aten.topk.default: _top_k}
        exported = fx_infra.safe_run_decompositions(exported, decompositions, can_skip=False)
        exported = core._run_convert_passes(exported)
        settings = {"quant_config": _static_qdq()} if is_int8 else {}
        return litert_converter.exported_programs_to_flatbuffer([exported], [signature], **settings).to_bytes(), origins


def _hide_infinities(program: GraphModule) -> None:
    """For int8 the converter finds a scale for every constant, used or not, and fails on an attention mask."""
    for node in list(filter(is_constant, program.graph.nodes)):
        if is_float(node) and value(node).isinf().any():
            with program.graph.inserting_before(node):
                finite = value(node).clamp(-INFINITY_STAND_IN, INFINITY_STAND_IN)
                node.replace_all_uses_with(add_constant(program.graph, finite))
    tidy(program)


def _top_k(x: Tensor, k: int, axis: int = -1, largest: bool = True, _: bool = True) -> tuple[Tensor, Tensor]:
    """By LiteRT's own operator. The converter would write a sort, which LiteRT cannot run."""
    folded = 1, math.prod(x.shape[:axis]), x.shape[axis], -1  # see `permute_of_four_axes`
    moved = (x if x.is_floating_point() else x.int()).reshape(folded).mT
    values, indices = torch.ops.tfl.topk_v2((moved if largest else -moved).reshape(-1, moved.shape[-1]), k)
    results = (values if largest else -values).to(x.dtype), indices.long()
    values, indices = (part.reshape(*moved.shape[:-1], k).mT.reshape(resized(x.shape, axis, k)) for part in results)
    return values, indices


def _static_qdq() -> Any:
    from litert_torch.quantize.pt2e_quantizer import PT2EQuantizer, get_symmetric_quantization_config
    from litert_torch.quantize.quant_config import QuantConfig

    return QuantConfig(
        pt2e_quantizer=PT2EQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    )


def _unfold_weights(program: GraphModule) -> None:
    """Turn int8 weights back into floats, followed by Q/DQ in an int8 layer. The converter takes no other form."""
    operators: Any = quantized_operators()
    for node in calls(program, operators.dequantize_per_tensor.tensor):  # a layer does this itself, given int8 weights
        node.replace_all_uses_with(source_of(source_of(node)))
    for node in calls(program, operators.dequantize_per_channel.default):
        stored, scales, zero_points, *settings = node.args
        weight = operators.dequantize_per_channel(value(stored), value(scales), value(zero_points), *settings)
        with program.graph.inserting_before(node):
            floats = add_constant(program.graph, weight, learned=True)
            if any(quantization_of(layer) == "int8" for layer in node.users):
                node.update_arg(
                    0, add_call(node.graph, operators.quantize_per_channel.default, (floats, *node.args[1:]), node)
                )
            else:
                node.replace_all_uses_with(floats)
    tidy(program)


def _separate_dequantizations(program: GraphModule) -> None:
    """Give each reader its own DQ. The layout pass forgets a DQ's shape once it has transposed it for one."""
    for node in filter(is_dequantize, calls(program)):
        for user in list(node.users)[1:]:
            with program.graph.inserting_before(user):
                user.replace_input_with(node, program.graph.node_copy(node))
