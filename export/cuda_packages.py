"""Plain PyTorch for the CUDA-only operators of mamba_ssm and mmcv, so that code which calls them exports unchanged."""

import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from burstport.ops import selective_scan

Pair = int | tuple[int, int]


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """mmcv's argument order. Both group counts follow from the shapes."""
    return torchvision.ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


class ModulatedDeformConv2d(torchvision.ops.DeformConv2d):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = True,
        deformable_groups: int | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        self.deform_groups = deformable_groups or deform_groups

    def init_weights(self) -> None:
        self.reset_parameters()


class ModulatedDeformConv2dPack(ModulatedDeformConv2d):
    """It predicts its own offsets, which come first in its channels, and its mask."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.taps = self.deform_groups * self.kernel_size[0] * self.kernel_size[1]
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        self.conv_offset = nn.Conv2d(self.in_channels, 3 * self.taps, *geometry)
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.conv_offset(x).split([2 * self.taps, self.taps], 1)
        return super().forward(x, offset, torch.sigmoid(mask))


_SCAN = {"selective_scan_fn": selective_scan, "selective_scan_ref": selective_scan}
_DEFORM = {part.__name__: part for part in (modulated_deform_conv2d, ModulatedDeformConv2d, ModulatedDeformConv2dPack)}
SUBSTITUTES: dict[str, dict[str, Any]] = {
    "mamba_ssm": {"selective_scan_fn": selective_scan},
    "mamba_ssm.ops": {},
    "mamba_ssm.ops.selective_scan_interface": _SCAN,
    "mmcv": {},
    "mmcv.ops": _DEFORM,
    "mmcv.ops.modulated_deform_conv": _DEFORM,
}


class _Substitutes(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name in SUBSTITUTES else None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(SUBSTITUTES[module.__name__])


def make_importable() -> None:
    """Asked last, so an installed package still wins."""
    sys.meta_path.append(_Substitutes())


@contextmanager
def substituted(network: nn.Module) -> Iterator[None]:
    """Where the real packages are installed, swap their functions for the time of an export.

    Code holds them under names of its own: as globals of its files, or as attributes of its layers.
    """
    installed = [(vars(sys.modules[name]), parts) for name, parts in SUBSTITUTES.items() if name in sys.modules]
    ours = {
        id(real[name]): part
        for real, parts in installed
        for name, part in parts.items()
        if real.get(name, part) is not part and not isinstance(part, type)
    }
    scopes = [real for real, _ in installed]
    for layer in network.modules() if ours else ():
        methods = (method for kind in type(layer).__mro__ for method in vars(kind).values())
        scopes += [vars(layer), *(method.__globals__ for method in methods if isinstance(method, types.FunctionType))]
    with ExitStack() as stack:
        for scope in {id(scope): scope for scope in scopes}.values():
            for name in [name for name, held in scope.items() if id(held) in ours]:
                stack.callback(scope.__setitem__, name, scope[name])
                scope[name] = ours[id(scope[name])]
        yield
