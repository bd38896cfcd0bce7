"""What a training step and its synthetic bursts cost on one core: python -m benchmarks.training PHOTOS"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch

from burstport.models import build_model
from burstport.train.loop import Trainer
from burstport.train.settings import Settings


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * median(times)


def measure(model: str, photos: Path) -> None:
    with tempfile.TemporaryDirectory() as run:
        trainer = Trainer(build_model(model), Path(run), Settings(photos))
    size, rng = trainer.recipe.batch, np.random.default_rng(0)
    step = milliseconds(trainer.step, 11)
    data = milliseconds(lambda: trainer.engines.training.batch(size, rng, 0), 51)
    update = milliseconds(lambda: trainer.optimizers.step(0, 0), 11)
    print(f"{model}: {step:.0f} ms a step of {size}, {data / size:.2f} ms a burst, {update:.1f} ms an update")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in ("mfsr-gan", "mca-ssm"):
        measure(name, Path(sys.argv[1]))
