"""The deformable convolutions of mmcv, BasicSR and DCNv2, on torchvision's operator.

The layers keep the originals' parameter names. Group counts are accepted and unused, since the shapes imply them.
"""

from typing import Any

import torch
import torchvision
from torch import Tensor, nn

Sizes = int | tuple[int, int]


def deform_conv2d(
    input: Tensor, offset: Tensor, weight: Tensor, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1, *_: Any
) -> Tensor:
    return torchvision.ops.deform_conv2d(input, offset, weight, None, stride, padding, dilation)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    return torchvision.ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


def dcn_v2_forward(input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, *sizes: int) -> Tensor:
    """`sizes` are the kernel, stride, padding and dilation, each as height and width, and the offset groups."""
    return torchvision.ops.deform_conv2d(input, offset, weight, bias, sizes[2:4], sizes[4:6], sizes[6:8], mask)


class ModulatedDeformConv2d(torchvision.ops.DeformConv2d):
    """mmcv says `deform_groups` and BasicSR `deformable_groups`, so both are taken and both are set."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = True,
        deformable_groups: int | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        self.deform_groups = self.deformable_groups = deformable_groups or deform_groups

    def init_weights(self) -> None:
        self.reset_parameters()


class DeformConv2d(ModulatedDeformConv2d):
    """The first version, which has no mask and no bias."""

    def __init__(self, *args: Any, bias: bool = False, im2col_step: int = 32, **kwargs: Any) -> None:
        super().__init__(*args[:8], bias=False, **kwargs)  # type: ignore[misc]


def _offset_predictor(layer: ModulatedDeformConv2d, values_per_tap: int) -> nn.Conv2d:
    channels = values_per_tap * layer.deform_groups * layer.kernel_size[0] * layer.kernel_size[1]
    predictor = nn.Conv2d(layer.in_channels, channels, layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    for parameter in predictor.parameters():
        nn.init.zeros_(parameter)
    return predictor


class DeformConv2dPack(DeformConv2d):
    """It predicts its own offsets."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv_offset = _offset_predictor(self, 2)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x, self.conv_offset(x))


class ModulatedDeformConv2dPack(ModulatedDeformConv2d):
    """It predicts its own offsets, which come first in its channels, and its mask."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv_offset = _offset_predictor(self, 3)

    def forward(self, x: Tensor) -> Tensor:
        predicted = self.conv_offset(x)
        offset, mask = predicted.split(predicted.shape[1] // 3 * 2, 1)
        return super().forward(x, offset, torch.sigmoid(mask))
