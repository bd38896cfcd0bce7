"""Which part of a picture is wanted, which way up, and how large."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from burstport.errors import BurstportError


class Crop(NamedTuple):
    """A rectangle, in pixels of the upright capture."""

    left: int
    top: int
    width: int
    height: int

    def within(self, height: int, width: int) -> tuple[range, range]:
        """Return its rows and columns. Raises unless they lie in a picture of this size."""
        rows, columns = range(self.top, self.top + self.height), range(self.left, self.left + self.width)
        if not rows or not columns or min(self) < 0 or rows.stop > height or columns.stop > width:
            raise BurstportError(
                f"The crop {','.join(map(str, self))} is empty or leaves the {width}×{height} picture. "
                "Give LEFT,TOP,WIDTH,HEIGHT in pixels of the upright capture."
            )
        return rows, columns


@dataclass(frozen=True)
class Orientation:
    """LibRaw's code for standing a sensor upright: reverse columns (1), reverse rows (2), then transpose (4)."""

    flip: int = 0

    def upright_size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.flip & 4 else (height, width)

    def on_sensor(self, crop: Crop | None, height: int, width: int) -> tuple[range, range]:
        """The rows and columns of a sensor of this size that `crop` shows."""
        if crop is None:
            return range(height), range(width)
        rows, columns = crop.within(*self.upright_size(height, width))[:: -1 if self.flip & 4 else 1]
        return (
            range(height - rows.stop, height - rows.start) if self.flip & 2 else rows,
            range(width - columns.stop, width - columns.start) if self.flip & 1 else columns,
        )

    def as_on_sensor(self, upright: np.ndarray) -> np.ndarray:
        """A view of an upright (H, W, ...) picture as the sensor lies: writing to it needs no rotated copy."""
        turned = upright.swapaxes(0, 1) if self.flip & 4 else upright
        return turned[:: -1 if self.flip & 2 else 1, :: -1 if self.flip & 1 else 1]


def fitted_size(height: int, width: int, longest: int | None) -> tuple[int, int]:
    """The size with its longer side at most `longest`."""
    factor = 1 if longest is None else min(1, longest / max(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


def shrink(pixels: np.ndarray, longest: int | None) -> np.ndarray:
    size = fitted_size(pixels.shape[0], pixels.shape[1], longest)
    return pixels if size == pixels.shape[:2] else cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)
