"""From exposed frames and their motion to a RAW network's arguments: the host's last steps, on the training device.

Frames are (B, F, 4, H, W). Flows are (B, F, H, W), as x + iy in cells.
"""

import numpy as np
import torch
from torch import Tensor

from burstport.burst.statistics import burst_statistics

from .conditions import Conditions
from .engine import Batch, DataRequest
from .sensor import on_device, rounded


def registered_inputs(frames: Tensor, remainder: Tensor, inside: Tensor, drawn: Conditions) -> tuple[Tensor, ...]:
    """Frames, motion and statistics, from frames that are already lined up to the nearest cell."""
    exists = np.arange(frames.shape[1]) < drawn.used[:, None]
    real = (inside & on_device(exists, frames.device, 2)).float()[:, :, None]
    motion = torch.cat([remainder.real[:, :, None] * real, remainder.imag[:, :, None] * real, real], dim=2)
    frames = frames[:, :1].lerp(frames, real)
    repeated = on_device(drawn.repeated, frames.device)
    frames[repeated], motion[repeated] = frames[repeated, :1], motion[repeated, :1]
    statistics = burst_statistics(
        drawn.shot * drawn.misjudged, drawn.read * drawn.misjudged + drawn.imagined, drawn.used
    )
    return frames, motion, on_device(statistics, frames.device)


def line_up(frames: Tensor, measured: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Move whole cells by the measured flow. Also gives the flow's remainder, and which cells were in the patch."""
    cells = frames.shape[-1]
    whole, axis = rounded(measured), torch.arange(cells, device=frames.device)
    x, y = whole.real.long() + axis, whole.imag.long() + axis[:, None]
    inside = (torch.minimum(x, y) >= 0) & (torch.maximum(x, y) < cells)
    index = ((y * cells + x) * inside).flatten(2)[:, :, None].expand(-1, -1, 4, -1)
    return frames.flatten(3).gather(3, index).view_as(frames), measured - whole, inside


def deliver(
    frames: Tensor, flow: Tensor, measured: Tensor, target: Tensor, drawn: Conditions, request: DataRequest
) -> Batch:
    """From frames as the camera took them, for a network of either kind and for its teacher."""
    count, length = frames.shape[:2]
    order = np.arange(length) % drawn.used[:, None]  # a short burst is cycled
    order[drawn.repeated] = 0
    cycled = torch.arange(count, device=frames.device)[:, None], on_device(order, frames.device)

    def inputs(registered: bool) -> tuple[Tensor, ...]:
        return registered_inputs(*line_up(frames, measured), drawn) if registered else (frames[cycled],)

    teacher_inputs = inputs(request.teacher.registered) if request.teacher else None
    truth = torch.view_as_real(flow[cycled]).movedim(-1, 2)
    return Batch(inputs(request.description.registered), target, flow=truth, teacher_inputs=teacher_inputs)
