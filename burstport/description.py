"""What a network says about itself. Bundles carry it, so that running one needs no model code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from burstport.signature import Picture

# How an output is judged: a linear-light picture, a display-referred picture, integer choices, or plain numbers.
OutputKind = Literal["linear", "display", "index", "tensor"]


@dataclass(frozen=True)
class Port:
    """One tensor of a user's network: a picture, or an input that is held at `values`."""

    shape: tuple[int, ...]
    dtype: str
    picture: Picture | None = None
    values: tuple[float, ...] = ()  # every element, or one for all

    @property
    def planes(self) -> tuple[int, ...]:
        """A picture's (frames, channels, height, width). Each item of a batch counts as a frame."""
        assert self.picture is not None
        shape = self.picture.planes_shape(self.shape)
        return (math.prod(shape[:-3]), *shape[-3:])


@dataclass(frozen=True)
class Wiring:
    """How frames become the arguments of a user's network, and how its outputs become a picture."""

    inputs: tuple[Port, ...]
    output: Port
    output_index: int
    entry_point: str = "forward"
    local: bool = True  # nothing beyond the halo changes the output, so tiles need no blending
    # Of a network that is not local: the largest and the RMS difference of tiles from a whole pass, in 8-bit levels.
    tiling_error: tuple[float, float] | None = None
    other_sizes: tuple[Description, ...] = ()  # the same network, as further entry points of its bundle

    @property
    def source(self) -> Port:
        """The first input that is a picture. Any others have its channels and size."""
        return next(port for port in self.inputs if port.picture)

    @property
    def frames(self) -> int:
        return sum(port.planes[0] for port in self.inputs if port.picture)

    def encode(self, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        """The network's arguments for (frames, channels, height, width) in 0…1, which fill its pictures in order."""
        arguments = []
        for port in self.inputs:
            if port.picture is None:
                arguments.append(np.resize(np.array(port.values, port.dtype), port.shape))
                continue
            own, frames = np.split(frames, [port.planes[0]])
            planes = own.reshape(*port.picture.planes_shape(port.shape)[:-2], *own.shape[-2:])
            arguments.append(port.picture.from_planes(planes, np.dtype(port.dtype)))
        return tuple(arguments)

    def decode(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """The picture among the network's outputs, as (channels, height, width) in 0…1. Of several, the middle one."""
        assert self.output.picture is not None
        planes = self.output.picture.to_planes(outputs[self.output_index])
        return planes.reshape(-1, *planes.shape[-3:])[self.output.planes[0] // 2]


@dataclass(frozen=True)
class Description:
    """Sizes count positions: 2×2 Bayer cells of a RAW burst, output pixels of a Live Photo, pixels of a photo."""

    model: str
    preset: str  # empty for a user's network
    capture: str  # names the pipeline that feeds the network: "raw-burst", "live-photo" or "image"
    frames: int
    scale: int  # output pixels per sensor, video or photo pixel, along one side
    multiple: int  # input sides, and the step from tile to tile, are multiples of this
    tile: int  # side of the tile that is exported; the shorter one, where a user's is not square
    halo: int  # margin of a tile whose output is thrown away
    registered: bool  # the host registers the frames first, and passes on the remaining motion
    wiring: Wiring | None = None  # of a user's network
    gated: bool = False  # a Live Photo's cover and neighbours come gated by evidence; not so for release 0.1.0's

    @property
    def name(self) -> str:
        return f"{self.model}:{self.preset}" if self.preset else self.model

    @property
    def tile_size(self) -> tuple[int, int]:
        """The tile's height and width."""
        return (self.wiring.source.planes[2], self.wiring.source.planes[3]) if self.wiring else (self.tile, self.tile)

    @property
    def sizes(self) -> tuple[Description, ...]:
        """This description, and one for each other size that its bundle holds."""
        return (self, *(self.wiring.other_sizes if self.wiring else ()))
