"""What a network says about itself. Bundles carry it, so that running one needs no model code."""

from dataclasses import dataclass
from typing import Literal

# How an output is judged: a linear-light picture, a display-referred picture, integer choices, or plain numbers.
OutputKind = Literal["linear", "display", "index", "tensor"]


@dataclass(frozen=True)
class Description:
    """Sizes count positions of the tiled input: 2×2 Bayer cells for a RAW burst, output pixels for a Live Photo."""

    model: str
    preset: str
    capture: str  # names the pipeline that feeds the network: "raw-burst" or "live-photo"
    frames: int
    scale: int  # output pixels per sensor or video pixel, along one side
    multiple: int  # input sides, and the step from tile to tile, are multiples of this
    tile: int  # side of the square tile that is exported
    halo: int  # margin of a tile whose output is thrown away
    registered: bool  # the host registers the frames first, and passes on the remaining motion

    @property
    def name(self) -> str:
        return f"{self.model}:{self.preset}"
