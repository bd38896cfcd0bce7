"""A bundle on a device, behind the same interface as one on this computer."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from burstport.bundle import Bundle, TensorSpec

from ..engine import Method, conform
from ..runners import TIMED_EVIDENCE, Evidence
from .device import Device, RunnerFailed
from .jobs import Say
from .plan import Artifact, Plan
from .protocol import Reply
from .staging import Cases
from .stream import Stream, stream_batches

MAX_BATCH_BYTES = 64 * 2**20  # of inputs and outputs together; a larger single case travels alone


class DeviceEngine:
    """Runs a bundle's entry points on a device. Use it in a `with` block, whose end removes the job from the device.

    An entry point is loaded at its first call, and stays loaded until another is called.
    """

    fixed_size = True

    def __init__(
        self,
        bundle: str | Path | Bundle,
        device: Device,
        threads: int | None = None,
        timeout: float | None = None,
        say: Say = lambda _: None,
    ) -> None:
        self.bundle, self.device, self._say = Bundle.open(bundle), device, say
        self.description = self.bundle.manifest.description
        threads = self.bundle.tuned_threads(device.machine.chip) if threads is None else threads
        self._plan = Plan(timed=False, threads=threads, timeout=timeout)
        for name, entry in self.bundle.manifest.entry_points.items():
            self.bundle.require_intact(entry.artifact)
            device.check(Artifact.of(self.bundle, name))
        self._streams: dict[str, Stream] = {}  # at most one
        self._last_reply: Reply | None = None
        self._calls_ms: list[float] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._unload()

    def __getitem__(self, entry_point: str) -> Method:
        return lambda *arrays: next(self.map(entry_point, [arrays]))

    def map(self, entry_point: str, calls: Iterable[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
        """Yield each call's outputs in order. It reads ahead in `calls`, to send them in batches."""
        entry, remaining = self.bundle.entry(entry_point), iter(calls)
        case_bytes = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in (*entry.inputs, *entry.outputs))
        batch_size = max(1, MAX_BATCH_BYTES // max(1, case_bytes))
        while batch := [conform(entry.inputs, list(case)) for case in islice(remaining, batch_size)]:
            for outputs in self._run_batch(entry_point, batch):
                yield self._as_declared(entry.outputs, outputs)

    @property
    def evidence(self) -> Evidence:
        return (self._last_reply.evidence or self.device.evidence) if self._last_reply else "unverified"

    @property
    def network_ms(self) -> float | None:
        """The sum of every call's time so far, as the device measured it. None if it was emulated or replayed."""
        return sum(self._calls_ms) if self.evidence in TIMED_EVIDENCE else None

    def summary(self) -> str:
        """A sentence on where the network ran, and how long it took."""
        if self._last_reply is None:
            return f"Nothing ran on {self.device.name}."
        place = f"with {self._last_reply.runtime} on {self.device.machine.device} ({self.device.machine.chip})"
        if self.network_ms is None:
            return f"The network ran {place}. Evidence: {self.evidence}, so it has no time."
        return (
            f"The network took {self.network_ms / 1000:.3f} s {place}: measured over {len(self._calls_ms)} calls, "
            f"without loading, transfers or host steps. Evidence: {self.evidence}."
        )

    def _run_batch(self, entry_point: str, batch: Cases) -> list[list[np.ndarray]]:
        # Taken out meanwhile, since a stream that fails has closed itself.
        if stream := self._streams.pop(entry_point, None):
            reply, outputs = stream.send(batch)
        else:
            self._unload()
            self._say(f"Loading {entry_point} on {self.device.name}")
            stream = stream_batches(self.device, Artifact.of(self.bundle, entry_point), batch, self._plan)
            reply, outputs = next(stream)
        self._streams[entry_point], self._last_reply = stream, reply
        self._calls_ms += reply.cases_ms
        return outputs

    def _unload(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()

    def _as_declared(self, specs: list[TensorSpec], outputs: list[np.ndarray]) -> list[np.ndarray]:
        """Give the outputs the manifest's types, which a runtime may have narrowed."""
        shapes, expected = [list(output.shape) for output in outputs], [spec.shape for spec in specs]
        if shapes != expected:
            raise RunnerFailed(
                f"{self.device.name} returned outputs of shapes {shapes}, not {expected}. "
                f"See `burstport verify --device {self.device.name}`."
            )
        return [np.asarray(output, spec.dtype) for spec, output in zip(specs, outputs, strict=True)]
