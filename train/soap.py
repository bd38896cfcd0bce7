"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of Shampoo's preconditioner.

Restoration is nearly linear regression on strongly correlated inputs, which is where whitening helps most.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

BETAS = (0.8, 0.95)
REFRESH_STEPS = 20  # between updates of the eigenbases, which are the only times that a GPU is waited for
EARLY_REFRESHES = 9  # the first steps each have one, while the covariances are still taking shape
MAX_FACTOR_SIDE = 1024  # a longer axis is left unrotated
EPSILON = 1e-12


class Soap(torch.optim.Optimizer):
    """For tensors of two or more axes. A kernel has three factors: outputs, taps and inputs."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        due = []
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    kernel, state = weight.movedim(1, -1), self.state[weight]
                    gradient = weight.grad.movedim(1, -1).reshape(len(weight), -1, weight.shape[1])
                    kernel.mul_(1 - group["lr"] * group["weight_decay"])
                    kernel.sub_(_direction(gradient, state).view(kernel.shape), alpha=group["lr"])
                    if state["count"] % REFRESH_STEPS == 0 or state["count"] <= EARLY_REFRESHES:
                        due.append(state)
        bases = iter(_eigenvectors([each for state in due for each in state["covariances"].values()]))
        for state in due:
            _change_bases(state, {axis: next(bases) for axis in state["covariances"]})


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Update `state` with this gradient, and return the step for a learning rate of 1."""
    axes = [axis for axis, side in enumerate(gradient.shape) if 1 < side <= MAX_FACTOR_SIDE]
    rows = {axis: gradient.movedim(axis, 0).flatten(1) for axis in axes}
    if not state:  # the first gradient only finds the bases, since in its own it would be all but diagonal
        state.update(count=0, bases={}, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        state["covariances"] = {axis: each @ each.T for axis, each in rows.items()}
        return torch.zeros_like(gradient)

    state["count"] += 1
    bases, count = state["bases"], state["count"]
    rotated = _rotate(gradient, bases)
    state["mean"].lerp_(rotated, 1 - BETAS[0])
    state["square"].lerp_(rotated.square_(), 1 - BETAS[1])
    unbiased = (1 - BETAS[1] ** count) ** 0.5 / (1 - BETAS[0] ** count)
    for axis, each in rows.items():
        state["covariances"][axis].addmm_(each, each.T, beta=BETAS[1], alpha=1 - BETAS[1])
    return _rotate(state["mean"] / state["square"].sqrt().add_(EPSILON), bases, back=True).mul_(unbiased)


def _change_bases(state: dict[str, Any], fresh: dict[int, Tensor]) -> None:
    """Carry both moments over to new eigenbases."""
    changes = {axis: basis.T @ fresh[axis] for axis, basis in state["bases"].items()}
    state["mean"] = _rotate(state["mean"], changes)
    state["square"] = _rotate(state["square"], {axis: change.square() for axis, change in changes.items()})
    state["bases"] = fresh


def _eigenvectors(covariances: list[Tensor]) -> list[Tensor]:
    """Found on the CPU, with one transfer each way. A GPU is slower at small matrices, and is waited for at each."""
    if not covariances:
        return []

    def moved(matrices: list[Tensor], device: torch.device | str) -> list[Tensor]:
        parts = torch.cat([each.flatten() for each in matrices]).to(device).split([x.numel() for x in matrices])
        return [part.view(each.shape).clone() for part, each in zip(parts, matrices, strict=True)]

    found = [torch.linalg.eigh(each.double()).eigenvectors.to(each.dtype) for each in moved(covariances, "cpu")]
    return moved(found, covariances[0].device)


def _rotate(x: Tensor, bases: dict[int, Tensor], *, back: bool = False) -> Tensor:
    """A new tensor: (outputs, taps, inputs) `x` in the given bases, or `back` from them."""
    x = x if bases else x.clone()
    for axis, basis in bases.items():
        basis = basis.T if back else basis
        x = x @ basis if axis == 2 else basis.T @ x if axis == 1 else (basis.T @ x.flatten(1)).view(x.shape)
    return x
