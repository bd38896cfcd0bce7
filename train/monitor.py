"""What a run shows: a progress bar, lines of validation scores, and TensorBoard curves and pictures."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

log = logging.getLogger(__name__)

STEPS_PER_POINT = 25


class Monitor:
    def __init__(self, writer: SummaryWriter, bar: Progress) -> None:
        self.writer, self.bar, self.task = writer, bar, bar.add_task("", total=1)
        self.recent: dict[str, list[float]] = defaultdict(list)

    def stepped(self, step: int, progress: float, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.recent[name].append(value)
        self.bar.update(
            self.task, completed=progress, description=f"step {step}, loss {fmean(self.recent['loss']):.5f}"
        )
        if step % STEPS_PER_POINT == 0 or progress >= 1:
            for name, history in self.recent.items():
                self.writer.add_scalar(f"train/{name}", fmean(history), step)
            self.recent.clear()

    def validated(self, step: int, seconds: float, scores: dict[str, float], pictures: Tensor) -> None:
        """`pictures` is (2, B, 3, H, W) for display: the results, and their targets."""
        for name, value in scores.items():
            self.writer.add_scalar(f"validation/{name}", value, step)
        self.writer.add_image(
            "validation/result above target", torch.cat([torch.cat(list(row), 2) for row in pictures], 1), step
        )
        self.writer.flush()
        listed = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        log.info("Step %d, %.1f min: validation %s", step, seconds / 60, listed)


@contextmanager
def open_monitor(folder: Path, first_step: int, console: Console | None) -> Iterator[Monitor]:
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = console is None or not console.is_terminal
    with (
        SummaryWriter(str(folder / "tensorboard"), purge_step=first_step + 1) as writer,
        Progress(*columns, console=console, disable=hidden, transient=True, refresh_per_second=2) as bar,
    ):
        yield Monitor(writer, bar)
