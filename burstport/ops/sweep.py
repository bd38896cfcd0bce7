"""The scan's recurrence for a GPU: a Brent-Kung sweep over all states at once, with its gradient written out.

The lanes of recurrence.py suit a CPU's cache, but take thousands of small kernels. This takes about three for each
doubling of the length, and keeps only its inputs for the backward pass.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def can_sweep(A: Tensor, B: Tensor, C: Tensor) -> bool:
    """Whether the scan is Mamba's usual one: real, with B and C that follow the input, in the same groups."""
    return not A.is_complex() and B.dim() == 4 and B.shape == C.shape


def swept_recurrence(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """`recurrence`, for arguments that `can_sweep`."""
    groups = B.shape[1]
    steps, inputs = (x.unflatten(1, (groups, -1)).mT[..., None] for x in (delta, delta * u))
    y, last = _Sweep.apply(steps, inputs, A.unflatten(0, (groups, 1, -1)), B.mT[..., None, :], C.mT[..., None, :])
    return y[..., 0].mT.flatten(1, 2), last.flatten(1, 2)


class _Sweep(torch.autograd.Function):
    """Every tensor broadcasts to (batch, groups, length, channels of a group, state)."""

    @staticmethod
    def forward(ctx: Any, steps: Tensor, inputs: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
        steps, inputs, B, C = (x.contiguous() for x in (steps, inputs, B, C))
        ctx.save_for_backward(steps, inputs, A, B, C)
        states = _accumulate((steps * A).exp_(), inputs * B)
        return states @ C.mT, states[:, :, -1].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_output: Tensor, by_last: Tensor) -> tuple[Tensor, ...]:
        steps, inputs, A, B, C = ctx.saved_tensors
        by_state = by_output.contiguous() * C
        by_state[:, :, -1] += by_last
        next_steps = F.pad(steps[:, :, 1:], (0, 0, 0, 0, 0, 1))
        _accumulate((next_steps * A).exp_(), by_state, backwards=True)

        states = _accumulate((steps * A).exp_(), inputs * B)
        by_C = by_output.mT @ states
        # A state less what has just entered it is the decayed earlier state, which is its slope by the exponent.
        by_exponent = states.addcmul_(inputs, B, value=-1).mul_(by_state)
        by_steps, by_A = (by_exponent * A).sum(4, keepdim=True), (by_exponent * steps).sum_to_size(A.shape)
        return by_steps, by_state @ B.mT, by_A, inputs.mT @ by_state, by_C


def _accumulate(decays: Tensor, terms: Tensor, *, backwards: bool = False) -> Tensor:
    """h ← decay·h + term along axis 2. Overwrites both, and returns `terms`, which then holds every h."""
    length = terms.shape[2]
    spans = [2**level for level in range(length.bit_length() - 1)]
    up, down = [(span, 2 * span - 1) for span in spans], [(span, 3 * span - 1) for span in reversed(spans)]
    for span, first in up + down:
        if not (places := range(first, length, 2 * span)):
            continue
        start = length - 1 - places[-1] if backwards else first
        to, source = (
            (slice(None), slice(None), slice(at, at + 2 * span * (len(places) - 1) + 1, 2 * span))
            for at in (start, start + span if backwards else start - span)
        )
        decay = decays[to]
        terms[to].addcmul_(decay, terms[source])
        if (span, first) in up:
            decay.mul_(decays[source])
    return terms
