"""What a network's inputs and outputs mean: which are pictures, and how those are encoded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from burstport.errors import BurstportError

# Any number of axes may stand for N: none, or a batch and its frames.
Layout = Literal["NCHW", "NHWC", "NHW"]
LAYOUTS = ("NCHW", "NHWC", "NHW")


@dataclass(frozen=True, kw_only=True)
class Picture:
    """How a tensor encodes a picture. Export infers what is left as None; in a manifest, None means 0…1 and NCHW."""

    range: tuple[float, float] | None = None  # the values of black and white
    layout: Layout | None = None
    linear: bool = False  # in linear light, and so also judged after a tone curve

    def __post_init__(self) -> None:
        if self.layout not in (None, *LAYOUTS):
            raise BurstportError(f"A picture's layout is one of {', '.join(LAYOUTS)}; not {self.layout!r}.")
        try:
            black, white = map(float, self.black_and_white)
        except (TypeError, ValueError):
            black = white = math.nan
        if not -math.inf < black < white < math.inf:
            raise BurstportError(f"A picture's range is (black, white), such as (0, 255); not {self.range!r}.")
        if self.range is not None:
            object.__setattr__(self, "range", (black, white))

    @property
    def black_and_white(self) -> tuple[float, float]:
        return (0, 1) if self.range is None else self.range

    def fits(self, shape: Sequence[int]) -> bool:
        return len(shape) >= (2 if self.layout == "NHW" else 3) and all(shape)

    def to_planes(self, array: np.ndarray) -> np.ndarray:
        """Convert to float32 (..., C, H, W), with black at 0 and white at 1."""
        if self.layout == "NHWC":
            array = np.moveaxis(array, -1, -3)
        elif self.layout == "NHW":
            array = array[..., None, :, :]
        black, white = self.black_and_white
        planes = np.ascontiguousarray(array, np.float32)
        return planes if (black, white) == (0, 1) else (planes - np.float32(black)) / np.float32(white - black)

    def from_planes(self, planes: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The inverse of `to_planes`."""
        black, white = self.black_and_white
        array = planes * np.float32(white - black) + np.float32(black)
        if self.layout == "NHWC":
            array = np.moveaxis(array, -3, -1)
        elif self.layout == "NHW":
            array = array[..., 0, :, :]
        return np.ascontiguousarray(array if dtype.kind == "f" else np.rint(array), dtype)

    def __str__(self) -> str:
        black, white = self.black_and_white
        return f"a {'linear ' * self.linear}picture from {black:.5g} to {white:.5g}, {self.layout or 'NCHW'}"


# "tensor" is plain numbers, "index" is integer choices, and None leaves it to export.
Meaning = Picture | Literal["tensor", "index"] | None


@dataclass(frozen=True, kw_only=True)
class Signature:
    """One entry for each input and each output of a network, in order. A side that is left out is inferred."""

    inputs: Sequence[Meaning] = ()
    outputs: Sequence[Meaning] = ()

    def __post_init__(self) -> None:
        for side in (self.inputs, self.outputs):
            if not isinstance(side, list | tuple) or not all(
                isinstance(item, Picture | None) or (isinstance(item, str) and item in ("tensor", "index"))
                for item in side
            ):
                raise BurstportError(
                    'A signature\'s inputs and outputs are lists of Picture(...), "tensor", "index" or None; '
                    f"not {side!r}."
                )
