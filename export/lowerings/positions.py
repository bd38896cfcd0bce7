"""The modes of `grid_sample`, and its normalized coordinates as positions in pixels."""

from torch import Tensor

BILINEAR, NEAREST = 0, 1
ZEROS, BORDER, REFLECTION = 0, 1, 2


def pixel_positions(x: Tensor, grid: Tensor, padding: int, align_corners: bool) -> list[Tensor]:
    """Convert `grid` to columns and rows of `x`, each (B, 1, h, w), and apply border or reflection padding to them."""
    planes = grid.reshape(-1, 2).T.reshape(2, len(grid), *grid.shape[1:3]).split(1)
    positions = []
    for plane, size in zip(planes, (x.shape[3], x.shape[2]), strict=True):
        span = size - 1 if align_corners else size
        if padding == REFLECTION:  # a triangle wave that leaves [−1, 1] as it is
            plane = 1 - (plane - 1 - 4 * ((plane + 1) / 4).floor()).abs()
        position = plane * (span / 2) + (size - 1) / 2
        positions.append((position if padding == ZEROS else position.clamp(0, size - 1)).transpose(0, 1))
    return positions
