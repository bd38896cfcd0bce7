"""What the training loop asks of any source of examples."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from burstport.description import Description

from ..settings import Mix


class TargetAlignment(NamedTuple):
    """How a result lies on a truth from another camera, for each example."""

    grid: Tensor  # (B, H, W, 2): where each pixel of the truth is in the result, as `grid_sample` takes it
    colours: Tensor  # (B, 3, 3) from the result's camera to the truth's
    valid: Tensor  # (B, 1, H, W): 1 where the two cameras saw the same thing


class Processes(NamedTuple):
    """Which of a run's processes this is."""

    rank: int = 0
    total: int = 1

    def share(self, items: list[Path]) -> list[Path]:
        """This process's part of the items. Where there are too few to go round, some are in several parts."""
        return items[self.rank % len(items) :: self.total]


class Batch(NamedTuple):
    inputs: tuple[Tensor, ...]  # the arguments of the network's `forward`
    target: Tensor  # (B, 3, H, W)
    teacher_inputs: tuple[Tensor, ...] | None = None  # the same captures for a teacher that takes other arguments
    flow: Tensor | None = None  # (B, F, 2, h, w): a RAW burst's true motion in cells, where it is known
    alignment: TargetAlignment | None = None  # where the target is from another camera


class DataEngine(Protocol):
    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        """Examples on the training device that depend on the arguments alone, so that a run resumes exactly.

        `step` lets an engine walk through data that does not fit in memory at once.
        """


@dataclass(frozen=True)
class DataRequest:
    folder: Path
    description: Description
    patch: int  # side of an example, in the description's unit
    device: torch.device
    validation: Path | None = None  # None holds a few items of `folder` out
    teacher: Description | None = None
    mix: Mix | None = None
    motion: Path | None = None  # homographies, which make `folder` one of tripod scenes
    trajectory_share: float = 0.5
    processes: Processes = Processes()  # noqa: RUF009 - a tuple
    seed: int = 0  # for training examples that are prepared ahead


class Engines(NamedTuple):
    training: DataEngine
    validation: DataEngine


def hold_out(items: list[Path]) -> tuple[list[Path], list[Path]]:
    """Set aside one item in 32, at most 16. A lone item has to serve for both training and validation."""
    held = items[:: max(32, -(-len(items) // 16))]
    return [item for item in items if item not in held] or items, held


def device_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    """For noise and other large draws, which are made where they are used."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))
