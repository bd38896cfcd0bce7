"""The host's time and memory for a RAW burst, against LibRaw developing the same frames. One thread.

python -m benchmarks.raw_pipeline [--megapixels 1 12 50] [--frames 8] [--model BUNDLE]
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rawpy

from burstport.burst.frame import unpack
from burstport.burst.simulate import simulate_burst
from burstport.description import Description
from burstport.media.raw_writer import write_raw
from burstport.runtime.engine import Method, open_engine
from burstport.runtime.photo import run
from burstport.scenes import Scene


class TimedEngine:
    """Keeps the network's time apart. Without a model it enlarges the base frame, in the default model's tiles."""

    fixed_size = True

    def __init__(self, model: str | None, description: Description) -> None:
        self.forward = open_engine(model, threads=1)["forward"] if model else self._enlarge
        self.description, self.seconds = description, 0.0

    def __getitem__(self, entry_point: str) -> Method:
        def timed(*arrays: np.ndarray) -> list[np.ndarray]:
            start = time.process_time()
            outputs = self.forward(*arrays)
            self.seconds += time.process_time() - start
            return outputs

        return timed

    def _enlarge(self, frames: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
        zoom = 2 * self.description.scale
        return [np.stack([cv2.resize(frames[0, 0, plane], None, fx=zoom, fy=zoom) for plane in (0, 1, 3)])[None]]


def describe(model: str | None) -> Description | None:
    if model:
        return open_engine(model).description
    from burstport.models import build_model  # not at the top: PyTorch would count towards the peak

    return build_model("mfsr-gan").description


def write_frames(folder: Path, megapixels: float, frames: int) -> None:
    height, width = (2 * round(side * (megapixels / 12) ** 0.5) for side in (1500, 2000))
    picture = np.pad(Scene().draw(700, 900), ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
    burst = simulate_burst(picture, frames=frames, scale=1, shift=30, degrees=0.5)
    for index, planes in enumerate(burst.frames):
        write_raw(folder / f"frame_{index}.dng", unpack(np.moveaxis(planes, 0, -1)), burst.colour)


def time_libraw(folder: Path) -> float:
    start = time.process_time()
    for path in folder.glob("*.dng"):
        with rawpy.imread(str(path)) as raw:
            raw.postprocess(use_camera_wb=True)
    return time.process_time() - start


def time_run(folder: Path, model: str | None, description: Description) -> tuple[float, float, float]:
    """Seconds on the host from the DNGs to a written JPEG, seconds in the network, and the peak in megabytes."""
    cv2.setNumThreads(1)
    engine, start = TimedEngine(model, description), time.process_time()
    notes = run(folder, folder / "photo.jpg", model=engine, threads=1).notes
    if any(note.startswith("Left out") for note in notes):
        raise RuntimeError(f"Fewer frames were merged than were timed in LibRaw: {notes}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts kibibytes
    return time.process_time() - start - engine.seconds, engine.seconds, peak


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    """In a fresh process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megapixels", type=float, nargs="+", default=[1, 12])
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--model", help="a bundle or model to run in place of a plain enlargement")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    description = alone(describe, options.model)
    print("| MP | LibRaw, s | host, s | host ÷ LibRaw | host, s per MP | network, s | peak, MB |\n" + "|---" * 7 + "|")
    for megapixels in options.megapixels:
        with tempfile.TemporaryDirectory() as name:
            alone(write_frames, Path(name), megapixels, options.frames)
            libraw = alone(time_libraw, Path(name))
            host, network, peak = alone(time_run, Path(name), options.model, description)
        cells = (megapixels, libraw, host, host / libraw, host / megapixels, network, peak)
        print("| " + " | ".join(f"{cell:.0f}" if cell >= 100 else f"{cell:.3g}" for cell in cells) + " |", flush=True)


if __name__ == "__main__":
    main()
