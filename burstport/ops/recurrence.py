"""The scan's recurrence, in lanes. PyTorch runs it as it stands, and export traces it as the scan's lowering.

The sequence is cut into lanes that all step at once from a zero state, so length × channels × state is never
stored. The lanes' totals are then scanned, and each lane adds what its incoming state contributes. Every factor is
an exponential of a step times A: nothing is divided, so steps of any size are stable.
"""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

STEPS = 16  # of a lane; more make the graph longer, and fewer leave more of the work to the lanes' totals


def recurrence(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, initial: Tensor | None = None, keep_decays: bool = False
) -> tuple[Tensor, Tensor]:
    """u, delta: (batch, channels, length). A: (channels, state). B, C: like A, or (batch, groups, state, length).

    Returns y like u, and the last state (batch, channels, state). A sequence of several lanes may start from such a
    state, `initial`. `keep_decays` halves the exponentials, and does store length × channels × state.
    """
    batch, channels, length = u.shape
    state = A.shape[1]
    groups = math.lcm(*(m.shape[1] for m in (B, C) if m.dim() == 4))
    sequences, width = batch * groups, channels // groups
    steps = min(length, STEPS if length > STEPS**2 else STEPS // 2)
    lanes = -(-length // steps)

    def by_step(x: Tensor) -> tuple[Tensor, ...]:
        """(batch, groups·n, length) -> one (batch·groups·lanes, n) a step. Padding has Δ = 0, which changes nothing."""
        x = F.pad(x, (0, lanes * steps - length)).reshape(sequences, -1, lanes * steps)
        return x.transpose(1, 2).contiguous().reshape(sequences * lanes, -1).chunk(steps, 1)

    def fixed(m: Tensor) -> Tensor:
        """(channels, state) -> (batch·groups or 1, 1, state, width)."""
        m = m.reshape(groups, 1, width, state).transpose(2, 3)
        return (m.repeat(batch, 1, 1, 1) if groups > 1 else m).contiguous()

    def selected(m: Tensor) -> tuple[Tensor, ...]:
        return by_step(m.repeat_interleave(groups // m.shape[1], 1) if m.shape[1] < groups else m)

    def spread(x: Tensor) -> Tensor:
        return x.reshape(sequences, lanes, 1, width)

    def by_lane(x: Tensor) -> Tensor:
        """A state that is kept has two readers, and XNNPACK would copy it to reshape it for one of them."""
        return x.reshape(-1, state, width) if keep_decays else x

    def decay_over(time: Tensor) -> Tensor:
        return torch.exp(by_lane(time * rate))

    def read(h: Tensor, step: int) -> Tensor:
        if C.dim() == 2:
            return (h.reshape(sequences, lanes, state, width) * readouts[step]).sum(2).reshape(-1, 1, width)
        return torch.bmm(readouts[step], h.reshape(-1, state, width))

    rate, deltas, inputs = fixed(A), [*map(spread, by_step(delta))], [*map(spread, by_step(delta * u))]
    entries = [fixed(B)] * steps if B.dim() == 2 else [b.reshape(sequences, lanes, state, 1) for b in selected(B)]
    readouts = [fixed(C)] * steps if C.dim() == 2 else [c[:, None] for c in selected(C)]

    h = by_lane(entries[0] * inputs[0])
    outputs, decays = [read(h, 0)], []
    for step in range(1, steps):
        # ONNX Runtime starts with the operand that was written last. That must be the earlier steps, or it would
        # hold every step's term while it works back to the first.
        entering = by_lane(entries[step] * inputs[step])
        decay = decay_over(deltas[step])
        h = entering + decay * h
        outputs.append(read(h, step))
        decays += [decay] * keep_decays

    if lanes > 1:
        elapsed = list(itertools.accumulate(deltas))
        start = None if initial is None else initial.reshape(sequences, width, state).mT.reshape(sequences, 1, -1)
        totals, lane_decays = (x.reshape(sequences, lanes, -1) for x in (h, decay_over(elapsed[-1])))
        incoming, h = _scan_lanes(totals, lane_decays, start)
        carried = incoming = by_lane(incoming.reshape(sequences, lanes, state, width))
        for step in range(steps):
            carried = decays[step - 1] * carried if step and keep_decays else decay_over(elapsed[step]) * incoming
            outputs[step] = outputs[step] + read(carried, step)

    y = torch.cat(outputs, 1).reshape(sequences, -1, width).transpose(1, 2).reshape(batch, channels, -1)
    return y[..., :length], h.reshape(sequences, state, width).transpose(1, 2).reshape(batch, channels, state)


def _scan_lanes(totals: Tensor, decays: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
    """For (sequences, lanes, n): the state that enters each lane, and the last state. Pairs lanes up, and recurses."""
    sequences, lanes, size = totals.shape
    if lanes % 2:
        totals, decays = F.pad(totals, (0, 0, 0, 1)), F.pad(decays, (0, 0, 0, 1), value=1)
    (first, second), (first_decay, second_decay) = (
        x.reshape(sequences, -1, 2 * size).chunk(2, 2) for x in (totals, decays)
    )
    pairs = second + second_decay * first
    if lanes > 2:
        incoming, last = _scan_lanes(pairs, first_decay * second_decay, start)
    elif start is None:
        return F.pad(first, (0, 0, 1, 0)), pairs
    else:
        incoming, last = start, pairs + first_decay * second_decay * start
    return torch.cat([incoming, first + first_decay * incoming], 2).reshape(sequences, -1, size)[:, :lanes], last
