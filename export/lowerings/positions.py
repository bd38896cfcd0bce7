"""The modes of `grid_sample`, and its normalized coordinates as positions in pixels."""

from torch import Tensor

BILINEAR, NEAREST, BICUBIC = 0, 1, 2
ZEROS, BORDER, REFLECTION = 0, 1, 2


def pixel_positions(x: Tensor, grid: Tensor, padding: int, align_corners: bool) -> list[Tensor]:
    """Convert `grid` to columns and rows of `x`, each (B, 1, h, w), and apply border or reflection padding to them."""
    planes = grid.reshape(-1, 2).T.reshape(2, len(grid), *grid.shape[1:3]).split(1)
    sizes = (x.shape[3], x.shape[2])
    return [to_pixels(*pair, padding, align_corners).transpose(0, 1) for pair in zip(planes, sizes, strict=True)]


def to_pixels(coordinate: Tensor, size: int, padding: int, align_corners: bool) -> Tensor:
    """Convert normalized coordinates to positions along an axis of `size` pixels, applying the padding mode."""
    if padding == REFLECTION:  # a triangle wave that leaves [−1, 1] as it is
        coordinate = 1 - (coordinate - 1 - 4 * ((coordinate + 1) / 4).floor()).abs()
    position = coordinate * ((size - 1 if align_corners else size) / 2) + (size - 1) / 2
    return position if padding == ZEROS else position.clamp(0, size - 1)


def round_to_even(x: Tensor) -> Tensor:
    """`torch.round`, from `floor`, which every delegate has."""
    up = (x + 0.5).floor()
    is_tie = (up - x + 0.5).floor()
    return up - is_tie * (up - 2 * (up / 2).floor())
