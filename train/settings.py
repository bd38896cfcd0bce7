"""What a user can choose about a run."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from burstport.errors import BurstportError

Optimizer = Literal["adam", "muon", "soap"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Stage = Literal["fidelity", "adversarial", "flow"]
Mix = Literal["varied", "benchmark"]


@dataclass(frozen=True)
class Settings:
    """None takes the value from the network's recipe."""

    data: Path
    validation: Path | None = None
    steps: int | None = None
    minutes: float | None = None
    batch: int | None = None  # for each process
    patch: int | None = None
    lr: float | None = None
    optimizer: Optimizer | None = None
    precision: Precision = "auto"
    seed: int = 0
    stage: Stage = "fidelity"
    teacher: Path | None = None
    flow_weights: Path | None = None
    perceptual: bool | None = None
    mix: Mix | None = None
    motion: Path | None = None
    trajectory_share: float = 0.5
    int8: bool = False
    compile: bool = False
    save_seconds: float = 120.0

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise BurstportError("Give --steps or --minutes, not both: the learning rate follows one of them.")
        for name in ("steps", "minutes", "batch", "patch", "lr"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise BurstportError(f"--{name} must be a positive number, not {value}.")
        if not 0 <= self.trajectory_share <= 1:
            raise BurstportError(f"--trajectory-share must be from 0 to 1, not {self.trajectory_share}.")
        if not 0 <= self.seed < 2**32:
            raise BurstportError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")
