"""Mamba's selective scan in plain PyTorch: differentiable, on any device, and one node in an exported graph."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint

from burstport.ops.precision import without_autocast
from burstport.ops.recurrence import recurrence
from burstport.ops.stepwise import MIN_STEP_STATES, stepwise_recurrence
from burstport.ops.sweep import can_sweep, swept_recurrence

MAX_KEPT_STATES = 2**25  # autograd keeps about six tensors of this many values
MAX_SWEPT_STATES = 2**30  # the backward pass holds three tensors of this many values for a moment


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """h ← exp(Δ·A)·h + Δ·B·u and y = C·h + D·u along the last axis, with the arguments of `selective_scan_fn`.

    u, delta, z: (batch, channels, length). A: (channels, state). D, delta_bias: (channels,).
    B, C: (channels, state), (batch, state, length) or (batch, groups, state, length).
    With a complex A, an input-dependent B or C interleaves real and imaginary parts along its last axis.
    Returns y like u; with `return_last_state`, also the final h as (batch, channels, state).
    """
    _check_shapes(u, delta, A, B, C)
    given, exact = u.dtype, torch.promote_types(u.dtype, torch.float32)
    u, delta = u.to(exact), delta.to(exact)
    if delta_bias is not None:
        delta = delta + delta_bias[:, None]
    if delta_softplus:
        delta = F.softplus(delta)

    if A.is_complex():
        if torch.compiler.is_exporting():
            raise NotImplementedError("no target has complex numbers: write the scan with a real A")
        B, C = (m if m.dim() == 2 else torch.complex(m[..., ::2].to(exact), m[..., 1::2].to(exact)) for m in (B, C))
    state_type = torch.promote_types(A.dtype, exact)
    A, B, C = (m.to(state_type) for m in (A, B, C))
    B, C = (m[:, None] if m.dim() == 3 else m for m in (B, C))
    if torch.compiler.is_exporting():
        y, last = torch.ops.burstport.scan(u, delta, A, B, C)
    else:
        with without_autocast(u), record_function("burstport::scan"):
            y, last = _within_memory(u, delta, A, B, C)
    if A.is_complex():
        y = 2 * y.real

    if D is not None:
        y = y + u * D[:, None]
    if z is not None:
        y = y * F.silu(z)
    return (y.to(given), last) if return_last_state else y.to(given)


def _within_memory(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """Run the recurrence in the form that suits the device. A large one goes a few sequences at a time."""
    states = u[0].numel() * A.shape[1]
    scan: Callable[..., tuple[Tensor, Tensor]]
    if u.device.type != "cpu" and can_sweep(A, B, C) and states <= MAX_SWEPT_STATES:
        scan, count = swept_recurrence, MAX_SWEPT_STATES // states
    elif torch.is_grad_enabled() and len(u) * states > MAX_KEPT_STATES:
        scan, count = partial(checkpoint, recurrence, use_reentrant=False), max(1, MAX_KEPT_STATES // states)
    elif not torch.is_grad_enabled() and can_sweep(A, B, C) and len(u) * A.numel() >= MIN_STEP_STATES:
        return stepwise_recurrence(u, delta, A, B, C)
    else:
        return recurrence(u, delta, A, B, C)
    parts = [
        scan(*(m if m.dim() == 2 else m[at : at + count] for m in (u, delta, A, B, C)))
        for at in range(0, len(u), count)
    ]
    return torch.cat([y for y, _ in parts]), torch.cat([last for _, last in parts])


def _check_shapes(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> None:
    if u.dim() != 3 or delta.shape != u.shape or A.dim() != 2 or A.shape[0] != u.shape[1] or u.numel() == 0:
        raise ValueError(
            "selective_scan needs u and delta as (batch, channels, length) and A as (channels, state), none empty; "
            f"got {tuple(u.shape)}, {tuple(delta.shape)} and {tuple(A.shape)}"
        )
    tail = (A.shape[1], u.shape[2] * (2 if A.is_complex() else 1))
    for name, m in (("B", B), ("C", C)):
        groups = m.shape[1] if m.dim() == 4 else 1
        if m.shape not in (A.shape, (len(u), *tail), (len(u), groups, *tail)) or u.shape[1] % groups:
            raise ValueError(
                f"selective_scan needs {name} as (channels, state), (batch, state, length) or "
                f"(batch, groups, state, length), with groups dividing channels; got {tuple(m.shape)}"
            )


@torch.library.custom_op("burstport::scan", mutates_args=())
def _scan_node(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        y, last = _within_memory(u, delta, A, B, C)
    return y.contiguous(), last.contiguous()


@_scan_node.register_fake
def _(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    return u.new_empty(u.shape), u.new_empty((len(u), *A.shape))
