"""Core ML itself, which only macOS has."""

import logging
import platform
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstport.errors import BurstportError, require

from . import Evidence
from .native_log import without_native_log

require("coreml", "coremltools")
with without_native_log():  # it lists each framework and library that it did not find
    import coremltools as ct
    from coremltools.models import compute_device
    from coremltools.models.compute_plan import MLComputePlan

logging.getLogger("coremltools").setLevel(logging.ERROR)  # it warns of each 64-bit value that it narrows

COMPUTE_UNITS = {
    "all": ct.ComputeUnit.ALL,
    "cpu": ct.ComputeUnit.CPU_ONLY,
    "cpu-gpu": ct.ComputeUnit.CPU_AND_GPU,
    "cpu-neural-engine": ct.ComputeUnit.CPU_AND_NE,
}
_DEVICES = {
    compute_device.MLCPUComputeDevice: "cpu",
    compute_device.MLGPUComputeDevice: "gpu",
    compute_device.MLNeuralEngineComputeDevice: "neural-engine",
}


class CoreMLRunner:
    runtime = f"Core ML on macOS {platform.mac_ver()[0]}"
    evidence: Evidence = "host"

    @staticmethod
    def is_available() -> bool:
        return sys.platform == "darwin"

    def __init__(self, artifact: Path, threads: int, compute_units: str = "all") -> None:
        self.units = COMPUTE_UNITS[compute_units]
        try:
            self.model = ct.models.MLModel(str(artifact), compute_units=self.units)
            self.compiled = self.model.get_compiled_model_path()  # a package that does not compile only warns
        except Exception as error:  # its errors share no base class
            raise BurstportError(
                f"Core ML cannot load {artifact}: {error} Export it for an older system, with --option minimum_ios."
            ) from error
        description = self.model.get_spec().description
        self.inputs, self.outputs = ([part.name for part in side] for side in (description.input, description.output))

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [x if x.dtype.kind == "f" else x.astype(np.int32) for x in inputs]
        results = self.model.predict(dict(zip(self.inputs, arrays, strict=True)))
        return [np.ascontiguousarray(results[name]) for name in self.outputs]

    def profile(self, inputs: Sequence[np.ndarray]) -> dict[str, float]:
        """Core ML times no single operator. Its plan's costs are estimates, so they are not passed off as times."""
        return {}

    def compute_plan(self) -> dict[str, int]:
        """How many operators Core ML gives to each unit. Constants have none."""
        plan = MLComputePlan.load_from_path(self.compiled, self.units)
        operations = plan.model_structure.program.functions["main"].block.operations
        usages = filter(None, map(plan.get_compute_device_usage_for_mlprogram_operation, operations))
        return dict(Counter(_DEVICES[type(usage.preferred_compute_device)] for usage in usages))
