"""The scan's recurrence, in lanes. PyTorch runs it as it stands, and export traces it as the scan's lowering.

The sequence is cut into lanes that all step at once from a zero state, so length × channels × state is never
stored. The lanes' totals are then scanned, and each lane adds what its incoming state contributes. Every factor is
an exponential of a step times A: nothing is divided, so steps of any size are stable.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def recurrence(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, steps: int = 16) -> tuple[Tensor, Tensor]:
    """u, delta: (batch, channels, length). A: (channels, state). B, C: like A, or (batch, groups, state, length).

    Returns y like u, and the last state (batch, channels, state). Each lane takes `steps` steps.
    """
    batch, channels, length = u.shape
    state = A.shape[1]
    groups = math.lcm(*(m.shape[1] for m in (B, C) if m.dim() == 4))
    sequences, width = batch * groups, channels // groups
    steps = length if length <= 2 * steps else steps
    lanes = -(-length // steps)

    def by_step(x: Tensor) -> tuple[Tensor, ...]:
        """(batch, groups·n, length) -> one (batch·groups, lanes, n) a step. Padding has Δ = 0, which changes nothing."""
        x = F.pad(x, (0, lanes * steps - length)).reshape(sequences, -1, lanes, steps)
        return x.permute(3, 0, 2, 1).contiguous().unbind()

    def fixed(m: Tensor) -> Tensor:
        """(channels, state) -> (batch·groups or 1, 1, state, width)."""
        m = m.reshape(groups, 1, width, state).transpose(2, 3)
        return (m.repeat(batch, 1, 1, 1) if groups > 1 else m).contiguous()

    def selected(m: Tensor) -> tuple[Tensor, ...]:
        return by_step(m.repeat_interleave(groups // m.shape[1], 1) if m.shape[1] < groups else m)

    rate, deltas, inputs = fixed(A), by_step(delta), by_step(delta * u)
    entries = [fixed(B)] * steps if B.dim() == 2 else [b[..., None] for b in selected(B)]
    readouts = [fixed(C)] * steps if C.dim() == 2 else selected(C)

    def read(h: Tensor, step: int) -> Tensor:
        if C.dim() == 2:
            return (h * readouts[step]).sum(2)
        return torch.bmm(readouts[step].reshape(-1, 1, state), h.reshape(-1, state, width)).reshape(-1, lanes, width)

    h = entries[0] * inputs[0][:, :, None]
    outputs = [read(h, 0)]
    for step in range(1, steps):
        h = torch.exp(deltas[step][:, :, None] * rate) * h + entries[step] * inputs[step][:, :, None]
        outputs.append(read(h, step))

    if lanes > 1:
        elapsed = [deltas[0]]
        for step in range(1, steps):
            elapsed.append(elapsed[-1] + deltas[step])
        h = _scan_lanes(h, torch.exp(elapsed[-1][:, :, None] * rate))
        incoming = F.pad(h[:, :-1], (0, 0, 0, 0, 1, 0))
        for step in range(steps):
            outputs[step] = outputs[step] + read(torch.exp(elapsed[step][:, :, None] * rate) * incoming, step)

    y = torch.stack(outputs).permute(1, 3, 2, 0).reshape(batch, channels, -1)[..., :length]
    return y, h[:, -1].transpose(1, 2).reshape(batch, channels, state)


def _scan_lanes(totals: Tensor, decays: Tensor) -> Tensor:
    """The state at the end of each lane (axis 1), by doubling."""
    reach = 1
    while reach < totals.shape[1]:
        totals = totals + decays * F.pad(totals[:, :-reach], (0, 0, 0, 0, reach, 0))
        if 2 * reach < totals.shape[1]:
            decays = decays * F.pad(decays[:, :-reach], (0, 0, 0, 0, reach, 0))
        reach *= 2
    return totals
