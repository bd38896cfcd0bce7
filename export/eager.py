"""Running the caller's module in eager PyTorch, without leaving a trace on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from burstport.description import Description
from burstport.torch_internals import tree_leaves


def run(module: Callable[..., object], inputs: Sequence[Tensor]) -> list[np.ndarray]:
    """Call `module` on copies of `inputs`, and return its tensors as a flat list of arrays."""
    with torch.no_grad():
        results = tree_leaves(module(*(x.clone() for x in inputs)))
    return [result.detach().contiguous().numpy() for result in results if isinstance(result, Tensor)]


@dataclass(frozen=True)
class EagerEngine:
    """Modules by entry point, behind the same interface as a bundle."""

    modules: Mapping[str, nn.Module]
    description: Description | None = None
    fixed_size = False

    def __getitem__(self, entry_point: str) -> Callable[..., list[np.ndarray]]:
        return lambda *arrays: run(self.modules[entry_point], list(map(torch.tensor, arrays)))


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Call the module's own `eval()`, and afterwards undo whatever that did.

    Re-parameterized networks merge weights and delete branches there, which `train()` does not always reverse.
    """
    with restoring_state(module):
        for part in module.modules():
            if isinstance(part, GraphModule):  # torch.export replaces both with functions that raise
                vars(part).pop("train", None)
                vars(part).pop("eval", None)
        module.eval()
        yield


@contextmanager
def restoring_state(module: nn.Module) -> Iterator[None]:
    """Afterwards put back the attributes and tensors of `module`: in place, because many cannot be deep-copied."""
    with ExitStack() as undo:
        for part in module.modules():
            _save_state(part, undo)
        yield


def _save_state(part: nn.Module, undo: ExitStack) -> None:
    """Have `undo` restore the attributes of one module, with the tensors and containers that it holds directly."""
    tensors = [*part.parameters(recurse=False), *part.buffers(recurse=False)]
    if any(map(nn.parameter.is_lazy, tensors)):  # its first call makes its weights, and cannot be undone
        undo.callback(setattr, part, "training", part.training)
        return
    for held in (vars(part), *vars(part).values()):
        if isinstance(held, dict | list | set):
            undo.callback(_refill, held, dict(held) if isinstance(held, dict) else list(held))
        elif isinstance(held, Tensor):
            tensors.append(held)
    for tensor in tensors:
        if tensor.layout == torch.strided and not tensor.is_meta:
            undo.callback(_restore_tensor, tensor, tensor.data, tensor.detach().clone(), tensor.requires_grad)


def _refill(container: Any, contents: Any) -> None:
    def identities(held: Any) -> list[int]:
        return list(map(id, [*held, *held.values()] if isinstance(held, dict) else held))

    if identities(container) == identities(contents):  # a frozen one, such as a configuration, would refuse
        return
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


def _restore_tensor(tensor: Tensor, memory: Tensor, values: Tensor, requires_grad: bool) -> None:
    if not tensor.is_set_to(memory):
        tensor.data = memory
    if not torch.equal(memory, values):
        memory.copy_(values)
    if tensor.requires_grad != requires_grad:
        tensor.requires_grad = requires_grad
