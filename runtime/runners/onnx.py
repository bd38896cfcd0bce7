"""ONNX Runtime on the CPU."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError, require

from . import Evidence

require("onnxruntime", "onnxruntime")
import onnxruntime  # noqa: E402


class OnnxRunner:
    runtime = f"onnxruntime {onnxruntime.__version__}"
    evidence: Evidence = "host"

    def __init__(self, artifact: Path, threads: int) -> None:
        self.artifact, self.threads = artifact, threads
        self.session = self._open()
        self.names = [spec.name for spec in self.session.get_inputs()]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            session = self._open(profile_prefix=f"{folder}/profile")
            for _ in range(3):  # the first plans the memory, and the second allocates it
                session.run(None, dict(zip(self.names, inputs, strict=True)))
            events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
        last_run = {event["name"]: event for event in events if event["name"].endswith("_kernel_time")}
        totals: dict[str, float] = defaultdict(float)
        for event in last_run.values():
            totals[event["args"]["op_name"]] += event["dur"] / 1000
        return dict(totals)

    def _open(self, profile_prefix: str | None = None) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 3
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        try:
            return onnxruntime.InferenceSession(self.artifact, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise BurstportError(f"ONNX Runtime cannot load {self.artifact}: {error}") from error
