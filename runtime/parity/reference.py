"""A bundle's float graph, stored as data: tensors and a list of PyTorch operators. It judges new inputs."""

import json
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from burstport.allowed_operators import find_constant, find_operator
from burstport.errors import BurstportError, describe_error, require

from ..engine import Method

if TYPE_CHECKING:
    from torch import Tensor
    from torch.fx import GraphModule

REFERENCE_VERSION = 1

# Computes one step another way, given its operator, arguments and keywords.
Alternative = Callable[[Any, list[Any], dict[str, Any]], Any]


@dataclass(frozen=True)
class Step:
    """One node. In its arguments, {"node": name} is an earlier result and {"torch": name} a constant of PyTorch's."""

    name: str
    op: str  # "placeholder", "output", "getitem", or an operator such as "aten.add.Tensor"
    args: list[Any]
    kwargs: dict[str, Any]
    module: str  # the PyTorch module that it came from
    source: str = ""  # and the file and line

    def reads(self) -> set[str]:
        """The names of the constants and earlier steps that it takes."""

        def names(item: Any) -> set[str]:
            if isinstance(item, list):
                return set().union(*map(names, item))
            return {item["node"]} if isinstance(item, dict) and "node" in item else set()

        return names([self.args, *self.kwargs.values()])


@dataclass(frozen=True)
class StoredGraph:
    path: Path
    constants: dict[str, Tensor]
    learned: set[str]  # the constants that are trained weights, rather than fixed filters and tables
    steps: list[Step]  # the last is the output
    operators: dict[str, Any]  # by each step's `op`

    def run(
        self,
        arrays: Sequence[np.ndarray],
        watch: Callable[[Step, Any], None] = lambda step, result: None,
        instead: Mapping[str, Alternative] | None = None,
    ) -> list[np.ndarray]:
        """Run the graph. `watch` sees each step's result, and `instead` replaces the steps that it names."""
        import torch

        known, supply = dict(self.constants), map(torch.tensor, arrays)
        try:
            last_reader = {name: step for step in self.steps for name in step.reads()}
            with torch.inference_mode():
                for step in self.steps[:-1]:
                    known[step.name] = next(supply) if step.op == "placeholder" else self._call(step, known, instead)
                    watch(step, known[step.name])
                    for name in step.reads():
                        if last_reader[name] is step:
                            del known[name]
                return [result.contiguous().numpy() for result in self.decode(self.steps[-1].args[0], known)]
        except (RuntimeError, LookupError, TypeError, AttributeError, StopIteration) as error:
            raise BurstportError(
                f"PyTorch cannot run {self.path} on these inputs ({describe_error(error)}). "
                "Give inputs that the network itself takes."
            ) from error

    def ancestors(self, names: Iterable[str]) -> list[Step]:
        """The steps called `names`, and all that they depend on, in the order that they run."""
        needed = set(names)
        for step in reversed(self.steps):
            if step.name in needed:
                needed |= step.reads()
        return [step for step in self.steps if step.name in needed]

    def decode(self, item: Any, known: dict[str, Any]) -> Any:
        """Turn a stored argument into its value. `known` holds the constants and earlier results, by name."""
        if isinstance(item, list):
            return [self.decode(part, known) for part in item]
        if isinstance(item, dict):
            return known[item["node"]] if "node" in item else find_constant(item["torch"], self.path)
        return item

    def arguments(self, step: Step, known: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return self.decode(step.args, known), {key: self.decode(item, known) for key, item in step.kwargs.items()}

    def _call(self, step: Step, known: dict[str, Any], instead: Mapping[str, Alternative] | None) -> Any:
        function, (args, kwargs) = self.operators[step.op], self.arguments(step, known)
        if instead and step.name in instead:
            return instead[step.name](function, args, kwargs)
        return function(*args, **kwargs)


def save_reference(program: GraphModule, path: Path) -> None:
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
    learned = [node.name for node in program.graph.nodes if node.meta.get("learned")]
    graph = json.dumps({"format_version": REFERENCE_VERSION, "steps": steps, "learned": learned})
    path.write_bytes(save(tensors, {"graph": graph}))  # not save_file, in which a full disk is no OSError


def read_graph(path: Path) -> StoredGraph:
    """Read a stored graph, and refuse it if it names an operator that a bundle may not call."""
    require("torch", "torch", "torchvision")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            graph = json.loads(file.metadata()["graph"])
            constants = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if graph["format_version"] > REFERENCE_VERSION:
            raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
        steps = msgspec.convert(graph["steps"], list[Step])
        learned = set(graph.get("learned", (name for name, x in constants.items() if x.is_floating_point())))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise BurstportError(f"{path} is damaged. Export the bundle again.") from error
    names = {step.op for step in steps} - {"placeholder", "output", "getitem"}
    operators = {name: find_operator(name, path) for name in sorted(names)}
    return StoredGraph(path, constants, learned, steps, operators | {"getitem": operator.getitem})


def load_reference(path: Path) -> Method:
    """Return a function that runs the stored graph on arrays."""
    graph = read_graph(path)
    return lambda *arrays: graph.run(arrays)
