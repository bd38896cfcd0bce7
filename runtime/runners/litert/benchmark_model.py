"""LiteRT's own `benchmark_model`, which times a .tflite on a phone. It makes up its inputs, and returns no outputs."""

import re
from pathlib import Path

from burstport.errors import BurstportError

from .. import cache_folder
from .metadata import gpu_precision, split_in_log

DOWNLOAD = "https://storage.googleapis.com/litert/binaries/latest/android_arm64/benchmark_model"
RESULTS = "BENCHMARK RESULTS"


class BenchmarkModel:
    name = "LiteRT's benchmark_model"

    @staticmethod
    def find(platform: str) -> Path:
        path = cache_folder() / "tools" / platform / "benchmark_model"
        if not path.is_file():
            remedy = f"Get it: curl --create-dirs -o {path} {DOWNLOAD}"
            remedy = remedy if platform == "android-aarch64" else f"Build it from LiteRT's source, as {path}."
            raise BurstportError(f"{BenchmarkModel.name} for {platform} is not here yet. {remedy}")
        return path

    @staticmethod
    def arguments(artifact: Path, compute_units: str, threads: int, warm_up: int, seconds: float) -> list[str]:
        """For one launch in the artifact's folder: at least one timed run, and as many as fill `seconds`."""
        flags: dict[str, object] = {"graph": artifact.name, "warmup_runs": warm_up, "warmup_min_secs": 0}
        flags |= {"num_runs": 1, "min_secs": f"{seconds:g}", "max_secs": f"{seconds + 3600:g}"}
        flags |= {"num_threads": threads} if threads else {}
        flags |= {"use_gpu": "true", "gpu-precision": gpu_precision(artifact)} if compute_units == "gpu" else {}
        return [f"--{name}={value}" for name, value in flags.items()]

    @staticmethod
    def read(log: str) -> tuple[list[dict[str, float]], dict[str, int]]:
        """Each launch's figures, and how many operators went to each unit, if it says. Raises ValueError."""
        if ignored := re.search("Unconsumed cmdline flags: (.*)", log):
            raise ValueError(f"it is too old to know {ignored[1].strip()}")
        return list(map(_figures, log.split(RESULTS)[1:])), split_in_log(log)


def _figures(results: str) -> dict[str, float]:
    def number(label: str) -> float:
        if not (found := re.search(rf"(?:{label}): +(-?[\d.]+) ", results)):
            raise ValueError("a figure is missing from its results")
        return float(found[1])

    return {
        "load_ms": number("Model initialization"),
        "first_run_ms": number(r"Warmup \(first\)|First inference"),
        "mean_ms": number(r"Inference \(avg\)"),
        "memory_bytes": max(0, number("Overall footprint")) * 2**20,
    }
