"""One way to call a network on arrays on this computer, whether it is a bundle or eager PyTorch."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import psutil

from burstport.bundle import Bundle, TensorSpec
from burstport.description import Description
from burstport.errors import BurstportError
from burstport.machine import this_machine
from burstport.model_names import is_built_in

from .forked import ForkingRunner, map_in_workers, worker_count
from .runners import TIMED_EVIDENCE, Runner, find_runner

MAX_THREADS = 256
Method = Callable[..., list[np.ndarray]]


class Engine(Protocol):
    @property
    def description(self) -> Description | None:
        """None for a user's network that does not make a picture from pictures."""

    @property
    def fixed_size(self) -> bool:
        """Whether it takes only the tile size that it was exported at."""

    def __getitem__(self, entry_point: str) -> Method: ...


@runtime_checkable
class BatchingEngine(Protocol):
    """An engine that is quicker when it is given many calls at once, as one on another device is."""

    def map(self, entry_point: str, calls: Iterable[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
        """The outputs of each call, in order. It may read ahead in `calls`."""


def map_calls(engine: Engine, entry_point: str, calls: Iterable[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """Call an entry point on each set of arguments in turn, and yield its outputs."""
    if isinstance(engine, BatchingEngine):
        return engine.map(entry_point, calls)
    method = engine[entry_point]
    return (method(*arguments) for arguments in calls)


def is_bundle(model: str | Path, weights: str | Path | None = None) -> bool:
    """Whether `model` is a bundle's folder. Raises if other `weights` are given for one."""
    found = not is_built_in(model) and Path(model).is_dir()
    if found and weights is not None:
        raise BurstportError(f"{model} is a bundle, whose weights are fixed. Export it again with --weights.")
    return found


def open_engine(model: str | Path, weights: Path | None = None, threads: int | None = None) -> Engine:
    """Open a built-in network by name, a bundle folder or a checkpoint. A folder with a built-in's name is ./name."""
    if is_bundle(model, weights):
        return load(model, threads=threads)

    from burstport.models import load_model

    from .runners.pytorch import TorchEngine

    network = load_model(model, weights)
    if not network.trained:
        raise BurstportError(f"{network.description.name} ships without weights. Pass some with --weights.")
    return TorchEngine(network, threads)


class LoadedBundle:
    """`loaded(*arrays)` runs "forward" at their size, and `loaded[name](*arrays)` any entry point. Both give lists."""

    fixed_size = True

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        tuned = bundle.tuned_threads(this_machine().chip) if bundle.manifest.tuning else None
        self.bundle, self.threads = bundle, thread_count(tuned if threads is None else threads)
        self.description = bundle.manifest.description
        self._runner_type = find_runner(bundle.manifest.target)
        self._runners: dict[str, Runner] = {}

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self[entry_point_for(self.bundle.sizes, arrays)](*arrays)

    def __getitem__(self, entry_point: str) -> Method:
        return partial(_call, self.runner(entry_point), self.bundle.entry(entry_point).inputs)

    def map_in_parallel(
        self, entry_point: str, calls: Iterable[Sequence[np.ndarray]], count: int
    ) -> Iterator[list[np.ndarray]]:
        """The outputs of `count` calls, in order. It may read ahead in `calls`, to run several at once."""
        runner, workers = self.runner(entry_point), worker_count(self.threads, count)
        if workers == 1 or not isinstance(runner, ForkingRunner):
            return map_calls(self, entry_point, calls)
        entry, load_again = self.bundle.entry(entry_point), partial(runner.after_fork, round(self.threads / workers))
        checked = (conform(entry.inputs, list(arguments)) for arguments in calls)
        return map_in_workers(load_again, workers, entry.inputs, entry.outputs, checked)

    def caveats(self) -> list[str]:
        """A sentence if something stands in here for the bundle's real runtime or hardware."""
        runner = self.runner("forward")
        if runner.evidence in TIMED_EVIDENCE:
            return []
        return [f"The network was {runner.evidence} here, by {runner.runtime}. Pass --device for the real one."]

    def runner(self, entry_point: str) -> Runner:
        if entry_point not in self._runners:
            artifact = self.bundle.path(self.bundle.entry(entry_point).artifact)
            self._runners[entry_point] = self._runner_type(artifact, self.threads)
        return self._runners[entry_point]


def load(folder: str | Path | Bundle, threads: int | None = None) -> LoadedBundle:
    """Open a bundle on `threads` threads: by default those that `tune` chose here, or one for each physical core."""
    bundle = Bundle.open(folder)
    for entry in bundle.manifest.entry_points.values():
        bundle.require_intact(entry.artifact)
    return LoadedBundle(bundle, threads)


def thread_count(threads: int | None) -> int:
    """`threads` once it is checked, or by default one for each physical core that this process may use."""
    if threads is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MAX_THREADS
        return min(psutil.cpu_count(logical=False) or 1, allowed)
    if not 1 <= threads <= MAX_THREADS:
        raise BurstportError(f"The number of threads is from 1 to {MAX_THREADS}, not {threads}.")
    return threads


def entry_point_for(sizes: Mapping[str, list[TensorSpec]], arrays: Sequence[np.ndarray]) -> str:
    """The one of `sizes` whose inputs have the shapes of `arrays`, or else "forward"."""
    shapes = [list(np.shape(array)) for array in arrays]
    return next((name for name, specs in sizes.items() if [spec.shape for spec in specs] == shapes), "forward")


def conform(specs: list[TensorSpec], arrays: tuple[np.ndarray, ...] | list[np.ndarray]) -> list[np.ndarray]:
    """Check the arrays against `specs`, and convert them to its dtypes and to the row-major order of runtimes."""
    if len(arrays) != len(specs):
        names = ", ".join(spec.name for spec in specs)
        raise BurstportError(f"This entry point takes {len(specs)} arrays ({names}), not {len(arrays)}.")
    ready = []
    for spec, array in zip(specs, map(np.asarray, arrays), strict=True):
        if list(array.shape) != spec.shape:
            raise BurstportError(
                f"{spec.name} was exported as {tuple(spec.shape)}, not {array.shape}. Export again at this size."
            )
        if array.dtype.kind != np.dtype(spec.dtype).kind:
            raise BurstportError(f"{spec.name} is {spec.dtype}, not {array.dtype}. Convert and scale it first.")
        ready.append(np.asarray(array, spec.dtype, order="C"))
    return ready


def _call(runner: Runner, specs: list[TensorSpec], *arrays: np.ndarray) -> list[np.ndarray]:
    return runner(conform(specs, arrays))
