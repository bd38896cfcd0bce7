"""Deformable convolution that is also quick to train."""

import torch
import torchvision
from torch import Tensor
from torch.nn import functional as F
from torch.profiler import record_function


def deform_conv2d(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor) -> Tensor:
    """`torchvision.ops.deform_conv2d` for stride 1, one weight group, and padding that keeps the size.

    Training samples with `grid_sample` instead. torchvision's backward pass is scalar code on a CPU, and on CUDA it
    fails on these networks' layers (seen with torchvision 0.26).
    """
    if torch.compiler.is_exporting():
        return _by_torchvision(x, offset, weight, bias, mask)
    with record_function("burstport::deform"):
        return (_by_grid_sample if torch.is_grad_enabled() else _by_torchvision)(x, offset, weight, bias, mask)


def _by_torchvision(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor) -> Tensor:
    x, offset, mask = (part.to(weight.dtype) for part in (x, offset, mask))
    padding = (weight.shape[2] // 2, weight.shape[3] // 2)
    return torchvision.ops.deform_conv2d(x, offset, weight, bias, padding=padding, mask=mask)


def _by_grid_sample(x: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor) -> Tensor:
    padding = (weight.shape[2] // 2, weight.shape[3] // 2)
    batch, channels, height, width = x.shape
    taps = weight.shape[2] * weight.shape[3]
    offset = offset.to(weight.dtype).reshape(-1, *weight.shape[2:], 2, height, width)
    down, across, row, column = (torch.arange(count, device=x.device) for count in (*weight.shape[2:], height, width))
    rows, columns = down[:, None, None, None] + row[:, None] - padding[0], across[:, None, None] + column - padding[1]
    grid_x = (2 * (offset[:, :, :, 1] + columns) + 1) / width - 1
    grid_y = (2 * (offset[:, :, :, 0] + rows) + 1) / height - 1
    grid = torch.stack([grid_x, grid_y], -1).reshape(-1, taps * height, width, 2)
    samples = F.grid_sample(x.to(weight.dtype).reshape(len(grid), -1, height, width), grid, align_corners=False)
    samples = samples * mask.reshape(len(grid), 1, taps * height, width)
    return F.conv2d(samples.reshape(batch, channels * taps, height, width), weight.flatten(1)[..., None, None], bias)
