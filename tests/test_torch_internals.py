"""One test for each private name of PyTorch that we use, so that an upgrade which moves one says which."""

import ast
import logging
import re
import subprocess
import sys
from pathlib import Path

import torch

from burstport import torch_internals

aten = torch.ops.aten


def test_importing_it_does_not_import_pytorch():
    code = "import sys, burstport.torch_internals; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_pytree_tree_leaves():
    assert torch_internals.tree_leaves({"b": (1, [2]), "a": 3}) == [1, 2, 3]


def test_pytree_tree_map_only():
    assert torch_internals.map_tensors(torch.numel, {"a": (torch.ones(3), "text")}) == {"a": (3, "text")}


def test_pytree_logger():
    assert torch_internals.PYTREE_LOGGER in logging.root.manager.loggerDict


def test_ops_op_overload():
    assert torch_internals.is_operator(aten.add.Tensor)
    assert not torch_internals.is_operator(aten.add)


def test_ops_higher_order_operator():
    assert torch_internals.is_control_flow(torch.ops.higher_order.cond)
    assert not torch_internals.is_control_flow(aten.add.Tensor)


def test_op_overload_schema():
    arguments = torch_internals.operator_schema(aten.add.Tensor).arguments
    assert [(part.name, part.default_value) for part in arguments] == [("self", None), ("other", None), ("alpha", 1)]


def test_subclasses_fake_tensor_mode():
    with torch_internals.fake_tensor_mode():
        assert torch.empty(2**20, 2**20).sum(0).shape == (2**20,)  # 4 TB, if it were real


def test_subclasses_fake_tensor():
    fake = torch_internals.fake_like(torch.ones(2, 3, dtype=torch.half).T, torch_internals.fake_tensor_mode())
    assert (fake.shape, fake.stride(), fake.dtype, fake.device.type) == ((3, 2), (2, 1), torch.half, "cpu")


def test_pytree_tree_structure():
    graph, mode = torch.fx.Graph(), torch_internals.fake_tensor_mode()
    nodes = [graph.placeholder("weight"), graph.placeholder("x")]
    graph.output((total := graph.call_function(aten.add.Tensor, tuple(nodes)),))
    for node in (*nodes, total):
        node.meta["val"] = torch_internals.fake_like(torch.ones(2), mode)
    program = torch_internals.assemble_program(graph, {"weight": torch.tensor([1.0, 2.0])})
    assert program.module()(torch.ones(2))[0].tolist() == [2, 3]


def test_onnx_prepare_exported_program_for_export():
    x = torch.ones(2)
    given, other = (torch.export.export(layer, (x,)) for layer in (torch.nn.ReLU(), torch.nn.Tanh()))
    with torch_internals.onnx_preparation(lambda prepare: prepare(other)):
        assert [node.op_type for node in torch.onnx.export(given, verbose=False).model.graph] == ["Tanh"]


def test_graph_codegen():
    module = torch.fx.symbolic_trace(lambda x: torch.neg(x))
    with torch_internals.tracing_leanly():
        module.graph.find_nodes(op="call_function", target=torch.neg)[0].target = torch.square
        module.recompile()
        assert "square" not in module.code
    assert module(torch.tensor(3)) == 9


def test_fx_config_do_not_emit_stack_traces():
    def has_trace():
        graph = torch.export.export(torch.nn.ReLU(), (torch.ones(1),), strict=False).graph
        return any(node.stack_trace for node in graph.nodes)

    with torch_internals.tracing_leanly():
        assert not has_trace()
        with torch_internals.recording_stack_traces(True):
            assert has_trace()


def test_a_frozen_signature_leaves_other_programs_alone():
    frozen, other = (torch.export.export(torch.nn.Linear(1, 1, bias), (torch.ones(1),)) for bias in (True, False))
    with torch_internals.frozen_signature(frozen):
        assert frozen.graph_signature.inputs_to_parameters is frozen.graph_signature.inputs_to_parameters
        assert [len(x.graph_signature.inputs_to_parameters) for x in (frozen, other)] == [2, 1]


def test_make_fx_allow_non_fake_inputs():
    own = torch.ones(2)
    traced = torch_internals.trace_operators(lambda x: x.neg() * own, [torch.empty(2)], {aten.neg.default: torch.abs})
    called = [node.target for node in traced.graph.nodes if node.op == "call_function"]
    assert called == [aten.abs.default, aten.mul.Tensor]


def test_quantization_fx_decomposed():
    quantize = torch_internals.quantized_operators().quantize_per_tensor.default
    assert quantize(torch.tensor([1.0]), 0.5, 3, -128, 127, torch.int8).tolist() == [5]


def test_cpu_is_avx512_bf16_supported():
    assert torch_internals.cpu_has_bf16() == torch.cpu.get_capabilities().get("avx512_bf16", False)


def test_python_dispatch_torch_dispatch_mode():
    x, seen = torch.ones(2), []
    with torch_internals.watching_operators(lambda operator, args, kwargs, result: seen.append((operator, result))):
        y = -x
    assert seen == [(aten.neg.default, y)]


def private_uses(source):
    """Imports and attributes that go through a private name of PyTorch, and any use of unittest."""
    tree = ast.parse(source)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    paths = {
        x.asname or x.name: f"{getattr(node, 'module', None) or ''}.{x.name}".lstrip(".")
        for node in imports
        for x in node.names
    }
    used = list(paths.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            root, _, rest = ast.unparse(node).partition(".")
            used.append(f"{paths.get(root, root)}.{rest}")
    private = re.compile(r"torch(?!\.ops\.)(\.\w+)*\._(?!_)|unittest\b|.*\._(schema|buffers|parameters|modules)$")
    return sorted({name for name in used if private.match(name)})


def test_no_other_file_of_the_product_reaches_a_private_name():
    planted = "from torch.utils import _pytree\nfrom torch import fx\nfx._lazy, op._schema, torch.ops.aten._softmax"
    assert private_uses(planted) == ["op._schema", "torch.fx._lazy", "torch.utils._pytree"]
    root = Path(__file__).parents[1]
    folders = ("burstport", "cli", "export", "runtime", "train", "android_bench", "ios_bench", "benchmarks")
    files = [path for folder in folders for path in (root / folder).rglob("*.py") if path.name != "torch_internals.py"]
    assert {str(path.relative_to(root)): uses for path in files if (uses := private_uses(path.read_text()))} == {}
