"""A bundle's float graph, stored as data: tensors and a list of PyTorch operators. It judges new inputs."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from burstport.allowed_operators import find_constant, find_operator
from burstport.errors import BurstportError, describe_error, require

from ..engine import Method

if TYPE_CHECKING:
    from torch import Tensor
    from torch.fx import GraphModule

REFERENCE_VERSION = 1


@dataclass(frozen=True)
class Step:
    """One node. In its arguments, {"node": name} is an earlier result and {"torch": name} a constant of PyTorch's."""

    name: str
    op: str  # "placeholder", "output", "getitem", or an operator such as "aten.add.Tensor"
    args: list[Any]
    kwargs: dict[str, Any]
    module: str  # the PyTorch module that it came from
    source: str = ""  # and the file and line


@dataclass(frozen=True)
class StoredGraph:
    path: Path
    constants: dict[str, "Tensor"]
    steps: list[Step]  # the last is the output

    def function(self, step: Step) -> Any:
        return operator.getitem if step.op == "getitem" else find_operator(step.op, self.path)

    def decode(self, item: Any, known: dict[str, Any]) -> Any:
        """Turn a stored argument into its value. `known` holds the constants and earlier results, by name."""
        if isinstance(item, list):
            return [self.decode(part, known) for part in item]
        if isinstance(item, dict):
            return known[item["node"]] if "node" in item else find_constant(item["torch"], self.path)
        return item

    def arguments(self, step: Step, known: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return self.decode(step.args, known), {key: self.decode(item, known) for key, item in step.kwargs.items()}


def save_reference(program: "GraphModule", path: Path) -> None:
    import torch
    from safetensors.torch import save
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
        args: Any = map_aggregate(tuple(node.args), encode)
        kwargs = {key: map_aggregate(item, encode) for key, item in node.kwargs.items()}
        origin = node.meta.get("custom", {})
        steps.append(vars(Step(node.name, str(name), args, kwargs, origin.get("module", ""), origin.get("source", ""))))
    # Written by Python, so that a full disk is an OSError.
    path.write_bytes(save(tensors, {"graph": json.dumps({"format_version": REFERENCE_VERSION, "steps": steps})}))


def read_graph(path: Path) -> StoredGraph:
    require("torch", "torch", "torchvision")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            graph = json.loads(file.metadata()["graph"])
            constants = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if graph["format_version"] > REFERENCE_VERSION:
            raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
        return StoredGraph(path, constants, TypeAdapter(list[Step]).validate_python(graph["steps"]))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise BurstportError(f"{path} is damaged. Export the bundle again.") from error


def load_reference(path: Path, watch: Callable[[Step, Any], None] = lambda step, result: None) -> Method:
    """Return a function that runs the stored graph on arrays, and shows `watch` each step's result."""
    graph = read_graph(path)
    import torch

    functions = {step.op: graph.function(step) for step in graph.steps[:-1] if step.op != "placeholder"}

    @torch.inference_mode()
    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        known, supply = dict(graph.constants), map(torch.tensor, arrays)
        try:
            for step in graph.steps[:-1]:
                if step.op == "placeholder":
                    known[step.name] = next(supply)
                else:
                    args, kwargs = graph.arguments(step, known)
                    known[step.name] = functions[step.op](*args, **kwargs)
                watch(step, known[step.name])
            return [result.contiguous().numpy() for result in graph.decode(graph.steps[-1].args[0], known)]
        except (RuntimeError, LookupError, TypeError, AttributeError, StopIteration) as error:
            raise BurstportError(
                f"PyTorch cannot run {path} on these inputs ({describe_error(error)}). "
                "Give inputs that the network itself takes."
            ) from error

    return call
