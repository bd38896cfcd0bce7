"""Apple's Core AI runtime: the system's own on macOS 27, and elsewhere the one in Apple's wheel, on the CPU."""

import asyncio
import atexit
import importlib.metadata
import time
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError, describe_error, require

from . import Evidence
from .native_log import without_native_log

require("coreai", "coreai")
from coreai.authoring import AIModelAsset  # noqa: E402
from coreai.runtime import NDArray, Profiler  # noqa: E402

FUNCTION = "main"
SETTLING_SECONDS = 0.5

# The runtime's threads let go of Python objects just after a call. One that asks for the GIL once Python is shutting
# down aborts the process, and nothing tells when they are done.
atexit.register(time.sleep, SETTLING_SECONDS)


class CoreAIRunner:
    runtime = f"coreai-core {importlib.metadata.version('coreai-core')}"
    evidence: Evidence = "host"

    def __init__(self, artifact: Path, threads: int) -> None:
        try:
            with without_native_log():
                self.model = _wait_for(_load(artifact))
                self.function = self.model.load_function(FUNCTION)
        except Exception as error:  # its errors share no base class
            raise BurstportError(f"Core AI cannot load {artifact}: {describe_error(error)}") from error

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._run(self.function, inputs)

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)

        def ended(event: Any, began: int) -> None:
            if event.event_id.startswith("call.coreai."):
                totals[event.event_id.rpartition(".")[2]] += (event.timestamp - began) / 1e6

        profiler = Profiler(on_log_event_begin=lambda event: event.timestamp, on_log_event_end=ended)
        with without_native_log():
            self._run(self.model.load_function(FUNCTION, profiler=profiler), inputs)
        return dict(totals)

    def _run(self, function: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = (np.require(x, np.int32 if x.dtype == np.int64 else None, ["C", "W"]) for x in inputs)
        results = _wait_for(function(dict(zip(function.desc.input_names, map(NDArray, arrays), strict=True))))
        return [np.array(results[name].numpy(), order="C") for name in function.desc.output_names]


async def _load(artifact: Path) -> Any:
    # Outside macOS, `AIModel.load` takes only a compiled model, which `executable` makes first.
    async with AIModelAsset.load(artifact).executable() as model:
        return model


def _wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run it on a thread of its own, since the caller's may have an event loop running, as a notebook's does."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()
