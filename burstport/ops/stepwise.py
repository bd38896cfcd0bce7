"""The scan's recurrence for a CPU that needs no gradient: one step after another, in place.

With many channels a single step fills the vector units, so lanes would only double the work and overflow the cache.
"""

import torch
from torch import Tensor

MIN_STEP_STATES = 2**12  # with fewer, calling a kernel takes longer than running it
CACHED_STATES = 2**18


def stepwise_recurrence(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """`recurrence`, for Mamba's usual arguments. Inside, tensors are (length, batch, groups, state, channels)."""
    groups, state = B.shape[1:3]
    steps, inputs = (x.permute(2, 0, 1).contiguous().unflatten(2, (groups, 1, -1)) for x in (delta, delta * u))
    entries, readouts = (x.permute(3, 0, 1, 2).contiguous() for x in (B, C))
    rate = A.unflatten(0, (groups, -1)).mT.contiguous()
    h, outputs = u.new_zeros(()), []
    count = max(1, CACHED_STATES // (inputs[0].numel() * state))
    for step, given, entry, readout in zip(*(x.split(count) for x in (steps, inputs, entries, readouts)), strict=True):
        states = given * entry[..., None]
        for entering, decay in zip(states, (step * rate).exp_(), strict=True):
            h = entering.addcmul_(decay, h)
        outputs.append(readout[..., None, :] @ states)
    return torch.cat(outputs).flatten(2).permute(1, 2, 0), h.mT.flatten(1, 2)
