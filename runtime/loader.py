"""Calling a bundle on this computer."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from burstport.bundle import Bundle, TensorSpec
from burstport.errors import BurstportError
from burstport.machine import this_machine

from .engine import Method
from .runners import Runner, find_runner

MAX_THREADS = 256


class LoadedBundle:
    """`loaded(*arrays)` runs "forward", and `loaded[name](*arrays)` any entry point. Both return a list of arrays."""

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        tuned = bundle.tuned_threads(this_machine().chip) if bundle.manifest.tuning else None
        self.bundle, self.threads = bundle, thread_count(tuned if threads is None else threads)
        self.description = bundle.manifest.description
        self._runner_type = find_runner(bundle.manifest.target)
        self._runners: dict[str, Runner] = {}

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self["forward"](*arrays)

    def __getitem__(self, entry_point: str) -> Method:
        return partial(_call, self.runner(entry_point), self.bundle.entry(entry_point).inputs)

    def runner(self, entry_point: str) -> Runner:
        if entry_point not in self._runners:
            artifact = self.bundle.path(self.bundle.entry(entry_point).artifact)
            self._runners[entry_point] = self._runner_type(artifact, self.threads)
        return self._runners[entry_point]


def load(folder: str | Path | Bundle, threads: int | None = None) -> LoadedBundle:
    """Open a bundle on `threads` threads: by default those that `tune` chose here, or one for each physical core."""
    bundle = Bundle.open(folder)
    for entry in bundle.manifest.entry_points.values():
        if changed := bundle.changed_files(entry.artifact):
            raise BurstportError(
                f"{bundle.path(changed[0])} is missing or has changed. Export or copy the bundle again."
            )
    return LoadedBundle(bundle, threads)


def thread_count(threads: int | None) -> int:
    if threads is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MAX_THREADS
        return min(psutil.cpu_count(logical=False) or 1, allowed)
    if not 1 <= threads <= MAX_THREADS:
        raise BurstportError(f"The number of threads is from 1 to {MAX_THREADS}, not {threads}.")
    return threads


def conform(specs: list[TensorSpec], arrays: tuple[np.ndarray, ...] | list[np.ndarray]) -> list[np.ndarray]:
    """The arrays in the artifact's dtypes and row-major order. A runtime would read any other order wrongly."""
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
