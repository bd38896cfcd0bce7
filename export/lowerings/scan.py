"""The selective scan, unrolled into lanes."""

import itertools
import math

import torch
from torch import Tensor
from torch.fx import Node

from burstport.ops.recurrence import STEPS, recurrence

from ..graph import SCAN, shape
from .rewriting import lowering

CHUNK_VALUES, MAX_CHUNK_VALUES = 2**21, 2**24  # of decays: what stays in cache, and the most that is worth its memory
MAX_CHUNKS = 4  # each is a whole scan in the graph

scan_lanes = lowering("scan-lanes", SCAN)(recurrence)


def _chunks(node: Node) -> dict[str, int] | None:
    values, length = math.prod(shape(node.args[0])) * shape(node.args[2])[1], shape(node.args[0])[2]
    count = max(1, min(round(values / CHUNK_VALUES), MAX_CHUNKS, length // (2 * STEPS**2)))
    return {"count": count} if values <= count * MAX_CHUNK_VALUES else None


@lowering("scan-chunks", SCAN, when=_chunks)
def scan_chunks(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, *, count: int
) -> tuple[Tensor, Tensor | None]:
    """Scan one chunk after another, each keeping its decays. On ARM an exponential costs as much as four products."""
    length = u.shape[2]
    starts = [length * at // count // STEPS * STEPS for at in range(count)]
    results, state = [], None
    for start, stop in itertools.pairwise([*starts, length]):
        parts = [x if x.dim() == 2 else x[..., start:stop] for x in (u, delta, A, B, C)]
        y, state = recurrence(parts[0], parts[1], A, parts[3], parts[4], state, keep_decays=True)
        results.append(y)
    return torch.cat(results, 2), state
