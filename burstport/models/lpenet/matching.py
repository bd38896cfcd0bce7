"""Top-3 patch matching by normalized cross-correlation."""

import torch
from torch import Tensor
from torch.nn import functional as F

from burstport.live.registration import MATCH_PATCH

MATCHES = 3
KEYS_AT_ONCE = 3840  # bounds memory on a large cover, and is the widest top-k that TensorRT takes


def match_patches(frame: Tensor, cover: Tensor) -> Tensor:
    """For each whole 4×4 patch of `frame`, the best 4×4 patches of `cover`, at any position.

    Returns (B, 3, rows, columns) row-major indices of their corners, best first.
    """
    queries = F.unfold(frame, MATCH_PATCH, stride=MATCH_PATCH).mT
    key_rows, key_columns = (side - MATCH_PATCH + 1 for side in cover.shape[-2:])
    band = max(MATCHES, KEYS_AT_ONCE // key_columns)
    scores, indices = [], []
    for top in range(0, key_rows, band):
        keys = F.unfold(cover[:, :, top : top + band + MATCH_PATCH - 1], MATCH_PATCH)
        keys = keys / ((keys * keys).sum(1, keepdim=True).sqrt() + 1e-5)
        score, index = (queries @ keys).topk(min(MATCHES, keys.shape[-1]))
        scores.append(score)
        indices.append(index + top * key_columns if top else index)
    best = indices[0]
    if len(indices) > 1:
        best = torch.cat(indices, -1).gather(-1, torch.cat(scores, -1).topk(MATCHES).indices)
    return best.mT.unflatten(-1, (frame.shape[-2] // MATCH_PATCH, -1))


def fetch_patches(cover: Tensor, matches: Tensor) -> Tensor:
    """Lay the matched patches of features twice as large as those matched in their queries' places.

    (B, C, H, W) and (B, 3, rows, columns) -> (B, 3·C, 8·rows, 8·columns).
    """
    batch, channels, height, width = cover.shape
    side, key_columns = 2 * MATCH_PATCH, width // 2 - MATCH_PATCH + 1
    # A table of corners keeps integer division, which accelerators do in floating point, out of the graph.
    keys, within = torch.arange((height // 2 - MATCH_PATCH + 1) * key_columns), torch.arange(side)
    corners = (2 * (keys // key_columns * width + keys % key_columns)).to(cover.device)
    corners = corners + (torch.arange(batch, device=cover.device) * height * width)[:, None]
    starts = corners.gather(1, matches.flatten(1)).reshape(-1, 1, matches.shape[-1], 1)
    pixels = starts + (within[:, None, None] * width + within).to(cover.device)
    patches = F.embedding(pixels.flatten(), cover.permute(0, 2, 3, 1).reshape(-1, channels))
    rows, columns = (side * count for count in matches.shape[-2:])
    return patches.reshape(batch * MATCHES, rows * columns, channels).mT.reshape(batch, -1, rows, columns)
