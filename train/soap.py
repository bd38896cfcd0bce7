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
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    kernel = weight.movedim(1, -1)
                    gradient = weight.grad.movedim(1, -1).reshape(len(weight), -1, weight.shape[1])
                    kernel.mul_(1 - group["lr"] * group["weight_decay"])
                    kernel.sub_(_direction(gradient, self.state[weight]).view(kernel.shape), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Update `state` with this gradient, and return the step for a learning rate of 1."""
    axes = [axis for axis, side in enumerate(gradient.shape) if 1 < side <= MAX_FACTOR_SIDE]
    rows = {axis: gradient.movedim(axis, 0).flatten(1) for axis in axes}
    if not state:  # the first gradient only finds the bases, since in its own it would be all but diagonal
        covariances = {axis: each @ each.T for axis, each in rows.items()}
        state.update(
            count=0, covariances=covariances, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient)
        )
        state["bases"] = {axis: _eigenvectors(covariance) for axis, covariance in covariances.items()}
        return torch.zeros_like(gradient)

    state["count"] += 1
    bases, count = state["bases"], state["count"]
    rotated = _rotate(gradient, bases)
    state["mean"].lerp_(rotated, 1 - BETAS[0])
    state["square"].lerp_(rotated.square_(), 1 - BETAS[1])
    unbiased = (1 - BETAS[1] ** count) ** 0.5 / (1 - BETAS[0] ** count)
    direction = _rotate(state["mean"] / state["square"].sqrt().add_(EPSILON), bases, back=True).mul_(unbiased)

    for axis, each in rows.items():
        state["covariances"][axis].addmm_(each, each.T, beta=BETAS[1], alpha=1 - BETAS[1])
    if count % REFRESH_STEPS == 0 or count <= EARLY_REFRESHES:
        _refresh(state)
    return direction


def _refresh(state: dict[str, Any]) -> None:
    """Find the eigenbases anew, and carry both moments over to them."""
    fresh = {axis: _eigenvectors(covariance) for axis, covariance in state["covariances"].items()}
    changes = {axis: state["bases"][axis].T @ basis for axis, basis in fresh.items()}
    state["mean"] = _rotate(state["mean"], changes)
    state["square"] = _rotate(state["square"], {axis: change.square() for axis, change in changes.items()})
    state["bases"] = fresh


def _eigenvectors(covariance: Tensor) -> Tensor:
    return torch.linalg.eigh(covariance.double()).eigenvectors.to(covariance.dtype).contiguous()


def _rotate(x: Tensor, bases: dict[int, Tensor], *, back: bool = False) -> Tensor:
    """A new tensor: (outputs, taps, inputs) `x` in the given bases, or `back` from them."""
    x = x if bases else x.clone()
    for axis, basis in bases.items():
        basis = basis.T if back else basis
        x = x @ basis if axis == 2 else basis.T @ x if axis == 1 else (basis.T @ x.flatten(1)).view(x.shape)
    return x
