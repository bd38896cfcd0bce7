"""Keeping a step of a network out of mixed precision."""

from contextlib import AbstractContextManager, nullcontext

import torch


def without_autocast(x: torch.Tensor) -> AbstractContextManager[object]:
    """A context in which operators on `x`'s device keep their inputs' types."""
    device = x.device.type
    return torch.autocast(device, enabled=False) if torch.amp.is_autocast_available(device) else nullcontext()
