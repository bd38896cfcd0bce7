"""One RAW frame, kept in the sensor's own integers until a tile of it is needed."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Frame:
    """An RGGB mosaic. Linear light is (cells − black) / (white − black): 0 at black and 1 where the sensor clips."""

    cells: np.ndarray  # (H, W, 4) uint16 or float32: R, G of the red row, G of the blue row, B
    black: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    white: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    name: str = "frame"

    @classmethod
    def from_planes(cls, planes: np.ndarray, name: str = "frame") -> "Frame":
        """From (4, H, W) linear light."""
        return cls(np.ascontiguousarray(np.moveaxis(planes, 0, -1), np.float32), name=name)

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    def linear(self, cells: np.ndarray, gain: float = 1.0) -> np.ndarray:
        """Some of this frame's cells, (h, w, 4), as float32 linear light times `gain`."""
        slope = gain / np.subtract(self.white, self.black)
        return cv2.transform(cells.astype(np.float32), np.column_stack([np.diag(slope), -slope * self.black]))


def pack(mosaic: np.ndarray) -> np.ndarray:
    """A (2H, 2W) mosaic as (H, W, 4) cells."""
    return np.concatenate([rows.reshape(len(rows), -1, 2) for rows in (mosaic[0::2], mosaic[1::2])], axis=2)


def unpack(cells: np.ndarray) -> np.ndarray:
    """(H, W, 4) cells as a (2H, 2W) mosaic."""
    height, width = cells.shape[:2]
    # Moving each row's two samples as one item is several times quicker than moving them one by one.
    pairs = np.ascontiguousarray(cells).view(f"u{2 * cells.itemsize}")
    return np.ascontiguousarray(pairs.transpose(0, 2, 1)).view(cells.dtype).reshape(2 * height, 2 * width)
