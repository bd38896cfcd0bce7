"""Plain PyTorch in the place of CUDA-only packages, so that code which imports them exports unchanged."""

import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from burstport.ops import selective_scan

from ..cpu_only import running_on_cpu
from . import correlation, cupy_kernels, deform, mamba


def _by_name(*parts: Any) -> dict[str, Any]:
    return {part.__name__: part for part in parts}


_SCAN = {"selective_scan_fn": selective_scan, "mamba_inner_fn": mamba.mamba_inner_fn}
_CAUSAL = _by_name(mamba.causal_conv1d_fn)
_DEFORM = _by_name(deform.deform_conv2d, deform.DeformConv2d, deform.DeformConv2dPack)
_MODULATED = _by_name(deform.modulated_deform_conv2d, deform.ModulatedDeformConv2d, deform.ModulatedDeformConv2dPack)
_BASICSR = {name.replace("2d", ""): part for name, part in (_DEFORM | _MODULATED).items()}
_CORRELATION = _by_name(correlation.spatial_correlation_sample, correlation.SpatialCorrelationSampler)
SUBSTITUTES: dict[str, dict[str, Any]] = {
    "mamba_ssm": _SCAN | {"Mamba": mamba.Mamba},
    "mamba_ssm.modules": {},
    "mamba_ssm.modules.mamba_simple": {"Mamba": mamba.Mamba},
    "mamba_ssm.ops": {},
    "mamba_ssm.ops.selective_scan_interface": _SCAN | {"selective_scan_ref": selective_scan},
    "causal_conv1d": _CAUSAL,
    "causal_conv1d.causal_conv1d_interface": _CAUSAL,
    "selective_scan_cuda": {"fwd": mamba.scan_kernel},
    "selective_scan_cuda_core": {"fwd": mamba.ungated_scan_kernel},
    "selective_scan_cuda_oflex": {"fwd": mamba.ungated_scan_kernel},
    "mmcv": {},
    "mmcv.ops": _DEFORM | _MODULATED,
    "mmcv.ops.deform_conv": _DEFORM,
    "mmcv.ops.modulated_deform_conv": _MODULATED,
    "basicsr": {},
    "basicsr.ops": {},
    "basicsr.ops.dcn": _BASICSR,
    "basicsr.ops.dcn.deform_conv": _BASICSR,
    "_ext": _by_name(deform.dcn_v2_forward),
    "spatial_correlation_sampler": _CORRELATION,
    "spatial_correlation_sampler.spatial_correlation_sampler": _CORRELATION,
}


def _not_supplied(name: str) -> str:
    package = name.partition(".")[0]
    supplied = {part for module, parts in SUBSTITUTES.items() if module.partition(".")[0] == package for part in parts}
    return (
        f"{package} is not installed, and Burstport's substitute for it has no {name}, only "
        f"{', '.join(sorted(supplied))}. Install {package}, put its folder on the path, or rewrite that part."
    )


class _Substitutes(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Python looks for a name that a package lacks as a submodule, so those requests come here too."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name == "cupy":
            return importlib.machinery.ModuleSpec(name, self) if cupy_kernels.is_imported_by_kernel_file() else None
        parent = name.rpartition(".")[0]
        is_ours = getattr(sys.modules.get(parent), "__loader__", None) is self
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name in SUBSTITUTES or is_ours else None

    def exec_module(self, module: types.ModuleType) -> None:
        def missing(name: str) -> None:
            raise AttributeError(_not_supplied(f"{module.__name__}.{name}"))

        if module.__name__ == "cupy":
            vars(module).update(cupy_kernels.CUPY)
        elif module.__name__ in SUBSTITUTES:
            vars(module).update(SUBSTITUTES[module.__name__], __getattr__=missing)
        else:
            raise ImportError(_not_supplied(module.__name__), name=module.__name__)


def make_importable() -> None:
    """Let the substitutes be imported. Their finder is asked last, so an installed package still wins."""
    sys.meta_path.append(_Substitutes())


@contextmanager
def substituted(network: nn.Module) -> Iterator[None]:
    """Make `network` run without CUDA for the time of an export.

    Where the real packages are installed, their functions are swapped. Code holds those under names of its own: as
    globals of its files, or as attributes of its layers.
    """
    installed = [(vars(sys.modules[name]), parts) for name, parts in SUBSTITUTES.items() if name in sys.modules]
    ours = {
        id(real[name]): part
        for real, parts in installed
        for name, part in parts.items()
        if real.get(name, part) is not part and callable(real[name]) and not isinstance(part, type)
    }
    scopes = [real for real, _ in installed]
    for names in cupy_kernels.kernel_files():
        ours[id(names[cupy_kernels.FUNCTION])] = cupy_kernels.CostVolume
        scopes.append(names)
    for layer in network.modules() if ours else ():
        methods = (method for kind in type(layer).__mro__ for method in vars(kind).values())
        scopes += [vars(layer), *(method.__globals__ for method in methods if isinstance(method, types.FunctionType))]
    with running_on_cpu(network), ExitStack() as stack:
        for scope in {id(scope): scope for scope in scopes}.values():
            for name in [name for name, held in scope.items() if id(held) in ours]:
                stack.callback(scope.__setitem__, name, scope[name])
                scope[name] = ours[id(scope[name])]
        yield
