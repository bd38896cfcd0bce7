"""A moving average of the weights, which is what a run validates and delivers."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

MAX_MEMORY = 1000  # steps


class WeightAverage:
    def __init__(self, network: nn.Module) -> None:
        self.live = [value.detach() for value in network.parameters() if value.requires_grad]
        self.values = [value.clone() for value in self.live]

    def update(self, step: int) -> None:
        """Take in the current weights. The memory is a twentieth of the run so far, so untrained weights soon fade."""
        get_ema_multi_avg_fn(1 - 1 / min(1 + step / 20, MAX_MEMORY))(self.values, self.live, None)

    def adopt(self) -> None:
        """Replace the network's weights by the average."""
        _copy(self.values, self.live)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average into the network itself for a while, under whatever wraps it."""
        current = [value.clone() for value in self.live]
        self.adopt()
        try:
            yield
        finally:
            _copy(current, self.live)

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"values": self.values}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        _copy(state["values"], self.values)


def _copy(sources: list[Tensor], destinations: list[Tensor]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        destination.copy_(source)
