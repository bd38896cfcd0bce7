"""`verify --layers`: reading each module's result out of the real runtime, and comparing it with PyTorch's.

A runtime shows only a graph's outputs. So the bundle's reference is converted again, as export converted it, but with
a few intermediate tensors as its outputs. Each such probe then runs on the device like any artifact.
"""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node

from burstport.bundle import Bundle, TensorSpec, describe_tensors
from burstport.errors import describe_error, require
from burstport.torch_internals import map_tensors
from burstport.vectors import Case

from ..runtime.devices import Artifact, RunnerFailed
from ..runtime.parity.gates import GATES
from ..runtime.parity.layers import fast_fp16, relative_error
from ..runtime.parity.reference import Step, StoredGraph, read_graph
from ..runtime.parity.verify import RunOnDevice
from ..runtime.results import LayerError, without_paths
from .conversion import Conversion, converter_settings
from .graph import add_constant, calls, is_float, module_name, shape, tidy
from .quantization.calibration import Sample
from .quantization.observers import copy_of, watch
from .request import ExportRequest
from .targets import find_target

MAX_OUTPUTS_PER_PROBE, MAX_VALUES_PER_PROBE = 16, 32_000_000
MAX_SURVEYED = 64  # of a longer network, this many tensors are read at first, and then those before the departure
ROUNDING_FACTOR = 3  # times the error that rounding alone should leave in a tensor


def compare_layers(
    bundle: Bundle, entry_point: str, case: Case, run: RunOnDevice, say: Callable[[str], object] = lambda _: None
) -> list[LayerError]:
    """Return the error of each module's result on `case`, in the order that they run. Pass it to `verify(layers=)`."""
    bundle.require_intact("reference/")
    with converter_settings(), tempfile.TemporaryDirectory(prefix="burstport-") as scratch:
        prober = _Prober(bundle, entry_point, case, run, Path(scratch), say)
        found: dict[int, LayerError] = {}
        wanted = range(len(prober.taps))
        while wanted:
            chosen = np.unique(np.linspace(wanted[-1], wanted[0], min(len(wanted), MAX_SURVEYED)).round().astype(int))
            found |= prober.read(chosen.tolist())
            first = min((at for at in found if found[at].departs), default=0)
            wanted = range(max((at + 1 for at in found if at < first), default=0), first)
    return [replace(found[at], departs=at == first and found[at].departs) for at in sorted(found)]


class _Prober:
    """Converts and runs probes of one entry point. A tap is a node whose result can be read."""

    def __init__(
        self, bundle: Bundle, name: str, case: Case, run: RunOnDevice, folder: Path, say: Callable[[str], object]
    ) -> None:
        self.bundle, self.name, self.case, self.run, self.folder, self.say = bundle, name, case, run, folder, say
        manifest, entry = bundle.manifest, bundle.entry(name)
        target = find_target(manifest.target)
        require(target.extra, *target.packages)
        defaults = {option: choices[0] for option, choices in target.options.items()}
        max_drop = entry.quantization.max_drop if entry.quantization else None
        request = ExportRequest(target, manifest.precision, defaults | manifest.options, max_drop)
        self.inputs = tuple(map(torch.tensor, case.inputs))
        self.program = rebuild_graph(read_graph(bundle.path(entry.reference)), case.inputs)
        # The bundle does not keep its calibration data, so int8 ranges are measured on this case.
        self.conversion = Conversion(self.program, name, request, [Sample(self.inputs)], entry.outputs)
        self.taps = _find_taps(self.program)

    def read(self, taps: list[int]) -> dict[int, LayerError]:
        """Read the taps at these positions, up to the first that the runtime cannot run."""
        found: dict[int, LayerError] = {}
        batches = list(self._batches(taps))
        while batches:
            batch = batches.pop(0)
            self.say(f"Reading {self.name} at layers {batch[0] + 1} to {batch[-1] + 1} of {len(self.taps)}")
            try:
                found |= self._compare(batch, self._probe([self.taps[at] for at in batch]))
            except (RunnerFailed, _NotConverted) as error:
                if len(batch) > 1:
                    batches[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                    continue
                crashed = isinstance(error, RunnerFailed)
                problem = "the runtime fails on it" if crashed else f"it cannot be an output ({error})"
                found[batch[0]] = self._describe(batch[0], None, crashed, problem)
                if crashed:  # and so would on every longer graph
                    break
        return found

    def _batches(self, taps: list[int]) -> Iterator[list[int]]:
        batch, values = list[int](), 0
        for at in taps:
            size = math.prod(shape(self.taps[at]))
            if batch and (len(batch) == MAX_OUTPUTS_PER_PROBE or values + size > MAX_VALUES_PER_PROBE):
                yield batch
                batch, values = [], 0
            batch.append(at)
            values += size
        yield batch

    def _probe(self, taps: list[Node]) -> list[np.ndarray]:
        """Convert the graph as far as `taps`, and return their results from the device."""
        probe, used = _ending_at(self.program, taps)
        arrays = [self.case.inputs[at] for at in used]
        inputs = describe_tensors([self.bundle.entry(self.name).inputs[at].name for at in used], arrays)
        outputs = [TensorSpec(f"layer_{at}", list(shape(tap)), "float32") for at, tap in enumerate(taps)]
        artifact = Artifact.of(self.bundle, self.name)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            path = Path(folder, artifact.path.name)
            try:
                job = self.conversion.job(probe, inputs, outputs, path)
                self.conversion.request.target.convert(job)
            except OSError, MemoryError:
                raise
            except Exception as error:  # the converters' errors share no base class
                raise _NotConverted(without_paths(describe_error(error))) from error
            takes, gives = ([spec.name for spec in specs] for specs in (inputs, outputs))
            return self.run(replace(artifact, path=path, inputs=takes, outputs=gives), arrays)

    def _compare(self, batch: list[int], results: list[np.ndarray]) -> dict[int, LayerError]:
        names = [self.taps[at].name for at in batch]
        expected, plan = _results(self.program, self.inputs, names), self.conversion.plan
        rounded = _results(plan.simulation, self.inputs, names) if plan else {}
        found = {}
        for at, name, actual in zip(batch, names, results, strict=True):
            error = relative_error(actual, expected[name]) if actual.shape == expected[name].shape else None
            if error is None or not math.isfinite(error):
                found[at] = self._describe(
                    at, None, True, "its shape is wrong" if error is None else "it is not finite"
                )
                continue
            rounding = relative_error(rounded[name], expected[name]) if name in rounded else 0
            limit = max(GATES[self.bundle.manifest.precision].relative_error, ROUNDING_FACTOR * rounding)
            found[at] = self._describe(at, error, error > limit)
        return found

    def _describe(self, at: int, error: float | None, departs: bool, problem: str | None = None) -> LayerError:
        module, source = _origin(self.taps[at])
        return LayerError(self.name, self.case.name, module, source, error, departs, problem)


class _NotConverted(Exception):
    """The target cannot return one of a probe's tensors, such as one of too high a rank."""


def rebuild_graph(stored: StoredGraph, inputs: Sequence[np.ndarray]) -> GraphModule:
    """Turn a bundle's reference back into the graph that `capture` made. It runs once on `inputs`, for the shapes."""
    program = GraphModule(nn.Module(), Graph())
    graph, known = program.graph, dict[str, Any]()

    def add(step: Step, result: Any) -> None:
        if step.op == "placeholder":
            node = graph.placeholder(step.name)
        else:
            for name in sorted(step.reads() - known.keys()):
                known[name] = add_constant(graph, stored.constants[name], learned=name in stored.learned)
            args, kwargs = stored.arguments(step, known)
            node = graph.call_function(stored.operators[step.op], tuple(args), kwargs)
            node.meta["custom"] = {"module": step.module, "source": step.source}
        node.meta["val"] = result
        known[step.name] = node

    shapes: list[tuple[Step, Any]] = []
    stored.run(inputs, lambda step, result: shapes.append((step, map_tensors(_without_values, result))))
    for step, result in shapes:
        add(step, result)
    for name in stored.steps[-1].reads() - known.keys():
        known[name] = add_constant(graph, stored.constants[name])
    graph.output(stored.decode(stored.steps[-1].args[0], known))
    tidy(program)
    return program


def _without_values(x: Tensor) -> Tensor:
    with torch.inference_mode(False):
        return torch.empty(x.shape, dtype=x.dtype, device="meta")


def _origin(node: Node) -> tuple[str, str]:
    return module_name(node), node.meta.get("custom", {}).get("source", "")


def _find_taps(program: GraphModule) -> list[Node]:
    """The last float result of each run of operators that come from one module and one line."""
    floats = [node for node in calls(program) if is_float(node) and 0 not in shape(node)]
    return [list(run)[-1] for _, run in itertools.groupby(floats, _origin)]


def _ending_at(program: GraphModule, taps: list[Node]) -> tuple[GraphModule, list[int]]:
    """Return a copy that computes only `taps`, and the positions of the inputs that it still takes."""
    probe = copy_of(program)
    nodes = {node.name: node for node in probe.graph.nodes}
    probe.graph.output_node().args = ([nodes[tap.name] for tap in taps],)
    tidy(probe)
    inputs = probe.graph.find_nodes(op="placeholder")
    used = [at for at, node in enumerate(inputs) if node.users]
    for node in inputs:
        if not node.users:
            probe.graph.erase_node(node)
    probe.recompile()
    return probe, used


def _results(program: GraphModule, inputs: Sequence[Tensor], names: list[str]) -> dict[str, np.ndarray]:
    results = {}

    def keep(node: Node, result: Any) -> None:
        if node.name in names:
            results[node.name] = result.float().numpy()

    with fast_fp16():
        watch(program, inputs, keep)
    return results
