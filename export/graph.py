"""The graph that every stage of export works on.

It is a `torch.fx` graph of functional ATen operators with no notion of strides: views are `reshape`, and copies
are gone. Constants are `get_attr` nodes, and whatever depends only on them is folded. Each node's `meta` holds
`val` (shape and dtype) and `custom` (the PyTorch module and source line that it came from).
"""

import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

import burstport.ops  # noqa: F401 - registers the two operators below
from burstport.errors import BurstportError
from burstport.torch_internals import operator_schema

aten = torch.ops.aten
DEFORM_CONV = torch.ops.torchvision.deform_conv2d.default
SCAN = torch.ops.burstport.scan.default

_NO_OPS = {aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default}
_VIEWS = {
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
}
_UNINITIALIZED = {aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default}
_constant_numbers = itertools.count()


def shape(node: Any) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def dtype(node: Any) -> torch.dtype:
    return node.meta["val"].dtype


def is_float(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), Tensor) and dtype(node).is_floating_point


def is_constant(node: Any) -> bool:
    return isinstance(node, Node) and node.op == "get_attr"


def value(node: Any) -> Tensor:
    """The tensor of a constant node."""
    return getattr(node.graph.owning_module, node.target)


def only_first_result_used(node: Node) -> bool:
    """For an operator with several results, such as values and indices."""
    return not any(user.args[1] and user.users for user in node.users)


def module_name(node: Node) -> str:
    return node.meta.get("custom", {}).get("module", "")


class OperatorRefused(BurstportError):
    """A failure to lower or convert that names one operator of the network."""


def describe_origin(custom: dict[str, str]) -> str:
    return (custom.get("module") or "the network") + (f" ({custom['source']})" if custom.get("source") else "")


def operator_name(node: Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).removesuffix(".default")


def arguments(node: Node) -> dict[str, Any]:
    """Every argument of an operator by name, in its schema's order, with defaults filled in."""
    return {
        argument.name: node.args[at] if at < len(node.args) else node.kwargs.get(argument.name, argument.default_value)
        for at, argument in enumerate(operator_schema(node.target).arguments)
    }


def calls(program: GraphModule, *targets: Any) -> list[Node]:
    """The nodes that call one of `targets`, or every call if none is given."""
    return [n for n in program.graph.nodes if n.op == "call_function" and (not targets or n.target in targets)]


def outputs(program: GraphModule) -> list[Node]:
    return list(program.graph.output_node().args[0])  # type: ignore[arg-type]


def add_constant(graph: Graph, tensor: Tensor, *, learned: bool = False) -> Node:
    """Insert a constant. `learned` marks trained weights, as opposed to fixed filters and tables."""
    name = f"constant_{next(_constant_numbers)}"
    assert graph.owning_module is not None
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if 0 in tensor.stride():  # on an expanded axis of size 1. That counts as contiguous, but ExecuTorch refuses it
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    graph.owning_module.register_buffer(name, tensor)
    node = graph.get_attr(name)
    node.meta.update(val=tensor.to("meta"), learned=learned and tensor.dtype != torch.bool)  # a mask is no weight
    return node


def add_call(graph: Graph, target: Callable[..., Any], args: Sequence[Any], like: Node) -> Node:
    """Insert a call to `target`, which takes its module and source line from `like`."""
    node = graph.call_function(target, tuple(args))
    node.meta["val"] = target(*map_arg(tuple(args), blank))
    node.meta["custom"] = dict(like.meta.get("custom", {}))
    return node


def blank(node: Node, device: str = "meta") -> Tensor:
    """A contiguous tensor of the node's shape and dtype, with no values."""
    return torch.empty(shape(node), dtype=dtype(node), device=device)


def copy_calls(source: Graph, graph: Graph, known: dict[Node, Any], origin: Callable[[Node], dict]) -> Any:
    """Copy the ATen graph `source` into `graph`, dropping strides and folding constants. Returns its output nodes.

    `known` maps the placeholders of `source` to nodes of `graph`; `origin` gives each new node's `custom`.
    """
    for node in source.nodes:
        if node.op == "get_attr":
            known[node] = add_constant(graph, value(node))
        elif node.op == "call_function":
            args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = _copy_call(graph, node, args, kwargs, origin(node))
    return map_arg(source.output_node().args[0], known.__getitem__)


def _copy_call(graph: Graph, node: Node, args: Any, kwargs: Any, custom: dict) -> Any:
    target: Any = node.target
    if target is operator.getitem and not isinstance(args[0], Node):
        return args[0][args[1]]
    if node.meta.get("val") is None:  # an assertion, or an unused output
        return None
    if target in _VIEWS:
        target, args = aten.reshape.default, (args[0], list(shape(node)))
    if isinstance(node.meta["val"], Tensor) and (target in _UNINITIALIZED or not math.prod(shape(node))):
        return add_constant(graph, torch.zeros(shape(node), dtype=dtype(node)))
    if target is aten.full_like.default:
        return add_constant(graph, torch.full(shape(node), args[1], dtype=dtype(node)))
    if target is aten.as_strided.default:
        return _without_strides(graph, node, args[0], custom)
    if target is aten._to_copy.default:
        kwargs = {"dtype": dtype(node)}
    if _changes_nothing(target, args, node):
        return args[0]
    if any(isinstance(x, complex) for x in args):  # a reference graph has no way to store one
        target = getattr(target.overloadpacket, "Tensor", target)
        args = tuple(add_constant(graph, torch.tensor(x)) if isinstance(x, complex) else x for x in args)

    inputs: list[Node] = []
    map_arg((args, kwargs), inputs.append)
    if all(map(is_constant, inputs)) and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ()):
        return fold(graph, target, args, kwargs, inputs)
    copy = graph.call_function(target, args, kwargs)
    copy.meta.update(val=node.meta["val"], custom=dict(custom))
    return copy


def _without_strides(graph: Graph, node: Node, source: Node, custom: dict) -> Node:
    """Replace `as_strided` by a lookup of the same elements, since this graph does not keep the order of memory."""
    before, after = node.all_input_nodes[0].meta["val"], node.meta["val"]
    places = torch.arange(before.untyped_storage().nbytes() // before.element_size())
    held, wanted = (places.as_strided(x.shape, x.stride(), x.storage_offset()).flatten() for x in (before, after))
    numbers = torch.full_like(places, -1).index_put_((held,), torch.arange(len(held)))[wanted]
    if (numbers < 0).any():
        raise BurstportError(
            f"Cannot export: {describe_origin(custom)} reads memory outside a view with as_strided. "
            "Call it on the whole tensor, or use unfold."
        )
    node.meta["custom"] = custom
    if not torch.equal(numbers, torch.arange(len(held))):
        flat = add_call(graph, aten.reshape.default, (source, [len(held)]), node)
        source = add_call(graph, aten.index_select.default, (flat, 0, add_constant(graph, numbers)), node)
    return add_call(graph, aten.reshape.default, (source, list(after.shape)), node)


def _changes_nothing(target: Any, args: Any, node: Node) -> bool:
    if target in (aten.reshape.default, aten.expand.default, aten.slice.Tensor):
        return shape(args[0]) == shape(node)
    if target is aten.permute.default:
        return [axis % len(args[1]) for axis in args[1]] == list(range(len(args[1])))
    if target is aten.constant_pad_nd.default:
        return not any(args[1])
    if target in (aten.mul.Tensor, aten.div.Tensor) and isinstance(args[1], int | float):
        return args[1] == 1 and dtype(args[0]) == dtype(node)
    return target in _NO_OPS or (target is aten._to_copy.default and dtype(args[0]) == dtype(node))


def fold(graph: Graph, target: Any, args: Any, kwargs: Any, inputs: Iterable[Node]) -> Any:
    """Compute a call whose `inputs` are all constants, and insert its result as a constant."""
    learned = any(node.meta["learned"] for node in inputs)
    result = target(*map_arg(args, value), **map_arg(kwargs, value))
    if isinstance(result, Tensor):
        return add_constant(graph, result, learned=learned)
    if isinstance(result, list | tuple):
        return [add_constant(graph, part, learned=learned) for part in result]
    return result


def tidy(program: GraphModule) -> None:
    """Drop dead nodes and the constants that they held."""
    for node in reversed(program.graph.nodes):
        if not node.users and node.op in ("call_function", "get_attr"):
            program.graph.erase_node(node)
    used = {node.target for node in program.graph.nodes if is_constant(node)}
    for name in {name for name, _ in program.named_buffers(remove_duplicate=False)} - used:
        delattr(program, name)
    program.recompile()


def copy_of_output(node: Node) -> tuple[Any, tuple[Any, ...]]:
    """The operator and arguments of a copy that no converter removes."""
    return (aten.logical_or.default, (node, node)) if dtype(node) == torch.bool else (aten.mul.Scalar, (node, 1))


def to_exported_program(program: GraphModule, restrided: Collection[Any] = ()) -> torch.export.ExportedProgram:
    """Make the `ExportedProgram` that converters take. Its outputs are contiguous, as runners read their bytes.

    A converter's own decompositions change the strides of attention, and of the `restrided` operators. A view after
    one would not survive that, so their results are made contiguous too.
    """
    graph = Graph()
    results = graph.graph_copy(program.graph, {})
    for node in [x for x in graph.nodes if x.target in (aten.scaled_dot_product_attention.default, *restrided)]:
        with graph.inserting_after(node):
            dense = graph.call_function(aten.clone.default, (node,), {"memory_format": torch.contiguous_format})
        node.replace_all_uses_with(dense, lambda user, dense=dense: user is not dense)
    named = set(graph.find_nodes(op="placeholder"))

    def own_tensor(node: Node) -> Node:
        """Core ML names its inputs and outputs by their tensors, so no two may be the same one."""
        if node in named:
            node = graph.call_function(*copy_of_output(node))
        named.add(node)
        return graph.call_function(aten.contiguous.default, (node,))

    graph.output(map_arg(results, own_tensor))
    inputs = tuple(blank(node, "cpu") for node in program.graph.find_nodes(op="placeholder"))
    return torch.export.export(GraphModule(program, graph), inputs, strict=False)
