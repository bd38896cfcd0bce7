"""Adam alone, or SOAP or Muon for the weight matrices with Adam for the rest, under one schedule."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .recipes import Recipe
from .soap import Soap

MUON_RATE = 10  # times Adam's, as LPENet has it
NARROWEST_FOR_MUON = 32
SOAP_WEIGHT_DECAY = 0.02
WARM_UP_STEPS = 40


class Optimizers:
    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        layers = filter(_suits_muon, module.modules()) if recipe.optimizer == "muon" else ()
        weights = [layer.get_parameter("weight") for layer in layers]
        # Muon takes only matrices, so it updates views that share each kernel's memory.
        self.matrices = {weight: _as_matrix(weight.detach()) for weight in weights}
        self.parameters = [value for value in module.parameters() if value.requires_grad]
        self.param_groups = [{"params": self.parameters}]  # where a GradScaler looks for gradients
        for_soap = [value for value in self.parameters if value.dim() > 1] if recipe.optimizer == "soap" else []
        taken = {*self.matrices, *for_soap}
        rest = [value for value in self.parameters if value not in taken]
        self.parts: list[tuple[torch.optim.Optimizer, float]] = [
            (torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True), 1)
        ]
        if for_soap:
            self.parts.append((Soap(for_soap, SOAP_WEIGHT_DECAY), 1))
        if self.matrices:
            self.parts.append((torch.optim.Muon(list(self.matrices.values()), weight_decay=0.05), MUON_RATE))

    def step(self, step: int, progress: float) -> float:
        """Update the weights, `progress` of the way through the run, and return Adam's learning rate."""
        warm = min(1.0, max((step + 1) / WARM_UP_STEPS, progress * 10))
        floor = self.recipe.final_lr
        left = 1 - progress if self.recipe.optimizer == "soap" else (1 + math.cos(math.pi * progress)) / 2
        rate = self.recipe.lr * warm * (floor + (1 - floor) * left)
        for weight, matrix in self.matrices.items():
            matrix.grad = None if weight.grad is None else _as_matrix(weight.grad)
        for optimizer, factor in self.parts:
            optimizer.param_groups[0]["lr"] = rate * factor
            optimizer.step()
        return rate

    @contextmanager
    def undone_unless(self, finite: Tensor) -> Iterator[None]:
        """Keep the block's update only where the device finds `finite` true, so that the host need not wait to know."""
        live = [value.detach() for value in self.parameters]
        before = [value.clone() for value in live]
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)  # the moments must stay finite
        yield
        for value, old in zip(live, before, strict=True):
            torch.where(finite, value, old, out=value)

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [optimizer.state_dict() for optimizer, _ in self.parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for (optimizer, _), part in zip(self.parts, state["parts"], strict=True):
            optimizer.load_state_dict(part)


def _suits_muon(layer: nn.Module) -> bool:
    """Wide, dense layers only. The rows of a depthwise kernel are separate filters, not one map.

    Muon's step keeps its size however small the gradient is, so a thin layer that feeds a gate would grow until the
    gate is stuck.
    """
    dense = isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    if not (dense and isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad):
        return False
    return min(len(layer.weight), layer.weight[0].numel()) >= NARROWEST_FOR_MUON


def _as_matrix(weight: Tensor) -> Tensor:
    """A view of a linear layer's weight, or of a channels-last kernel."""
    return weight.movedim(1, -1).view(len(weight), -1)
