"""Smooth optical flow, stored on a coarse grid."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Flow:
    """Where the base frame's point p is seen in another frame, minus p. Node (i, j) lies at origin + step·(i, j)."""

    nodes: np.ndarray  # (2, rows, columns) float32, x then y; at least 2×2
    step: float = 1.0
    origin: float = 0.0

    @classmethod
    def constant(cls, x: float = 0.0, y: float = 0.0) -> Flow:
        return cls(np.tile(np.array([x, y], np.float32)[:, None, None], (1, 2, 2)))

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(2, len(rows), len(columns)) float32: bilinear between the nodes, and continued straight beyond them.

        Each value depends on its own position alone, to the last bit, so tiles agree where they overlap.
        """
        row, down = self._locate(rows, self.nodes.shape[1])
        column, across = self._locate(columns, self.nodes.shape[2])
        band = self.nodes[:, row.min() : row.max() + 2]
        left = band.take(column, axis=2)
        band = left + across * (band.take(column + 1, axis=2) - left)
        row = row - row.min()
        values = np.diff(band, axis=1).take(row, axis=1)
        values *= down[:, None]
        values += band.take(row, axis=1)
        return values

    def rescaled(self, factor: float, offset: float = 0.0) -> Flow:
        """Return the same flow in coordinates that are factor·p + offset."""
        return Flow(self.nodes * np.float32(factor), self.step * factor, self.origin * factor + offset)

    def _locate(self, positions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        place = (positions - self.origin) / self.step
        index = np.clip(np.floor(place), 0, count - 2).astype(np.intp)
        return index, (place - index).astype(np.float32)
