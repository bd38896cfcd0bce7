"""What every RAW burst network tells the tools."""

import torch
from torch import Tensor

from burstport.burst.simulate import example_tile
from burstport.models.network import EntryPoint, Network
from burstport.scenes import Scene


class RawNetwork(Network):
    def example_inputs(self, scene: Scene = Scene()) -> tuple[Tensor, ...]:  # noqa: B008 - frozen
        return tuple(torch.tensor(array) for array in example_tile(scene, self.description))

    def entry_points(self) -> dict[str, EntryPoint]:
        inputs = ("frames", "motion", "statistics") if self.description.registered else ("frames",)
        return {"forward": EntryPoint(self, inputs, {"image": "linear"}, self.example_inputs)}
