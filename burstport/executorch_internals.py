"""Every private name of ExecuTorch that Burstport uses. After an upgrade, this is the one file to mend.

Each name is imported on first use, so importing this module does not import ExecuTorch:

    from burstport.executorch_internals import deserialize_pte_binary
"""

import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from burstport.patching import replaced

# `portable_lib` imports the whole compiler, which takes seconds. Only Windows needs it, to find the libraries.
_BINDINGS = f"executorch.extension.pybindings.{'portable_lib' if sys.platform == 'win32' else '_C'}"
_XNNPACK_PASSES = "executorch.backends.xnnpack._passes"
_QNN_PASSES = "executorch.backends.qualcomm._passes"

# Our name for each, and where ExecuTorch keeps it.
LOCATIONS = {
    "deserialize_pte_binary": "executorch.exir._serialize._program:deserialize_pte_binary",
    "default_decomposition_table": "executorch.exir.tracer:_default_decomposition_table",
    "edge_ops": "executorch.exir.dialects._ops:ops.edge",
    "get_operator_names": f"{_BINDINGS}:_get_operator_names",
    "load_for_executorch": f"{_BINDINGS}:_load_for_executorch",
    "load_program": f"{_BINDINGS}:_load_program",
    "reset_threadpool": f"{_BINDINGS}:_unsafe_reset_threadpool",
    "threadpool_thread_count": f"{_BINDINGS}:_threadpool_get_thread_count",
    "Verification": f"{_BINDINGS}:Verification",
    "XNNPACKPassManager": f"{_XNNPACK_PASSES}:XNNPACKPassManager",
    "ChannelsLastPass": f"{_XNNPACK_PASSES}.channels_last_tagged_reshape_pass:ChannelsLastTaggedReshapePass",
    "FuseActivationPass": f"{_XNNPACK_PASSES}.fuse_activation_pass:FuseActivationPass",
    "vulkan_patterns": "executorch.backends.vulkan.patterns:fusable_patterns",
    "QnnLayoutTransform": f"{_QNN_PASSES}:LayoutTransform",
    "get_qnn_pass_manager_cls": f"{_QNN_PASSES}.qnn_pass_manager:get_qnn_pass_manager_cls",
}


def __getattr__(name: str) -> Any:
    if name not in LOCATIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import torch  # noqa: F401 - the bindings link to its libraries

        globals()[name] = pkgutil.resolve_name(LOCATIONS[name])
    except (ImportError, AttributeError) as error:
        raise ImportError(f"Cannot import ExecuTorch's {LOCATIONS[name]}: {error}") from error
    return globals()[name]


def unchecked_edge_config(preserve_ops: Sequence[Any] = ()) -> Any:
    """An `EdgeCompileConfig` that accepts operators outside core ATen, and does not decompose `preserve_ops`."""
    from executorch.exir import EdgeCompileConfig

    return EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(preserve_ops))


def edge_verifier(config: Any) -> Any:
    """The class that marks an `ExportedProgram` as being in the Edge dialect."""
    from executorch.exir.verification.verifier import EXIREdgeDialectVerifier

    return EXIREdgeDialectVerifier(edge_compile_config=config, class_only=True, preserve_ops=config.preserve_ops)


def named_data_store(visitor: Any) -> Any:
    """Where an XNNPACK `NodeVisitor` puts the bytes of constants."""
    return visitor._named_data_store


def xnnpack_pass_manager(replacement: type) -> AbstractContextManager[None]:
    """Make the XNNPACK converter use `replacement` as its pass manager. It has no option for choosing passes."""
    from executorch.backends.xnnpack import xnnpack_preprocess

    return replaced(xnnpack_preprocess, "XNNPACKPassManager", replacement)


def cached_type_hints() -> AbstractContextManager[None]:
    """ExecuTorch's JSON encoder evaluates a class's annotations again for each field of each node that it writes."""
    from executorch.exir._serialize import _dataclass

    return replaced(_dataclass, "get_type_hints", functools.cache(_dataclass.get_type_hints))


def cached_dim_orders() -> AbstractContextManager[None]:
    """ExecuTorch defines a class each time that it sorts a tensor's strides."""
    from executorch.exir import tensor

    return replaced(tensor, "dim_order_from_stride", functools.cache(tensor.dim_order_from_stride))


@contextmanager
def without_vulkan_graph_patterns() -> Iterator[None]:
    """Stop the Vulkan converter from looking for the patterns that it defines by example graphs.

    They are language models' rotary embeddings, and it spends seconds exporting them again for each delegate call.
    """
    patterns = __getattr__("vulkan_patterns")
    skipped = {name: patterns.pop(name) for name, entry in list(patterns.items()) if entry.get_graphs_fn}
    try:
        yield
    finally:
        patterns.update(skipped)


@contextmanager
def vulkan_preprocessing(apply_passes: Callable[..., Any], graph_builder: type) -> Iterator[None]:
    """Make the Vulkan converter run its passes and write its graph with these. It has no options for either."""
    from executorch.backends.vulkan import vulkan_preprocess as module

    with replaced(module, "apply_passes", apply_passes), replaced(module, "VkGraphBuilder", graph_builder):
        yield


def give_program_to_pass(step: Any, program: Any) -> None:
    """A Vulkan pass that reads constants finds them in the `ExportedProgram` that it holds."""
    if hasattr(step, "_exported_program"):
        step._exported_program = program
