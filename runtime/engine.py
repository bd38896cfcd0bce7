"""One way to call a network on arrays, whether it is a bundle or PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from burstport.description import Description
from burstport.errors import BurstportError

Method = Callable[..., list[np.ndarray]]


class Engine(Protocol):
    @property
    def description(self) -> Description | None:
        """None for a user's own network."""

    def __getitem__(self, entry_point: str) -> Method: ...


def open_engine(model: str | Path, weights: Path | None = None, threads: int | None = None) -> Engine:
    """Open a bundle folder, a checkpoint, or a built-in network by name."""
    if Path(model).is_dir():
        from .loader import load

        if weights is not None:
            raise BurstportError(f"{model} is a bundle, whose weights are fixed. Export it again with --weights.")
        return load(model, threads=threads)

    from burstport.models import load_model

    from .runners.pytorch import TorchEngine

    network = load_model(model, weights)
    if not network.trained:
        raise BurstportError(f"{network.description.name} ships without weights. Pass some with --weights.")
    return TorchEngine(network, threads)
