"""The contract between a network and the tools that train, export and run it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from burstport.description import Description, OutputKind
from burstport.scenes import Scene


@dataclass(frozen=True)
class EntryPoint:
    """One graph of a bundle."""

    module: nn.Module
    inputs: tuple[str, ...]
    outputs: dict[str, OutputKind]
    make_inputs: Callable[[Scene], tuple[Tensor, ...]]  # what the host would feed it, at the exported size


class Network(nn.Module):
    """A built-in network. A description with another `tile` changes the size that it is exported at."""

    description: Description
    shape: Any = None  # its module's `Shape`, for a preset that has had more than one
    trained = False  # set once weights are loaded

    def example_inputs(self, scene: Scene = Scene()) -> tuple[Tensor, ...]:  # noqa: B008 - frozen
        """Arguments for `forward`: one tile of a generated scene."""
        raise NotImplementedError

    def entry_points(self) -> dict[str, EntryPoint]:
        """The graphs to export, in the order that the host calls them."""
        raise NotImplementedError

    def adopt_names(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rename the tensors of a checkpoint that other code wrote."""
        return state
