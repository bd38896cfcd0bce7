"""The host's work before the tiles: one frame of a Live Photo, with its neighbours and the cover laid onto it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from burstport.imaging import (
    Size,
    fit_within,
    grid,
    luma,
    pixel_grid,
    resize,
    resize_flow,
    sample,
    scale_xy,
    size_of,
    to_unit,
)
from burstport.live.choice import NEIGHBOURS, Choice, choose_frames
from burstport.live.colour import (
    ColourMap,
    calibrate,
    keep_smooth,
    likeness,
    local_correction,
    match_locally,
    same_light,
    trust_in_cover,
)
from burstport.live.evidence import foreign_shading, neighbour_gates, round_trip, same_surface
from burstport.live.limiter import CELL, contrast_limits, limit_frame
from burstport.live.registration import COARSE_SIDE, MATCH_GRID, cover_flow, neighbour_flow

if TYPE_CHECKING:  # reading needs av, which working on arrays does not
    from burstport.media.live import LivePhoto

THUMBNAIL = 2 * MATCH_GRID
MIN_LIKENESS = 0.3  # of the cover and its own frame; less means another scene
GUIDANCE_STRIDE = 8
UNGATED_NEIGHBOUR_SIDE = 720
MAX_STRETCH = 0.8  # the most that the flow may change from one pixel to the next

# The network's whole-picture stage: two (1, 3, THUMBNAIL, THUMBNAIL) pictures -> guidance and matches.
Survey = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


class TileInputs(NamedTuple):
    """The picture inputs of the per-tile stage, float32, for H × W output pixels."""

    frame: np.ndarray  # (3, H, W): the colour-matched frame, enlarged
    detail: np.ndarray  # (3, H, W): trust × (registered cover − frame − shading)
    trust: np.ndarray  # (1, H/2, W/2)
    neighbours: (
        np.ndarray
    )  # (NEIGHBOURS, H/2, W/2): weight × (registered luma − the frame's − offset); 0 for a missing frame


class RegisteredCover(NamedTuple):
    """The cover warped onto a frame, at the frame's size."""

    flow: np.ndarray
    picture: np.ndarray  # float32 RGB
    inside: np.ndarray  # 1 where the cover has the pixel and the flow is sound, else 0


class Neighbour(NamedTuple):
    luma: np.ndarray  # float32, at the video's size
    flow: np.ndarray  # to it, in video pixels, on a coarser grid
    gate: np.ndarray  # (rows, columns, 2): its offset from the frame, and its weight


@dataclass(frozen=True)
class Moment:
    """Everything that tiles are cut from. A pixel's inputs depend on its place alone, never on the tiling."""

    cover: np.ndarray  # uint8, at the output's size
    frame: np.ndarray  # float32, colour-matched, at the video's size; so are the next three
    flow: np.ndarray  # to the cover, in output pixels
    trust: np.ndarray
    luma: np.ndarray
    shading: np.ndarray  # what is left out of cover − frame, on a coarser grid
    neighbours: list[Neighbour]
    thumbnails: tuple[np.ndarray, np.ndarray]
    guidance: np.ndarray  # (channels, rows, columns) over the whole picture
    likeness: float  # of the cover and the frame that colour was calibrated on
    limits: np.ndarray | None  # on local contrast, as `contrast_limits` gives them; None if not gated

    @property
    def size(self) -> Size:
        return size_of(self.cover)

    @property
    def served(self) -> float:
        """The share of the picture that the cover lends its detail to."""
        return float(self.trust.mean())

    def tile(self, top: int, left: int, height: int, width: int) -> TileInputs:
        """Inputs for a window of the output, which may overhang the picture: there the edge repeats."""
        window = (top, left, height, width)
        at = self.positions(window, 1, size_of(self.frame))
        frame = sample(self.frame, at, cv2.INTER_CUBIC)
        in_cover = self.positions(window, 1, self.size) + sample(self.flow, at)
        detail = to_unit(sample(self.cover, in_cover, cv2.INTER_CUBIC)) - frame
        detail -= sample(self.shading, self.positions(window, 1, size_of(self.shading)))
        detail = _planes(detail) * sample(self.trust, at)

        at = self.positions(window, 2, size_of(self.frame))
        differences = np.zeros((NEIGHBOURS, height // 2, width // 2), np.float32)
        if self.neighbours:
            own = sample(self.luma, at, cv2.INTER_CUBIC)
            in_flow, in_gate = (self.positions(window, 2, size_of(each)) for each in self.neighbours[0][1:])
            for slot, (plane, flow, gate) in enumerate(self.neighbours):
                offset, weight = cv2.split(sample(gate, in_gate))
                differences[slot] = (sample(plane, at + sample(flow, in_flow), cv2.INTER_CUBIC) - own - offset) * weight
        return TileInputs(_planes(frame), detail, sample(self.trust, at)[None], differences)

    def tile_guidance(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """The survey's guidance under a window: (channels, height/8, width/8), bilinear."""
        at = self.positions((top, left, height, width), GUIDANCE_STRIDE, size_of(self.guidance[0]))
        return np.stack([sample(plane, at) for plane in self.guidance])

    def tile_limits(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """The limits on contrast for each of a window's cells."""
        assert self.limits is not None
        return sample(self.limits, self.positions((top, left, height, width), CELL, size_of(self.limits)))

    def place(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """Where a window lies, as (2, height/8, width/8) x and y from −1 to 1 across the picture."""
        return _planes(self.positions((top, left, height, width), GUIDANCE_STRIDE, (1, 1)) * 2)

    def positions(self, window: tuple[int, int, int, int], stride: int, source: Size) -> np.ndarray:
        """Centres of a window's stride × stride cells, in a `source`-sized picture of the same view."""
        rows, columns = (
            np.clip(start + np.arange(0, length, stride) + stride / 2, 0.5, whole - 0.5) * (side / whole) - 0.5
            for start, length, whole, side in zip(window[:2], window[2:], self.size, source, strict=True)
        )
        return grid(rows, columns)


def prepare(
    survey: Survey,
    target: np.ndarray,
    neighbours: Sequence[np.ndarray],
    cover: np.ndarray,
    anchor: np.ndarray | None,
    *,
    use_cover: bool = True,
    gated: bool = True,
) -> Moment:
    """Register and colour-match. Pictures are uint8 RGB; `neighbours` are luma planes, nearest in time first.

    `anchor` is the frame taken with the cover. Colour is calibrated on it, or on the target when there is none.
    Without `use_cover`, the cover gives only the output's size. Without `gated`, nothing asks for evidence: those are
    the inputs that release 0.1.0's networks were trained on.
    """
    size = size_of(target)
    small, cover_thumbnail = (resize(cover, size), thumbnail(cover)) if use_cover else (target, thumbnail(target))
    paired = target if anchor is None else resize(anchor, fit_within(size, COARSE_SIDE))
    seen = register(paired, resize(small, size_of(paired)), survey(thumbnail(paired), cover_thumbnail)[1][0])
    if not use_cover:
        seen = seen._replace(inside=np.zeros_like(seen.inside))
    colour_map = calibrate(to_unit(paired), seen.picture, seen.inside)
    alike = likeness(to_unit(paired), seen.picture) if use_cover else 0.0
    light = same_light(to_unit(paired), seen.picture, seen.inside, colour_map) if gated else 1.0
    colour_map = ColourMap(colour_map.weights * light)

    frame = colour_map(to_unit(target))
    thumbnails = thumbnail(cv2.convertScaleAbs(frame, alpha=255)), cover_thumbnail
    guidance, matches = survey(*thumbnails)
    if anchor is not None:
        seen = register(target, small, matches[0])
    limits = contrast_limits(to_unit(target), seen.picture, size_of(cover)) if gated else None
    if limits is None:
        frame, trust, shading = _lay_cover_ungated(frame, seen)
    else:
        frame, trust = lay_cover(target, frame, seen, light)
        frame = limit_frame(frame, limits, size_of(cover))
        shading = foreign_shading(frame, seen.picture, trust)
    to_cover = scale_xy(seen.flow, cover.shape[1] / size[1], cover.shape[0] / size[0])
    del seen, small  # the neighbours take their memory

    curve, own = colour_map.tone_curve(), luma(target)
    registered = (register_neighbours if gated else _register_ungated)(own, neighbours[:NEIGHBOURS], curve)
    return Moment(
        cover, frame, to_cover, trust, cv2.LUT(own, curve), shading, registered, thumbnails, guidance[0], alike, limits
    )


def lay_cover(
    target: np.ndarray, mapped: np.ndarray, seen: RegisteredCover, light: float
) -> tuple[np.ndarray, np.ndarray]:
    """`Moment`'s frame and trust, from the uint8 target, its colour-mapped form and `same_light`."""
    evidence = same_surface(luma(mapped), luma(seen.picture), seen.inside) * light
    frame = cv2.scaleAdd(match_locally(mapped, seen.picture, seen.inside, evidence), light, mapped)
    np.clip(frame, 0, 1, out=frame)
    trust = trust_in_cover(frame, seen.picture, seen.inside) * resize(evidence, size_of(frame))
    return keep_smooth(frame, to_unit(target), trust), trust


def register_neighbours(own: np.ndarray, neighbours: Sequence[np.ndarray], curve: np.ndarray) -> list[Neighbour]:
    """Register uint8 luma planes onto the frame's, pass them through the tone curve, and gate them."""
    size, planes = size_of(own), [cv2.LUT(neighbour, curve) for neighbour in neighbours]
    flows, pixels = [neighbour_flow(own, neighbour) for neighbour in neighbours], pixel_grid(size)
    gates = neighbour_gates(
        cv2.LUT(own, curve),
        (sample(plane, pixels + resize_flow(flow, size)) for plane, flow in zip(planes, flows, strict=True)),
        (round_trip(flow, neighbour_flow(each, own)) for each, flow in zip(neighbours, flows, strict=True)),
    )
    return list(map(Neighbour, planes, (_in_pixels_of(size, flow) for flow in flows), gates, strict=True))


def _lay_cover_ungated(mapped: np.ndarray, seen: RegisteredCover) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frame = np.clip(mapped + local_correction(mapped, seen.picture, seen.inside), 0, 1)
    return frame, trust_in_cover(frame, seen.picture, seen.inside, gated=False), np.zeros((1, 1, 3), np.float32)


def _register_ungated(own: np.ndarray, neighbours: Sequence[np.ndarray], curve: np.ndarray) -> list[Neighbour]:
    flows = (_in_pixels_of(size_of(own), neighbour_flow(own, each, UNGATED_NEIGHBOUR_SIDE)) for each in neighbours)
    wide_open = np.array([[[0, 1]]], np.float32)
    return [Neighbour(cv2.LUT(each, curve), flow, wide_open) for each, flow in zip(neighbours, flows, strict=True)]


def _in_pixels_of(size: Size, flow: np.ndarray) -> np.ndarray:
    return scale_xy(flow, size[1] / flow.shape[1], size[0] / flow.shape[0])


def prepare_live_photo(survey: Survey, live: LivePhoto, choice: Choice, *, gated: bool = True) -> Moment:
    """Decode the chosen frames and `prepare` them.

    If no frame looks like the cover, a video that is surely its own is enhanced without it, and any other is refused.
    """
    frames = {}
    for index, frame in live.frames([choice.target, *choice.neighbours]):
        frame = live.in_cover_colours(frame)
        frames[index] = frame if index == choice.target else luma(frame)
    target, *neighbours = (frames[index] for index in (choice.target, *choice.neighbours))
    anchor = None if choice.anchor == choice.target else live.frame(choice.anchor)
    moment = prepare(survey, target, neighbours, live.cover.pixels, anchor, gated=gated)
    if moment.likeness >= MIN_LIKENESS:
        return moment
    del moment
    if live.cover_time is None:
        if not live.surely_paired:
            raise live.wrong_video("they show different scenes")
        return prepare(survey, target, neighbours, live.cover.pixels, None, use_cover=False, gated=gated)
    live = replace(live, cover_time=None)  # the time that the file gives for the cover may be all that is wrong
    return prepare_live_photo(survey, live, choice._replace(anchor=choose_frames(live, 0).anchor), gated=gated)


def prepare_clip(
    survey: Survey, frames: Sequence[np.ndarray] | np.ndarray, cover: np.ndarray, *, gated: bool = True
) -> Moment:
    """`prepare` for evenly spaced frames whose middle one is the target."""
    middle = len(frames) // 2
    order = sorted(range(len(frames)), key=lambda index: abs(index - middle))
    return prepare(survey, frames[middle], [luma(frames[index]) for index in order[1:]], cover, None, gated=gated)


def register(frame: np.ndarray, cover: np.ndarray, matches: np.ndarray) -> RegisteredCover:
    """Warp the cover, already reduced to the frame's size, onto the frame by optical flow."""
    flow = cover_flow(frame, cover, matches)
    height, width = size_of(frame)
    positions = pixel_grid((height, width)) + flow
    inside = to_unit(cv2.inRange(positions, np.array([-1.0, -1.0]), np.array([width, height], float)))
    # Where the flow tears or folds, it lays down a smear of whatever lies between two places.
    for steps in ((1, 0), (0, 1)):
        inside *= (
            cv2.inRange(cv2.Sobel(flow, -1, *steps, scale=1 / 8), np.full(2, -MAX_STRETCH), np.full(2, MAX_STRETCH)) > 0
        )
    return RegisteredCover(flow, sample(to_unit(cover), positions, cv2.INTER_CUBIC), inside)


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """The survey's input: the whole uint8 picture squeezed into a square, (1, 3, THUMBNAIL, THUMBNAIL)."""
    return _planes(to_unit(resize(picture, (THUMBNAIL, THUMBNAIL))))[None]


def _planes(image: np.ndarray) -> np.ndarray:
    return np.stack(cv2.split(image))
