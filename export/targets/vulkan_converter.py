"""ExecuTorch's Vulkan converter, with its passes run in place, and the faults of its serializer mended."""

import math
import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from executorch.backends.vulkan.serialization.vulkan_graph_builder import VkGraphBuilder
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes.spec_prop_pass import SpecPropPass, make_spec
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx.node import map_arg

from burstport.executorch_internals import give_program_to_pass, vulkan_preprocessing, without_vulkan_graph_patterns
from burstport.torch_internals import map_tensors

from .edge import without_retracing

# Each pass goes through the whole graph several times. These run only if an operator's name holds one of their words.
TRIGGERS = {
    "AddmmToLinearTransform": (".mm.", ".addmm.", ".linear."),
    "FuseBatchNormPass": ("batch_norm",),
    "FusePatternsPass": ("quantize", "rsqrt"),
    "FuseClampPass": ("relu", "hardtanh"),
    "RemoveRedundantOpsTransform": ("clone", "alias", "dim_order", "expand", ".copy."),
    "FuseQuantizedOpsTransform": (),  # for int8 weights alone, which this target does not take
    "FoldQDQPass": ("quantize",),
    "SqueezeUnsqueezeInputs": (),  # for language models' activations
    "ViewCopyToSqueezeUnsqueezePass": (),  # it can give a tensor with axes of size 1 the wrong rank
    "RemoveAssertsTransform": ("assert", "constrain"),
}
SETTINGS: dict[str, dict[str, Any]] = {
    # It would move these across reshapes, onto shapes that the lowerings were there to avoid.
    "FuseViewCopyTransform": {"UNARY_ELEMENTWISE_OPS": []},
    # All that this does is to prefer textures. Otherwise one buffer spreads to its neighbours, which may outgrow it.
    "TagMemoryMetaPass": {"force_fp16": True},
}


@contextmanager
def lean_converter() -> Iterator[None]:
    with without_vulkan_graph_patterns(), vulkan_preprocessing(_apply_passes, _GraphBuilder):
        yield


def _apply_passes(program: ExportedProgram, passes: Sequence[Any]) -> ExportedProgram:
    for step in passes:
        names = " ".join({getattr(node.target, "__name__", "") for node in program.graph.nodes})
        if not any(word in names for word in TRIGGERS.get(type(step).__name__, ("",))):
            continue
        if isinstance(step, SpecPropPass):
            _add_specs(program)
            step.update_placeholder_tensor_specs(program, program.graph_module)
        elif hasattr(step, "run"):  # the memory planner
            step.run(program.graph_module)
        elif isinstance(step, ExportPass):
            give_program_to_pass(step, program)
            vars(step).update(SETTINGS.get(type(step).__name__, {}))
            step.__class__ = without_retracing(type(step))
            if step.call(program.graph_module).graph_module is not program.graph_module:
                raise NotImplementedError(f"ExecuTorch's {type(step).__name__} no longer edits its graph in place")
        elif type(step).__name__ != "ConstraintBasedSymShapeEvalPass":  # every size is fixed
            program = step(program)
    return program


def _add_specs(program: ExportedProgram) -> None:
    for node in program.graph.nodes:
        if node.op == "output":
            node.meta["spec"] = map_arg(node.args[0], lambda result: result.meta["spec"])
        elif node.target is operator.getitem:
            node.meta["spec"] = node.args[0].meta["spec"][node.args[1]]
        else:
            node.meta["spec"] = map_tensors(make_spec, node.meta["val"])


class _GraphBuilder(VkGraphBuilder):
    const_scalar_to_value_ids: dict[Any, Any]

    def get_or_create_scalar_value(self, scalar: Any) -> int:
        """The stock builder stores 1 and 1.0 as whichever came first, and the runtime refuses a float for an int."""
        if isinstance(scalar, float) and math.isinf(scalar):  # could not be read back; this is still infinite in fp32
            scalar = math.copysign(sys.float_info.max, scalar)
        shared = self.const_scalar_to_value_ids
        self.const_scalar_to_value_ids = shared.setdefault(type(scalar), {})
        place = super().get_or_create_scalar_value(scalar)
        self.const_scalar_to_value_ids = shared
        return place

    def get_param_tensor(self, node: Any) -> Tensor:
        """The stock builder saves a tensor's storage from its start, which is wrong for a slice of a larger one."""
        return super().get_param_tensor(node).clone()
