"""ExecuTorch's own runtime, with XNNPACK and the portable kernels."""

import importlib.metadata
import re
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from burstport import executorch_internals
from burstport.errors import BurstportError, require

from . import Evidence
from .native_log import without_native_log

require("executorch", "executorch", "torch")
import torch  # noqa: E402

_loaded: "weakref.WeakSet[ExecuTorchRunner]" = weakref.WeakSet()


class ExecuTorchRunner:
    runtime = f"executorch {importlib.metadata.version('executorch')}"
    evidence: Evidence = "host"

    def __init__(self, artifact: Path, threads: int) -> None:
        self.artifact, self.threads = artifact, threads
        self.method: Any = None
        self._load()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self.method is None:
            self._load()
        return [output.contiguous().numpy() for output in self.method(_tensors(inputs))]

    def after_fork(self, threads: int) -> "ExecuTorchRunner":
        torch.set_num_threads(1)  # OpenMP would wait for the parent's threads
        return ExecuTorchRunner(self.artifact, threads)

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

        with tempfile.TemporaryDirectory() as folder, without_native_log():
            _use_threads(self.threads)
            module = executorch_internals.load_for_executorch(str(self.artifact), enable_etdump=True)
            for _ in range(2):
                module.forward(_tensors(inputs))
            module.write_etdump_result_to_file(f"{folder}/run.etdp")
            last_run = deserialize_from_etdump_flatcc(Path(folder, "run.etdp").read_bytes()).run_data[-1]
        totals: dict[str, float] = defaultdict(float)
        for event in (item.profile_event for item in last_run.events if item.profile_event):
            delegated, portable = event.delegate_debug_id_str, (event.name or "").partition("native_call_")[2]
            if delegated or portable:
                name = re.sub(r" #\d+$", "", delegated) if delegated else f"{portable} (outside the delegate)"
                totals[name] += (event.end_time - event.start_time) / 1e6
        return dict(totals)

    def _load(self) -> None:
        try:
            with without_native_log():
                _use_threads(self.threads)
                program = executorch_internals.load_program(
                    str(self.artifact), program_verification=executorch_internals.Verification.InternalConsistency
                )
                self.method = program.load_method("forward")
        except RuntimeError as error:
            raise BurstportError(f"ExecuTorch cannot load {self.artifact}: {error}") from error
        _loaded.add(self)


def _tensors(inputs: Sequence[np.ndarray]) -> list[torch.Tensor]:
    return [torch.from_numpy(np.require(array, requirements=["C", "W"])) for array in inputs]


def _use_threads(threads: int) -> None:
    """Resize the process's one thread pool. Loaded methods point into it, so they are dropped first."""
    if executorch_internals.threadpool_thread_count() != threads:
        for runner in _loaded:
            runner.method = None
        executorch_internals.reset_threadpool(threads)
