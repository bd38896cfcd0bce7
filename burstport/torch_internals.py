"""Every use of PyTorch's private API, so that an upgrade has one file to mend.

Each function imports what it needs when it is called: importing this module does not import PyTorch. Operators such as
`aten._softmax` are not private, despite their names. They belong to the Core ATen operator set.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from burstport.patching import replaced

if TYPE_CHECKING:
    from torch import Tensor
    from torch.export import ExportedProgram
    from torch.fx import Graph, GraphModule

PYTREE_LOGGER = "torch.utils._pytree"


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves of nested tuples, lists, dicts and registered classes, in the order that `torch.export` uses."""
    from torch.utils._pytree import tree_leaves

    return tree_leaves(tree)


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """A copy of the nested containers `tree`, with `function` applied to each tensor."""
    from torch import Tensor
    from torch.utils._pytree import tree_map_only

    return tree_map_only(Tensor, function, tree)


def is_operator(target: Any) -> bool:
    """Whether `target` is one overload of an operator, such as `aten.add.Tensor`."""
    from torch._ops import OpOverload

    return isinstance(target, OpOverload)


def is_control_flow(target: Any) -> bool:
    """Whether `target` is a higher-order operator, such as `cond` or `while_loop`."""
    from torch._ops import HigherOrderOperator

    return isinstance(target, HigherOrderOperator)


def operator_schema(operator: Any) -> Any:
    """The `torch.FunctionSchema` of an operator overload, which lists its `arguments` and `returns`."""
    return operator._schema


def fake_tensor_mode() -> AbstractContextManager[Any]:
    """A context in which new tensors have a shape and a dtype, but no values."""
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode()


def fake_like(tensor: Tensor, mode: Any) -> Tensor:
    """A contiguous tensor of a `fake_tensor_mode`, with this one's shape and dtype."""
    import torch
    from torch._subclasses import FakeTensor

    return FakeTensor(mode, torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), torch.device("cpu"))


def assemble_program(
    graph: Graph, buffers: Mapping[str, Tensor], verifier: Any = None, root: Any = None
) -> ExportedProgram:
    """Wrap a functional graph with no tracing. `buffers` holds the values of its first inputs, by name.

    `root` holds the modules that the graph refers to.
    """
    from torch import nn
    from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
    from torch.export import graph_signature as specs
    from torch.utils._pytree import tree_structure

    names = [node.name for node in graph.find_nodes(op="placeholder")]
    results: Any = graph.output_node().args[0]
    signature = specs.ExportGraphSignature(
        [
            specs.InputSpec(specs.InputKind.BUFFER, specs.TensorArgument(name), name, persistent=True)
            if name in buffers
            else specs.InputSpec(specs.InputKind.USER_INPUT, specs.TensorArgument(name), None)
            for name in names
        ],
        [specs.OutputSpec(specs.OutputKind.USER_OUTPUT, specs.TensorArgument(node.name), None) for node in results],
    )
    arguments: Any = (0,) * (len(names) - len(buffers)), {}
    call = ModuleCallSignature([], [], tree_structure(arguments), tree_structure([0] * len(results)))
    return ExportedProgram(
        root or nn.Module(),
        graph,
        signature,
        dict(buffers),
        {},
        [ModuleCallEntry("", call)],
        verifiers=verifier and [verifier],
    )


def trace_operators(
    function: Callable[..., Any], inputs: Sequence[Tensor], decompositions: Mapping[Any, Any]
) -> GraphModule:
    """Record the ATen operators that `function` calls, without computing them. It may use tensors of its own."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)


def onnx_preparation(prepared: Callable[[Any], ExportedProgram]) -> AbstractContextManager[None]:
    """Make `torch.onnx.export` translate `prepared(prepare)`, where `prepare` is its own pass of decompositions."""
    from torch.onnx._internal.exporter import _core

    name, stock = "_prepare_exported_program_for_export", _core._prepare_exported_program_for_export
    return replaced(_core, name, lambda _, registry: prepared(partial(stock, registry=registry)))


@contextmanager
def tracing_leanly() -> Iterator[None]:
    """Skip what PyTorch does for every trace, and no converter needs: stack traces, and a new search for operators."""
    from torch._export import utils

    with (
        recording_stack_traces(False),
        replaced(utils, "_materialize_cpp_cia_ops", cache(utils._materialize_cpp_cia_ops)),
        _compiling_graphs_lazily(),
    ):
        yield


def recording_stack_traces(record: bool) -> AbstractContextManager[None]:
    from torch.fx import config

    return replaced(config, "do_not_emit_stack_traces", not record)


@contextmanager
def frozen_signature(program: ExportedProgram) -> Iterator[None]:
    """List `program`'s constants once. PyTorch lists them again for each question about a node."""
    signature = program.graph_signature

    def frozen(name: str) -> property:
        stock, known = getattr(type(signature), name), getattr(signature, name)
        return property(lambda self: known if self is signature else stock.fget(self))

    with ExitStack() as stack:
        for name in ("inputs_to_parameters", "inputs_to_buffers", "inputs_to_lifted_tensor_constants"):
            stack.enter_context(replaced(type(signature), name, frozen(name)))
        yield


def _compiling_graphs_lazily() -> AbstractContextManager[None]:
    """Let a `GraphModule` write its Python code when it is called. Converters ask for that after every small edit."""
    from torch.fx import GraphModule
    from torch.fx.graph import CodeGen

    stock = GraphModule.recompile

    def recompile(module: Any) -> Any:
        def forward(module: Any, *args: Any, **kwargs: Any) -> Any:
            stock(module)
            return module.forward(*args, **kwargs)

        if type(module.graph._codegen) is not CodeGen:
            return stock(module)
        type(module).forward, module._code = forward, ""  # each instance has a class of its own
        return None

    return replaced(GraphModule, "recompile", recompile)


def reference_decompositions(*operators: Any) -> dict[Any, Any]:
    """PyTorch's own decompositions of operators that `torch.export` leaves whole."""
    from torch._decomp import get_decompositions

    return get_decompositions(operators)


def quantized_operators() -> Any:
    """Register the Q/DQ operators, and return their namespace, `torch.ops.quantized_decomposed`."""
    import torch.ao.quantization.fx._decomposed

    return torch.ops.quantized_decomposed


def cpu_has_bf16() -> bool:
    """Whether this processor has AVX-512's bfloat16 instructions."""
    from torch.cpu import _is_avx512_bf16_supported

    return _is_avx512_bf16_supported()


def watching_operators(watch: Callable[[Any, Any, Any, Any], None]) -> AbstractContextManager[Any]:
    """A context in which `watch(operator, args, kwargs, result)` is called after every ATen operator."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watching(TorchDispatchMode):
        supports_higher_order_operators = True

        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = operator(*args, **kwargs or {})
            if is_operator(operator):
                watch(operator, args, kwargs or {}, result)
            return result

    return Watching()
