"""Covering a picture with the fixed-size tiles that a bundle takes, and the loop that runs a network over them."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from burstport.description import Description, Wiring
from burstport.errors import BurstportError
from burstport.host_step import HostStep
from burstport.progress import Progress, tracked

from .engine import Engine, LoadedBundle, map_calls

Arrays = tuple[np.ndarray, ...]  # the arguments of one call of an entry point


@dataclass(frozen=True)
class Span:
    """A tile along one axis: it reads `size` positions from `start`, and its output is used for those in `keep`."""

    start: int
    size: int
    keep: range
    length: int  # of the picture

    @property
    def positions(self) -> np.ndarray:
        """The `size` positions to read, mirrored where they pass the picture's end."""
        folded = np.arange(self.start, self.start + self.size) % (2 * self.length)
        return np.minimum(folded, 2 * self.length - 1 - folded)

    def in_tile(self, scale: int = 1) -> slice:
        return slice((self.keep.start - self.start) * scale, (self.keep.stop - self.start) * scale)

    def in_picture(self, scale: int = 1) -> slice:
        return slice(self.keep.start * scale, self.keep.stop * scale)


@dataclass(frozen=True)
class Tile:
    rows: Span
    columns: Span

    @property
    def window(self) -> tuple[int, int, int, int]:
        """Top, left, height and width."""
        return self.rows.start, self.columns.start, self.rows.size, self.columns.size

    def cut(self, picture: np.ndarray) -> np.ndarray:
        """This tile of (..., H, W)."""
        return picture[..., self.rows.positions[:, None], self.columns.positions]

    def trim(self, output: np.ndarray, scale: int = 1) -> np.ndarray:
        """The tile's output, (..., scale·size, scale·size), without its halo."""
        return output[..., self.rows.in_tile(scale), self.columns.in_tile(scale)]

    def paste(self, output: np.ndarray, picture: np.ndarray, scale: int = 1) -> None:
        """Put the tile's output, without its halo, in (..., scale·H, scale·W)."""
        picture[..., self.rows.in_picture(scale), self.columns.in_picture(scale)] = self.trim(output, scale)


@dataclass(frozen=True)
class TileJob:
    """A capture that is ready for the network."""

    stage: str  # what the progress bar calls the work
    tiles: list[Tile]
    inputs: Callable[[Tile], Arrays]  # for the entry point
    scale: int = 1  # output pixels along one side of a position
    fade: int = 0  # positions at the start of a tile's kept part over which it takes over from its neighbour
    earlier_calls: Mapping[str, Arrays] = field(default_factory=dict)  # what the other entry points were given
    entry_point: str = "forward"
    picture: Callable[[Sequence[np.ndarray]], np.ndarray] = lambda outputs: outputs[0][0]  # (channels, height, width)
    refine: Callable[[Tile, Arrays, np.ndarray], np.ndarray] = lambda tile, inputs, picture: picture  # with its halo


def run_tiles(
    engine: Engine,
    job: TileJob,
    store: Callable[[Tile, np.ndarray], None],
    progress: Progress | None = None,
    *,
    overlap: bool = False,
) -> float:
    """Run the network on each tile, and call `store(tile, kept)` in order.

    `kept` is the (channels, height, width) output without its halo, faded in from its neighbours; `store` may change
    it. Raises if the network gives NaN or infinity. Returns the largest difference that was faded out.

    With `overlap`, one thread finishes the last tile and another makes the next one's inputs while the network runs.
    The network stays on the calling thread, to which runtimes tie their contexts and thread pools. ExecuTorch would
    hold the GIL there, so its tiles go to other processes.
    """
    fade, unfinished = CrossFade(job.fade, job.scale), deque[Arrays]()

    def finish(tile: Tile, inputs: Arrays, picture: np.ndarray) -> None:
        store(tile, fade.trim(tile, job.refine(tile, inputs, picture)))

    with ThreadPoolExecutor(2) as worker, ExitStack() as cleanup:  # no thread starts until it is given work

        def start[Result](function: Callable[..., Result], *arguments: object) -> Callable[[], Result]:
            """Begin a call, and return a function that waits for its result."""
            if overlap:
                return worker.submit(function, *arguments).result
            result = function(*arguments)
            return lambda: result

        def calls() -> Iterator[Arrays]:
            upcoming = deque(start(job.inputs, tile) for tile in job.tiles[:1])
            for following in range(1, len(job.tiles) + 1):
                unfinished.append(upcoming.popleft()())
                upcoming.extend(start(job.inputs, tile) for tile in job.tiles[following : following + 1])
                yield unfinished[-1]

        if overlap and isinstance(engine, LoadedBundle):
            results = engine.map_in_parallel(job.entry_point, calls(), len(job.tiles))
        else:
            results = map_calls(engine, job.entry_point, calls())
        if isinstance(results, Generator):
            cleanup.callback(results.close)
        wait_for_store = start(lambda: None)
        for tile, outputs in zip(tracked(job.tiles, job.stage, progress), results, strict=True):
            if not np.isfinite(picture := job.picture(outputs)).all():
                name = engine.description.name if engine.description else "The network"
                raise BurstportError(f"{name} gave NaN or infinite values. Check it with `burstport verify`.")
            picture = picture.copy() if overlap else picture  # a runtime may reuse its buffer for the next tile
            wait_for_store()
            wait_for_store = start(finish, tile, unfinished.popleft(), picture)
        wait_for_store()
    return fade.largest_step


def wired_job(
    stage: str,
    description: Description,
    size: tuple[int, int],
    region: tuple[range, range] | None,
    cut: Callable[[Tile], np.ndarray],
) -> TileJob:
    """The job for a user's network on a picture of `size`. `cut` gives a tile's (frames, channels, height, width).

    Of the bundle's input sizes it takes one that needs no blending, and then the one that computes the fewest pixels.
    """

    def cost(each: Description) -> tuple[bool, int]:
        tiles = plan_tiles(*size, each, region)
        is_exact = each.wiring is not None and each.wiring.local
        return not is_exact, len(tiles) * math.prod(each.tile_size)

    chosen = min(description.sizes, key=cost)
    wiring = chosen.wiring
    assert wiring is not None
    return TileJob(
        stage,
        plan_tiles(*size, chosen, region),
        lambda tile: wiring.encode(cut(tile)),
        scale=wiring.output.planes[2] // wiring.source.planes[2],
        fade=0 if wiring.local else chosen.halo,
        entry_point=wiring.entry_point,
        picture=wiring.decode,
    )


def blending_note(description: Description, job: TileJob, largest_step: float) -> tuple[str, ...]:
    """For a user's network that sees past its halo, a sentence on how far its tiles are from a whole pass."""
    wiring = next((x.wiring for x in description.sizes if x.wiring and x.wiring.entry_point == job.entry_point), None)
    if wiring is None or wiring.local or len(job.tiles) == 1:
        return ()
    return (
        f"{description.name} sees past its tiles, so they were blended. Here neighbours differed by up to "
        f"{255 * largest_step:.1f} levels of 255. {describe_tiling_error(wiring)}",
    )


def describe_tiling_error(wiring: Wiring) -> str:
    if wiring.tiling_error is None:
        return "It takes no other size, so there is no whole pass to compare with."
    largest, rms = wiring.tiling_error
    return (
        f"On a generated scene, the difference from a whole pass is up to {largest:.1f} levels, and {rms:.2f} RMS. "
        "Export with a larger --tile to lessen it."
    )


class CrossFade:
    """Trims the outputs of tiles given in `plan_tiles` order, fading each in from its left and upper neighbours.

    A scan reaches past any halo, so neighbours differ slightly. The fade turns that step into a slope.
    """

    def __init__(self, fade: int, scale: int) -> None:
        self.scale, self.width = scale, scale * fade
        self.largest_step = 0.0
        self.edges: dict[tuple[int, int, int], np.ndarray] = {}  # by axis, and the corner of the tile that follows

    def trim(self, tile: Tile, output: np.ndarray) -> np.ndarray:
        """The kept part of (..., scale·size, scale·size), as a new array."""
        rows, columns = tile.rows.in_tile(self.scale), tile.columns.in_tile(self.scale)
        part = output[..., rows.start : rows.stop + self.width, columns.start : columns.stop + self.width].copy()
        down, across = tile.rows.keep, tile.columns.keep
        part = self._fade(part, len(across), (1, down.start, across.start), (1, down.start, across.stop))
        turned = self._fade(
            part.swapaxes(-1, -2), len(down), (0, down.start, across.start), (0, down.stop, across.start)
        )
        return turned.swapaxes(-1, -2)

    def _fade(self, part: np.ndarray, kept: int, own: tuple[int, int, int], after: tuple[int, int, int]) -> np.ndarray:
        """Along the last axis: fade in from the edge left for this tile, and leave one for the next."""
        if own in self.edges:
            edge = self.edges.pop(own)[..., : part.shape[-1]]
            start = part[..., : edge.shape[-1]]
            self.largest_step = max(self.largest_step, float(np.abs(edge - start).max(initial=0)))
            start += (edge - start) * (1 - (np.arange(edge.shape[-1], dtype=np.float32) + 0.5) / max(self.width, 1))
        self.edges[after] = part[..., self.scale * kept :].copy()
        return part[..., : self.scale * kept]


def plan_tiles(
    height: int, width: int, description: Description, region: tuple[range, range] | None = None
) -> list[Tile]:
    """Tiles, row by row, whose kept parts cover the picture (or the rows and columns of `region`) exactly once.

    They start at multiples of `description.multiple`. At the picture's edge no halo is spent: the network sees
    the edge as it would in one pass over the whole picture.
    """
    rows, columns = region or (range(height), range(width))
    tile_height, tile_width = description.tile_size
    across = _plan_spans(width, columns, tile_width, description)
    return [Tile(down, span) for down in _plan_spans(height, rows, tile_height, description) for span in across]


def tiles_within(tiles: Sequence[Tile], rows: range, columns: range) -> list[Tile]:
    """Those tiles that reach into a region, with their kept parts cut down to it."""

    def cut(span: Span, wanted: range) -> Span:
        return replace(span, keep=range(max(span.keep.start, wanted.start), min(span.keep.stop, wanted.stop)))

    narrowed = (Tile(cut(tile.rows, rows), cut(tile.columns, columns)) for tile in tiles)
    return [tile for tile in narrowed if tile.rows.keep and tile.columns.keep]


def spread[Part](tiles: Sequence[Part], count: int) -> list[Part]:
    """Up to `count` tiles from all over the picture."""
    # Steps of the golden ratio never line up with the rows, as even steps can.
    order = np.argsort((np.arange(len(tiles)) - len(tiles) // 2) * 0.6180339887 % 1)
    return [tiles[index] for index in sorted(order[:count].tolist())]


def tiling_step(description: Description, fade: int) -> HostStep:
    """`plan_tiles` as a host step, worked on a picture that is several tiles high and less than one wide."""
    size = (3 * description.tile_size[0] + 1, description.tile // 2)
    spans = [(tile.rows, tile.columns) for tile in plan_tiles(*size, description)]
    return HostStep(
        {"tile": description.tile, "halo": description.halo, "multiple": description.multiple, "fade": fade},
        {
            "in_size": np.array(size),
            "out_starts": np.array([[span.start for span in pair] for pair in spans]),
            "out_kept": np.array([[(span.keep.start, span.keep.stop) for span in pair] for pair in spans]),
        },
    )


def _plan_spans(length: int, wanted: range, size: int, description: Description) -> list[Span]:
    halo, multiple = description.halo, description.multiple
    last_start = -((size - length) // multiple) * multiple
    if last_start < 0 < halo and description.wiring and description.wiring.local:
        # The picture is shorter than the tile. Each of its ends is put against the tile's, as in a whole pass.
        middle = min(max(length // 2, wanted.start), wanted.stop)
        halves = ((0, range(wanted.start, middle)), (last_start, range(middle, wanted.stop)))
        return [Span(start, size, keep, length) for start, keep in halves if keep]
    last_start = max(0, last_start)
    spans, done = [], wanted.start
    while done < wanted.stop:
        start = min(max(0, done - halo) // multiple * multiple, last_start)
        stop = min(length if start == last_start else start + size - halo, wanted.stop)
        if stop <= done:
            raise BurstportError(
                f"A tile of {size} leaves nothing inside {description.name}'s halo of {halo}. "
                f"Export it with a tile of at least {2 * halo + multiple}."
            )
        spans.append(Span(start, size, range(done, stop), length))
        done = stop
    return spans
