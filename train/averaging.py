"""A moving average of the weights, which is what a run validates and delivers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

MAX_MEMORY = 1000  # steps


class WeightAverage:
    def __init__(self, network: nn.Module) -> None:
        self.live = [value.detach() for value in network.parameters() if value.requires_grad]
        self.values = [value.clone() for value in self.live]

    def update(self, step: int) -> None:
        """Remembers a twentieth of the run so far, so that the first, untrained weights soon fade."""
        torch._foreach_lerp_(self.values, self.live, 1 / min(1 + step / 20, MAX_MEMORY))

    def adopt(self) -> None:
        torch._foreach_copy_(self.live, self.values)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average into the network itself for a while, under whatever wraps it."""
        current = [value.clone() for value in self.live]
        self.adopt()
        try:
            yield
        finally:
            torch._foreach_copy_(self.live, current)

    def state_dict(self) -> dict[str, list[torch.Tensor]]:
        return {"values": self.values}

    def load_state_dict(self, state: dict[str, list[torch.Tensor]]) -> None:
        torch._foreach_copy_(self.values, state["values"])
