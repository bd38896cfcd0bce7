"""What is minimized. An objective holds everything that learns, so that the loop wraps and saves one module."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from burstport.models import Network

from .data.engine import Batch
from .losses import linear_light_error, ssim_loss

BORDER_CELLS = 3
BORDER_WEIGHT = 0.25  # not 0: at a photo's own edge there is no halo, and the border is shown


class Objective(nn.Module):
    """`forward` returns named, weighted terms, which the loop adds up."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def run(self, function: Callable[..., Any], *inputs: Tensor) -> Any:
        """Call a network in the training precision. Losses are taken in float32."""
        with torch.autocast(inputs[0].device.type, self.dtype, enabled=self.dtype != torch.float32):
            return tree_map(torch.Tensor.float, function(*inputs))

    def trim(self, picture: Tensor) -> Tensor:
        """Drop the border of a RAW patch, where the network lacks context that a tile's halo gives it."""
        description = self.network.description
        border = BORDER_CELLS * 2 * description.scale * (description.capture == "raw-burst")
        return picture[..., border : picture.shape[-2] - border, border : picture.shape[-1] - border]

    def predict(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The picture and its target, as they are compared."""
        return self.trim(self.run(self.network, *batch.inputs)), self.trim(batch.target)

    def validate(self, batches: list[Batch]) -> tuple[dict[str, float], Tensor]:
        """Scores over all the batches, and the first one's (2, B, 3, H, W) results and targets for display."""
        pairs = [torch.stack(self.predict(batch)) for batch in batches]
        error = torch.stack([F.mse_loss(*pair) for pair in pairs]).mean()
        gamma = 2.2 if self.network.description.capture == "raw-burst" else 1
        return {"PSNR": -10 * error.clamp(min=1e-20).log10().item()}, pairs[0].clamp(0, 1) ** (1 / gamma)


class RawObjective(Objective):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        error = linear_light_error(self.run(self.network, *batch.inputs), batch.target)
        weight = torch.full_like(error[0, 0], BORDER_WEIGHT)
        self.trim(weight).fill_(1)
        return {"l1": (error.mean(dim=(0, 1)) * weight).sum() / weight.sum()}


class LiveObjective(Objective):
    """LPENet's L1 on the result, and its colour loss on the low-resolution colour stage."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        picture, enhanced = self.run(self.network.training_outputs, *batch.inputs)
        small = F.adaptive_avg_pool2d(batch.target, enhanced.shape[2:])
        colour = 10 * F.mse_loss(enhanced, small) + 0.5 * ssim_loss(enhanced, small)
        return {"l1": F.l1_loss(picture, batch.target), "colour": colour}


def choose_objective(network: Network, dtype: torch.dtype) -> Objective:
    return (RawObjective if network.description.capture == "raw-burst" else LiveObjective)(network, dtype)
