"""The shape of a phone-sized RAW network. A checkpoint's header carries it, so that old weights keep their network."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

# Bounded, because a header is a stranger's input.
Channels = Annotated[int, Meta(ge=1, le=512)]


@dataclass(frozen=True)
class Shape:
    width: Channels  # of the trunk
    hidden: Annotated[tuple[Channels, ...], Meta(min_length=1, max_length=8)]  # of each layer or block inside it
    slots: Annotated[int, Meta(ge=2, le=8)]  # along each side of a cell, in the merge
    halo: Annotated[int, Meta(ge=0, le=64)]
    tile: Annotated[int, Meta(ge=16, le=512, multiple_of=8)] | None = None  # if not the preset's
    window: Literal[2, 4] = 4  # of MCA-SSM's attention, at a quarter of the cells
    scan_width: Channels | None = None
    head_kernel: Literal[1, 3] = 1
    staggered: bool = True  # the trunk's kernels are 2×2, and not 3×3
    block: Literal[1, 2] = 2  # side of the square of cells that share one motion and one weight
    preconditioning: Annotated[int, Meta(ge=0, le=4)] = 2  # Newton-Schulz steps in the merge
    checks: Literal[0, 1, 2] = 1  # times that the estimate is compared with the samples
    deformable_levels: Literal[2, 3] = 2  # with 2, the finest level is aligned by the base frame's gradient
    logarithmic: bool = True  # works on the logarithm of light
    merged_skip: bool = True  # the skip to the output starts from all trusted frames, and not the base frame alone
    colour_difference: bool = False  # how that skip is demosaicked


def first_shape(**sizes: Any) -> Shape:
    """What a checkpoint of format 1 has, whose header names no shape."""
    plain: dict[str, Any] = {"logarithmic": False, "merged_skip": False, "preconditioning": 0, "checks": 0}
    return Shape(block=1, deformable_levels=3, staggered=False, **plain, **sizes)
