"""Merging frames that are registered to the nearest cell, without interpolating them.

A block is a square of cells that share one motion. Its tensors are (blocks, rows, columns), with the batch's bursts
one after another along the first axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.models.blocks.layers import conv
from burstport.ops.precision import without_autocast

BASIS_INSET, BASIS_SIGMA = 0.32, 0.84  # in slots: of the outermost centres from the cell's edge, and of each Gaussian
REGULARIZATION = 0.3


def to_blocks(x: Tensor, block: int) -> Tensor:
    """(B, C, H, W) -> (blocks, block², C)."""
    batch, channels, height, width = x.shape
    x = x.permute(0, 2, 3, 1).reshape(batch * height // block, block, width // block, block * channels)
    return x.transpose(1, 2).reshape(-1, block**2, channels)


def from_blocks(x: Tensor, block: int, height: int, width: int) -> Tensor:
    """The inverse of `to_blocks`, for any split of the last two axes."""
    channels = x.shape[1] * x.shape[2] // block**2
    x = x.reshape(-1, width // block, block, block * channels).transpose(1, 2)
    return x.reshape(-1, height, width, channels).permute(0, 3, 1, 2)


class Merged(NamedTuple):
    samples: Tensor  # (blocks, block²·planes, frames)
    basis: Tensor  # (blocks, slots², frames): reads each frame's sample from the slots
    shares: Tensor  # (blocks, frames, slots²): what each frame's sample adds to the slots

    @property
    def slots(self) -> Tensor:
        """(blocks, block²·planes, slots²)."""
        return self.samples @ self.shares


class SubpixelMerge(nn.Module):
    """Attention over the frames, with one query for each of `slots`² positions inside a cell.

    Nothing is interpolated, so aliased detail survives, and any number of frames will do. Without `preconditioning`,
    a slot is the weighted sum of the samples near it, and a fifth plane holds each slot's coverage. With it, the slots
    approach the regularized least-squares fit to the samples, so that frames which land close together count once, and
    their difference counts as detail.
    """

    nearness: Tensor
    whitening: Tensor

    def __init__(self, slots: int, block: int = 1, preconditioning: int = 0) -> None:
        super().__init__()
        self.block, self.preconditioning = block, preconditioning
        self.planes = 4 if preconditioning else 5
        inset, sharpness = (BASIS_INSET, 0.5 / BASIS_SIGMA**2) if preconditioning else (0.5, 2.5)
        reach, sharpness = 0.5 - inset / slots, sharpness * slots**2
        centres = torch.cartesian_prod(*[torch.linspace(-reach, reach, slots)] * 2)
        # −|position − centre|², expanded into terms that are linear in (x, y, x², y², 1).
        terms = torch.cat([2 * centres, -torch.ones_like(centres), -centres.square().sum(1, keepdim=True)], 1)
        self.register_buffer("nearness", sharpness * terms, persistent=False)
        if preconditioning:
            # Nyström features: the product of two samples' rows is then a Gaussian of their distance.
            values, vectors = torch.linalg.eigh(torch.exp(-sharpness * torch.cdist(centres, centres) ** 2))
            self.register_buffer("whitening", vectors * values.rsqrt() @ vectors.T, persistent=False)
            self.step = nn.Linear(STATISTICS, 1)  # short in noise, which an exact fit would amplify
            with torch.no_grad():
                self.step.weight.copy_(torch.tensor([[0, -2.0, 0]]))
                self.step.bias.fill_(0.5)

    def forward(self, detail: Tensor, position: Tensor, weight: Tensor, statistics: Tensor) -> Merged:
        """Detail (B, F, 4, H, W), and each block's position (B, F, 2, h, w) and weight (B, F, 1, h, w)."""
        batch, frames, _, height, width = detail.shape
        if not self.preconditioning:
            detail = F.pad(detail.flatten(0, 1), (0, 0, 0, 0, 0, 1), value=1).unflatten(0, (batch, frames))
        planes = detail.transpose(1, 2).reshape(batch, -1, height, width)
        samples = to_blocks(planes, self.block).reshape(-1, self.block**2 * self.planes, frames)
        terms = _by_block(torch.cat([position, position * position], 2))
        basis = torch.exp(F.linear(terms, self.nearness[:, :4], self.nearness[:, 4]))
        if not self.preconditioning:
            shares = basis * _by_block(weight * (8 / (weight.sum(1, keepdim=True) + 2)))
            return Merged(samples, basis.transpose(1, 2), shares)

        basis, weight = F.linear(basis, self.whitening), _by_block(weight)
        transposed = basis.transpose(1, 2)
        overlap = basis @ transposed
        # Dividing by the density of samples puts the eigenvalues in [0, 1]. Each step then lifts the small ones.
        weight = weight / (REGULARIZATION + overlap @ weight)
        step = 2 * torch.sigmoid(self.step(statistics))[..., None]
        step = step if batch == 1 else step.repeat_interleave(len(basis) // batch, 0)
        identity = torch.eye(frames, dtype=basis.dtype, device=basis.device)
        # Newton-Schulz steps towards the inverse of `overlap`. The first starts from a diagonal, and needs no product.
        inverse = (identity * (1 + step) - overlap * (step * weight).transpose(1, 2)) * weight
        for _ in range(self.preconditioning - 1):
            inverse = (identity * (1 + step) - (inverse @ overlap) * step) @ inverse
        return Merged(samples, transposed, inverse @ basis)


class DataCheck(nn.Module):
    """An unrolled data-consistency step: the features learn what the frames hold that their estimate does not."""

    def __init__(self, width: int, slots: int, block: int) -> None:
        super().__init__()
        self.block = block
        self.estimate, self.correct = conv(width, 4 * slots**2, 1), conv(4 * slots**2, width, 1)

    def forward(self, x: Tensor, merged: Merged) -> Tensor:
        estimate = to_blocks(self.estimate(x), self.block).reshape(*merged.samples.shape[:2], -1)
        with without_autocast(x):
            residual = (merged.samples - estimate.to(merged.samples.dtype) @ merged.basis) @ merged.shares
        return x + self.correct(from_blocks(residual, self.block, *x.shape[2:]))


def _by_block(x: Tensor) -> Tensor:
    """(B, F, C, h, w) -> (blocks, F, C)."""
    return x.flatten(3).permute(0, 3, 1, 2).flatten(0, 1).contiguous()
