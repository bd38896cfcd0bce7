"""Keeps code that was written for a GPU on the CPU, where export works."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from burstport.patching import replaced

_LEGACY_TYPES = ("Float", "Double", "Half", "Byte", "Char", "Short", "Int", "Long", "Bool")


@contextmanager
def on_cpu() -> Iterator[None]:
    """Within this, `.cuda()`, `device="cuda"`, `torch.cuda.FloatTensor` and `torch.load` all give CPU tensors."""
    load = torch.load
    replacements = [
        (torch, "load", lambda f, map_location=None, *args, **kwargs: load(f, "cpu", *args, **kwargs)),
        *((torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor")) for kind in _LEGACY_TYPES),
    ]
    if not torch.cuda.is_available():
        replacements += [(torch.cuda, name, lambda *_, **__: None) for name in ("synchronize", "set_device")]
        replacements += [(torch.cuda, "current_device", lambda: 0), (torch.cuda, "is_available", _asked_by_constructor)]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(replaced(owner, name, replacement))
        with _CpuDevices():
            yield


@contextmanager
def running_on_cpu(network: nn.Module) -> Iterator[None]:
    """Apply `on_cpu` during each call of `network`. Applied to a whole export, it would slow the converters."""
    calls: list[ExitStack] = []

    def enter(*_: Any) -> None:
        calls.append(ExitStack())
        calls[-1].enter_context(on_cpu())

    def leave(*_: Any) -> None:
        if calls:  # an earlier hook may have failed before ours ran
            calls.pop().close()

    with network.register_forward_pre_hook(enter), network.register_forward_hook(leave, always_call=True):
        yield


def _asked_by_constructor() -> bool:
    """Tell a module's `__init__` that there is a GPU, or BasicVSR++ would leave out its alignment layers.

    Other callers get the truth, since they may go on to ask about that GPU.
    """
    caller = sys._getframe(1)
    return caller.f_code.co_name == "__init__" and isinstance(caller.f_locals.get("self"), nn.Module)


class _CpuDevices(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if _is_cuda(kwargs.get("device")):
            kwargs = kwargs | {"device": "cpu"}
        if function is Tensor.to and len(args) > 1 and _is_cuda(args[1]):
            args = (args[0], "cpu", *args[2:])
        if function is Tensor.type and len(args) > 1 and not isinstance(args[1], torch.dtype | None):
            name = args[1] if isinstance(args[1], str) else args[1].__name__
            args = (args[0], getattr(torch, re.sub(r".*\.", "", name)).dtype, *args[2:])
        return function(*args, **kwargs)


def _is_cuda(device: Any) -> bool:
    """A number is the index of a GPU. `get_device()` gives −1 on the CPU, and code passes that on."""
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith("cuda"))
