"""LiteRT's own runtime: on the CPU, or through its GPU delegate."""

import importlib.metadata
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError, describe_error, require

from .. import Evidence
from ..native_log import captured_native_log, without_native_log
from .metadata import GPU_PRECISION, OUTPUT_SHAPES, count_operators, read_metadata, split_in_log

require("litert", "ai_edge_litert")
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, HardwareAccelerator, Options  # noqa: E402

NO_GPU = (
    "LiteRT's GPU delegate found no GPU. On Linux it takes any recent Vulkan driver, Mesa's software one included: "
    "install conda-forge's mesa-lavapipe, and name its lvp_icd.x86_64.json in VK_ICD_FILENAMES."
)


class LiteRTRunner:
    runtime = f"LiteRT {importlib.metadata.version('ai-edge-litert')}"
    evidence: Evidence = "host"

    def __init__(self, artifact: Path, threads: int, compute_units: str = "cpu") -> None:
        metadata, self.plan = read_metadata(artifact), dict[str, int]()
        is_half = metadata.get(GPU_PRECISION) == b"fp16"
        options = Options(HardwareAccelerator.CPU, CpuOptions(num_threads=threads))
        if compute_units == "gpu":
            options.hardware_accelerators |= HardwareAccelerator.GPU
            options.gpu_options.enforce_f32 = not is_half
            options.gpu_options.hint_waiting_for_completion = True  # or reading a result gives up after 10 s
        try:
            with captured_native_log() as log:
                self.model = CompiledModel.from_file(str(artifact), options=options)
                self.inputs, self.outputs = self.model.create_input_buffers(0), self.model.create_output_buffers(0)
                self.input_types = [buffer.get_tensor_details()["dtype"] for buffer in self.inputs]
                details = [buffer.get_tensor_details() for buffer in self.outputs]
        except RuntimeError as error:
            if "Failed to initialize WebGPU" in log.text:
                raise BurstportError(NO_GPU) from None
            raise BurstportError(f"LiteRT cannot load {artifact}: {_cause(log.text, error)}") from error
        shapes = json.loads(metadata[OUTPUT_SHAPES]) if OUTPUT_SHAPES in metadata else [x["shape"] for x in details]
        self.output_types = [(shape, x["dtype"]) for shape, x in zip(shapes, details, strict=True)]
        if compute_units == "gpu":
            self._describe_gpu(log.text, artifact, "fp16" if is_half else "fp32")
        elif is_half:
            self.unchecked = "The CPU computed in fp32, from fp16 weights. --compute-units gpu computes in fp16."

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for buffer, array, dtype in zip(self.inputs, inputs, self.input_types, strict=True):
            buffer.write(np.asarray(array, dtype))
        try:
            return self._run()
        except RuntimeError as error:
            if self.plan and "Failed to lock" in str(error):
                raise BurstportError(
                    "LiteRT's GPU delegate gave up waiting for the GPU. Export a smaller tile."
                ) from None
            with captured_native_log() as log, suppress(RuntimeError):  # again, since only the log has the cause
                self._run()
            raise BurstportError(f"LiteRT cannot run this network: {_cause(log.text, error)}") from None

    def __del__(self) -> None:
        with without_native_log():  # it logs each accelerator that it destroys
            vars(self).clear()

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """LiteRT's Python API has no profiler."""
        return {}

    def compute_plan(self) -> dict[str, int]:
        """With the GPU delegate: how many operators it took, and how many it left."""
        return self.plan

    def _run(self) -> list[np.ndarray]:
        self.model.run_by_index(0, self.inputs, self.outputs)
        return [
            buffer.read(math.prod(shape), np.dtype(dtype)).reshape(shape)
            for buffer, (shape, dtype) in zip(self.outputs, self.output_types, strict=True)
        ]

    def _describe_gpu(self, log: str, artifact: Path, precision: str) -> None:
        adapter = re.search(r"Selected adapter: (.*), arch=.*adapterType=(.*)", log)
        self.runtime += f", in {precision} on {adapter[1] if adapter else 'the GPU'}"
        if adapter and "Software" in adapter[2]:
            self.evidence = "emulated"
        self.plan = split_in_log(log) or {"gpu": count_operators(artifact)}


def _cause(log: str, error: Exception) -> str:
    """Its exceptions hold only source lines. The log says what went wrong."""
    return next(iter(re.findall(r"^ERROR: (?:\[.*?\] )?(\w.*)", log, re.MULTILINE)), describe_error(error))
