"""What a network's inputs and outputs mean: which are pictures, and how those are encoded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from burstport.errors import BurstportError

# Any number of axes may stand for N: none, or a batch and its frames. In (FC), frames are stacked as channels.
Layout = Literal["NCHW", "NHWC", "NHW", "N(FC)HW"]
LAYOUTS = ("NCHW", "NHWC", "NHW", "N(FC)HW")
# RGGB is a Bayer mosaic, packed as four planes of half its size.
Channels = Literal["RGB", "BGR", "grey", "RGGB"]
CHANNEL_COUNTS = {"RGB": 3, "BGR": 3, "grey": 1, "RGGB": 4}


@dataclass(frozen=True, kw_only=True)
class Picture:
    """How a tensor encodes a picture. Export infers what is left as None; in a manifest, None means 0…1 and NCHW."""

    range: tuple[float, float] | None = None  # the values of black and white, before `mean` and `std`
    layout: Layout | None = None
    linear: bool = False  # in linear light, and so also judged after a tone curve
    channels: Channels | None = None  # None is RGB for three channels, and grey for one
    # The tensor holds (value − mean) / std. Each is one number, or one for each channel in the tensor's order.
    mean: tuple[float, ...] | float | None = None
    std: tuple[float, ...] | float | None = None

    def __post_init__(self) -> None:
        if self.layout not in (None, *LAYOUTS):
            raise BurstportError(f"A picture's layout is one of {', '.join(LAYOUTS)}; not {self.layout!r}.")
        if self.channels not in (None, *CHANNEL_COUNTS):
            raise BurstportError(f"A picture's channels are one of {', '.join(CHANNEL_COUNTS)}; not {self.channels!r}.")
        try:
            black, white = map(float, self.black_and_white)
        except TypeError, ValueError:
            black = white = math.nan
        if not -math.inf < black < white < math.inf:
            raise BurstportError(f"A picture's range is (black, white), such as (0, 255); not {self.range!r}.")
        if self.range is not None or self.is_normalized:
            object.__setattr__(self, "range", (black, white))
        for name, floor in (("mean", -math.inf), ("std", 0)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _numbers_above(floor, name, getattr(self, name)))
        if self.channels == "RGGB":
            object.__setattr__(self, "linear", True)

    @property
    def black_and_white(self) -> tuple[float, float]:
        return (0, 1) if self.range is None else self.range

    @property
    def is_normalized(self) -> bool:
        return self.mean is not None or self.std is not None

    def planes_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape that `to_planes` gives for a tensor of this shape."""
        if self.layout == "NHWC":
            return (*shape[:-3], shape[-1], *shape[-3:-1])
        if self.layout == "N(FC)HW":
            count = CHANNEL_COUNTS[self.channels or "RGB"]
            return (*shape[:-3], shape[-3] // count, count, *shape[-2:])
        return (*shape[:-2], 1, *shape[-2:]) if self.layout == "NHW" else tuple(shape)

    def fits(self, shape: Sequence[int]) -> bool:
        if len(shape) < (2 if self.layout == "NHW" else 3) or not all(shape):
            return False
        planes = self.planes_shape(shape)
        return (
            math.prod(planes) == math.prod(shape)
            and (self.channels is None or CHANNEL_COUNTS[self.channels] == planes[-3])
            and all(np.size(x) in (1, planes[-3]) for x in (self.mean, self.std) if x is not None)
        )

    def to_planes(self, array: np.ndarray) -> np.ndarray:
        """Convert to float32 (..., C, H, W), with red first, black at 0 and white at 1."""
        array = np.moveaxis(array, -1, -3) if self.layout == "NHWC" else array.reshape(self.planes_shape(array.shape))
        planes = np.ascontiguousarray(array, np.float32)
        if self.is_normalized or self.black_and_white != (0, 1):
            black, span = self._black_and_span()
            planes = (planes - black) / span
        return np.ascontiguousarray(planes[..., ::-1, :, :]) if self.channels == "BGR" else planes

    def from_planes(self, planes: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The inverse of `to_planes`."""
        black, span = self._black_and_span()
        array = (planes[..., ::-1, :, :] if self.channels == "BGR" else planes) * span + black
        if self.layout == "NHWC":
            array = np.moveaxis(array, -3, -1)
        elif self.layout == "NHW":
            array = array[..., 0, :, :]
        elif self.layout == "N(FC)HW":
            array = array.reshape(*array.shape[:-4], -1, *array.shape[-2:])
        return np.ascontiguousarray(array if dtype.kind == "f" else np.rint(array), dtype)

    def _black_and_span(self) -> tuple[np.ndarray, np.ndarray]:
        """For each channel, the tensor's value for black, and the step from there to white."""
        black, white = self.black_and_white
        mean, std = np.reshape(self.mean or 0, (-1, 1, 1)), np.reshape(self.std or 1, (-1, 1, 1))
        return ((black - mean) / std).astype(np.float32), ((white - black) / std).astype(np.float32)

    def __str__(self) -> str:
        black, white = self.black_and_white
        words = [f"a {'linear ' * self.linear}picture from {black:.5g} to {white:.5g}", self.layout or "NCHW"]
        words += [self.channels] if self.channels else []
        for name, numbers in (("mean", self.mean), ("std", self.std)):
            words += [f"{name} {' '.join(f'{x:.5g}' for x in np.ravel(numbers))}"] if numbers else []
        return ", ".join(words)


# "tensor" is plain numbers, "index" is integer choices, and None leaves it to export.
Meaning = Picture | Literal["tensor", "index"] | None
Meanings = Sequence[Meaning] | Mapping[str, Meaning]


@dataclass(frozen=True, kw_only=True)
class Signature:
    """One entry for each input and each output tensor, in order. A side that is left out is inferred.

    A side that is a dict also names its tensors. `feedback` maps each output of a recurrent network to the input that
    it becomes in the next call, by name or by position.
    """

    inputs: Meanings = ()
    outputs: Meanings = ()
    feedback: Mapping[str | int, str | int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for side in (self.inputs, self.outputs):
            if not isinstance(side, list | tuple | Mapping) or not all(
                isinstance(item, Picture | None) or (isinstance(item, str) and item in ("tensor", "index"))
                for item in (side.values() if isinstance(side, Mapping) else side)
            ):
                raise BurstportError(
                    'A signature\'s inputs and outputs are lists of Picture(...), "tensor", "index" or None, '
                    f"or dicts from names to those; not {side!r}."
                )
        if not isinstance(self.feedback, Mapping):
            raise BurstportError(f"feedback is a dict from outputs to inputs, such as {{1: 1}}; not {self.feedback!r}.")


def _numbers_above(floor: float, name: str, given: Sequence[float] | float) -> tuple[float, ...]:
    try:
        numbers = tuple(np.asarray(given, float).ravel().tolist())
    except TypeError, ValueError:
        numbers = ()
    if not numbers or not all(floor < number < math.inf for number in numbers):
        kind = "positive number" if floor == 0 else "number"
        raise BurstportError(f"A picture's {name} is a {kind}, or one for each channel.")
    return numbers
