"""A bundle's float graph, as data: tensors and a list of PyTorch operators. It judges inputs that have no golden."""

import json
import operator
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from burstport.errors import BurstportError, require

from ..engine import Method

if TYPE_CHECKING:
    from torch.fx import GraphModule

REFERENCE_VERSION = 1
_NAMESPACES = ("aten", "prims", "torchvision", "burstport", "quantized_decomposed")


def save_reference(program: "GraphModule", path: Path) -> None:
    import torch
    from safetensors.torch import save_file
    from torch.fx.node import map_aggregate

    def encode(item: Any) -> Any:
        if isinstance(item, torch.fx.Node):
            return {"node": item.name}
        if isinstance(item, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(item).removeprefix("torch.")}
        return str(item) if isinstance(item, torch.device) else item

    tensors, steps = {}, []
    for node in program.graph.nodes:
        if node.op == "get_attr":
            tensors[node.name] = getattr(program, str(node.target)).clone()
            continue
        name = node.op if node.op != "call_function" else "getitem" if node.target is operator.getitem else node.target
        args, kwargs = map_aggregate(node.args, encode), map_aggregate(node.kwargs, encode)
        module = node.meta.get("custom", {}).get("module", "")
        steps.append({"name": node.name, "op": str(name), "args": args, "kwargs": kwargs, "module": module})
    save_file(tensors, path, {"graph": json.dumps({"format_version": REFERENCE_VERSION, "steps": steps})})
    path.chmod(0o644)


def load_reference(path: Path, watch: Callable[[dict[str, Any], Any], None] = lambda step, result: None) -> Method:
    require("torch", "torch", "torchvision")
    import torch
    import torch.ao.quantization.fx._decomposed  # registers the quantize operators
    from safetensors import safe_open

    import burstport.ops  # noqa: F401 - registers the scan and torchvision's operators

    with safe_open(path, "pt") as file:
        graph = json.loads(file.metadata()["graph"])
        constants = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
    if graph["format_version"] > REFERENCE_VERSION:
        raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
    *steps, output = graph["steps"]
    functions = {step["op"]: tensor_operator(step["op"], path) for step in steps if step["op"] != "placeholder"}

    def decode(item: Any, known: dict[str, Any]) -> Any:
        if isinstance(item, list):
            return [decode(part, known) for part in item]
        if isinstance(item, dict):
            return known[item["node"]] if "node" in item else vars(torch)[item["torch"]]
        return item

    @torch.inference_mode()
    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        known, supply = dict(constants), map(torch.tensor, arrays)
        for step in steps:
            if step["op"] == "placeholder":
                known[step["name"]] = next(supply)
            else:
                kwargs = {key: decode(item, known) for key, item in step["kwargs"].items()}
                known[step["name"]] = functions[step["op"]](*decode(step["args"], known), **kwargs)
            watch(step, known[step["name"]])
        return [result.contiguous().numpy() for result in decode(output["args"][0], known)]

    return call


def tensor_operator(name: str, path: Path) -> Any:
    """Only operators from tensors to tensors: a bundle must not reach files or run code through its reference."""
    import torch

    if name == "getitem":
        return operator.getitem
    namespace, *rest = name.split(".")
    if namespace in _NAMESPACES and len(rest) == 2:
        function = getattr(getattr(getattr(torch.ops, namespace), rest[0], None), rest[1], None)
        if isinstance(function, torch._ops.OpOverload):
            schema = function._schema
            if all("Tensor" in str([part.type for part in side]) for side in (schema.arguments, schema.returns)):
                return function
    raise BurstportError(f"{path} uses {name}, which is not a tensor operator that Burstport knows.")
