"""Lens shading: the smooth gains that undo a lens's dark and tinted corners.

Correcting the frames themselves would make their noise grow towards the corners, and the network is told of one noise
level. So it sees every frame with the base frame's shading, and the correction is applied to its output.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from burstport.imaging import Size, grid, sample

MAX_NODES = 129  # along a side


@dataclass(frozen=True)
class Shading:
    """Gains on an even grid whose first and last nodes lie on a frame's first and last cells. Bilinear between."""

    nodes: np.ndarray  # (rows, columns, 4) float32, for R, G of the red row, G of the blue row and B
    shape: Size  # of the frame, in cells

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(h, w, 4) gains of the four planes at the cells (x, y), each (h, w)."""
        down, across = self._nodes_per_cell
        x, y = np.multiply(x, across, dtype=np.float32), np.multiply(y, down, dtype=np.float32)
        return cv2.remap(self.nodes, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def colour_gains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(len(rows), len(columns), 3) gains of R, G and B, where G's is the mean of the two greens'."""
        down, across = self._nodes_per_cell
        return sample(self._colour_nodes, grid(rows * down, columns * across))

    def plane_gains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`colour_gains` for the four planes: the shading that the network sees, with the two greens alike."""
        return np.ascontiguousarray(self.colour_gains(rows, columns)[..., [0, 1, 1, 2]])

    def output_gains(self, rows: slice, columns: slice, zoom: int) -> np.ndarray:
        """`colour_gains` for some pixels of a picture that has `zoom` pixels along each side of a cell."""
        down, across = ((np.arange(span.start, span.stop) + 0.5) / zoom - 0.5 for span in (rows, columns))
        return self.colour_gains(down, across)

    @cached_property
    def _nodes_per_cell(self) -> tuple[float, float]:
        down, across = ((self.nodes.shape[axis] - 1) / max(self.shape[axis] - 1, 1) for axis in (0, 1))
        return down, across

    @cached_property
    def _colour_nodes(self) -> np.ndarray:
        return np.dstack([self.nodes[..., 0], self.nodes[..., 1:3].mean(axis=2), self.nodes[..., 3]])


def node_cells(shape: Size) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns, in cells, at which to measure the `Shading` of a frame of this shape."""
    rows, columns = (np.linspace(0, side - 1, min(side, MAX_NODES)) for side in shape)
    return rows, columns
