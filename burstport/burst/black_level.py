"""A black level that varies over the sensor, as a DNG can state it."""

from dataclasses import dataclass

import numpy as np

_BAND = 256  # rows that are in floating point at a time


@dataclass(frozen=True)
class BlackLevel:
    """Black at (row, column) is pattern[row mod its height, column mod its width] + by_row[row] + by_column[column]."""

    pattern: np.ndarray
    by_row: np.ndarray
    by_column: np.ndarray

    def window(self, rows: range, columns: range) -> BlackLevel:
        """The black level of a part of the sensor."""
        pattern = np.roll(self.pattern, (-rows.start, -columns.start), (0, 1))
        return BlackLevel(pattern, self.by_row.take(rows, mode="clip"), self.by_column.take(columns, mode="clip"))

    def at(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), width) float32."""
        across = np.arange(len(self.by_column)) % self.pattern.shape[1]
        lines = (self.pattern[:, across] + self.by_column).astype(np.float32)
        return lines[rows % len(lines)] + self.by_row[rows, None].astype(np.float32)


def level_black(mosaic: np.ndarray, black: BlackLevel, white: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a uint16 mosaic whose black depends only on the place in the 2×2 cell, that (2, 2) black, and its white.

    The samples are scaled up by a whole factor, so that fractions of a level survive in integers.
    """
    if max(black.pattern.shape) <= 2 and not black.by_row.any() and not black.by_column.any():
        return mosaic, np.broadcast_to(black.pattern, (2, 2)), white
    mean = float(black.pattern.mean() + black.by_row.mean() + black.by_column.mean())
    highest = float(black.pattern.max() + black.by_row.max() + black.by_column.max())
    factor, levelled = max(1, 65535 // int(white)), np.empty(mosaic.shape, np.uint16)
    for top in range(0, len(mosaic), _BAND):
        rows = np.arange(top, min(top + _BAND, len(mosaic)))
        band = mosaic[top : top + _BAND] - black.at(rows) + mean
        # Every pixel stops where the one with the highest black clips, or highlights would be striped.
        levelled[top : top + _BAND] = np.rint(band.clip(0, white - highest + mean) * factor)
    return levelled, np.full((2, 2), mean * factor), white * factor
