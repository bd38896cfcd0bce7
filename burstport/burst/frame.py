"""One RAW frame, kept in the sensor's own integers until a tile of it is needed."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.shading import Shading

SAMPLED_CELLS = 100_000


@dataclass(frozen=True)
class Frame:
    """An RGGB mosaic. Linear light is (cells − black) / (white − black): 0 at black and 1 where the sensor clips."""

    cells: np.ndarray  # (H, W, 4) uint16 or float32: R, G of the red row, G of the blue row, B
    black: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    white: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    name: str = "frame"
    shading: Shading | None = None  # not yet applied to the cells

    @classmethod
    def from_planes(cls, planes: np.ndarray, name: str = "frame") -> Frame:
        """From (4, H, W) linear light."""
        return cls(np.ascontiguousarray(np.moveaxis(planes, 0, -1), np.float32), name=name)

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    def grid(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of a regular grid of at least `count` cells, or of them all."""
        stride = max(1, int(np.sqrt(np.prod(self.shape) / count)))
        return np.arange(0, self.shape[0], stride), np.arange(0, self.shape[1], stride)

    def sample(self, count: int = SAMPLED_CELLS) -> np.ndarray:
        """(h, w, 4) linear light on that grid."""
        rows, columns = self.grid(count)
        return self.linear(self.cells[rows[:, None], columns])

    def corrected_sample(self) -> np.ndarray:
        """`sample` with the lens shading corrected."""
        rows, columns = self.grid(SAMPLED_CELLS)
        return self.sample() * self.shading.at(*np.meshgrid(columns, rows)) if self.shading else self.sample()

    def shading_gains(self, x: np.ndarray, y: np.ndarray, base: Shading) -> np.ndarray:
        """This frame's gains at the cells (x, y). A frame that states no shading has the base frame's."""
        return (self.shading or base).at(x, y)

    def fetch(self, x: np.ndarray, y: np.ndarray, gain: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """(h, w, 4) linear light at the whole positions (x, y), and (h, w) which of them lie in the frame."""
        x, y = x.astype(np.float32, copy=False), y.astype(np.float32, copy=False)
        cells = cv2.remap(self.cells, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        return self.linear(cells, gain), (x >= 0) & (x < self.shape[1]) & (y >= 0) & (y < self.shape[0])

    def linear(self, cells: np.ndarray, gain: float = 1.0) -> np.ndarray:
        """Some of this frame's cells, (h, w, 4), as float32 linear light times `gain`."""
        slope = gain / np.subtract(self.white, self.black)
        return cv2.transform(cells.astype(np.float32), np.column_stack([np.diag(slope), -slope * self.black]))


def pack(mosaic: np.ndarray) -> np.ndarray:
    """A (2H, 2W) mosaic as (H, W, 4) cells."""
    pairs = _in_pairs(mosaic)
    return np.stack([pairs[0::2], pairs[1::2]], axis=2).view(mosaic.dtype)


def unpack(cells: np.ndarray) -> np.ndarray:
    """(H, W, 4) cells as a (2H, 2W) mosaic."""
    height, width = cells.shape[:2]
    return np.ascontiguousarray(_in_pairs(cells).transpose(0, 2, 1)).view(cells.dtype).reshape(2 * height, 2 * width)


def _in_pairs(samples: np.ndarray) -> np.ndarray:
    """View each two neighbouring samples as one item, since NumPy copies those several times faster."""
    return np.ascontiguousarray(samples).view(f"u{2 * samples.itemsize}")
