"""The cost volume of `spatial_correlation_sampler`, as in FlowNet and PWC-Net."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Sizes = int | tuple[int, int]


def spatial_correlation_sample(
    input1: Tensor,
    input2: Tensor,
    kernel_size: Sizes = 1,
    patch_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    dilation_patch: Sizes = 1,
) -> Tensor:
    """Correlate `input1` with `patch_size` shifts of `input2`. Returns (batch, shifts down, shifts across, h, w).

    Each value is a sum over the channels and a window of `kernel_size`, with zeros outside the pictures.
    """
    kernel, (rows, columns), (down, across) = (
        (sizes, sizes) if isinstance(sizes, int) else sizes for sizes in (kernel_size, patch_size, dilation_patch)
    )
    height, width = input1.shape[2:]
    widths = [(columns - 1) // 2 * across, columns // 2 * across, (rows - 1) // 2 * down, rows // 2 * down]
    padded = F.pad(input2, widths)
    bands = torch.stack([padded.narrow(2, row * down, height) for row in range(rows)], 2)
    products = [(bands.narrow(4, column * across, width) * input1[:, :, None]).sum(1) for column in range(columns)]
    planes = torch.stack(products, 2).flatten(1, 2)
    if (*kernel, stride, padding) != (1, 1, 1, 0):
        window = planes.new_ones(rows * columns, 1, *kernel)
        planes = F.conv2d(planes, window, None, stride, padding, dilation, rows * columns)
    return planes.unflatten(1, (rows, columns))


class SpatialCorrelationSampler(nn.Module):
    def __init__(
        self,
        kernel_size: Sizes = 1,
        patch_size: Sizes = 1,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        dilation_patch: Sizes = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.patch_size, self.stride = kernel_size, patch_size, stride
        self.padding, self.dilation, self.dilation_patch = padding, dilation, dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        settings = self.kernel_size, self.patch_size, self.stride, self.padding, self.dilation, self.dilation_patch
        return spatial_correlation_sample(input1, input2, *settings)
