"""The contract between a kind of capture and the rest of Burstport.

A pipeline reads a capture's files, makes each tile's inputs and finishes the photo. To add a kind of capture, write a
subclass of `Pipeline` in a module of its own, and list it in `PIPELINES`.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from burstport.description import Description
from burstport.errors import BurstportError
from burstport.host_step import HostStep
from burstport.media.folders import list_files
from burstport.media.framing import Crop
from burstport.media.photo import Photo
from burstport.progress import Progress
from burstport.scenes import Scene

from .engine import Engine
from .tiling import Arrays, TileJob, plan_tiles, spread

# By `Description.capture`.
PIPELINES = {
    "raw-burst": "raw_pipeline:RawPipeline",
    "live-photo": "live_pipeline:LivePipeline",
    "image": "image_pipeline:ImagePipeline",
}
HOST_STEPS_VERSION = 1
FIRST_CALIBRATION_SEED = 200  # apart from the scenes that `verify` judges
MAX_RECORDED_TILES = 64  # from many captures together, though each gives at least one
NOT_WIRED = (
    "This network is not known to take pictures and make one, so it needs its inputs as arrays in .npz files. "
    "If it does, export it again with a Signature that says how (docs/own-pictures.md)."
)

MakeInputs = Callable[[Scene], Sequence[ArrayLike]]  # an entry point's inputs for a generated scene


@dataclass(frozen=True)
class RunOptions:
    """The options of `run` that a pipeline acts on."""

    crop: Crop | None = None
    size: int | None = None
    format: str | None = None  # of the file that will be written, as in `burstport.media.photo.FORMATS`
    overlap: bool = False  # do the host's work on other threads while the network runs
    at: float | None = None
    base: int | str | Path | None = None
    linear: bool | None = None  # None where it was not asked for, like the others


class CalibrationSample(NamedTuple):
    inputs: Arrays
    truth: np.ndarray | None  # what the first output would ideally be


class BeforeAndAfter(NamedTuple):
    """A classical method and a network on one simulated capture."""

    baseline: str  # the classical method's name
    pictures: list[np.ndarray]  # (H, W, 3) uint8 sRGB: the baseline's, the network's and the truth
    psnr: list[float]  # of the first two


class Pipeline[Capture](ABC):
    """The host's work for one kind of capture. An instance belongs to one network's description."""

    capture: ClassVar[str]  # its key in PIPELINES
    title: ClassVar[str]  # what messages call such captures, in the plural
    default_model: ClassVar[str | None] = None
    own_options: ClassVar[tuple[str, ...]] = ()  # fields of RunOptions that not every pipeline takes
    pixels_per_position: ClassVar[int] = 1  # the capture's pixels along one side of a tile position
    linear_light: ClassVar[bool] = False  # whether the network's output is linear, and not display-referred

    def __init__(self, description: Description) -> None:
        self.description = description

    @classmethod
    def for_description(cls, description: Description) -> Self:
        """The pipeline for a network that takes this kind of capture."""
        return cls(description)

    @classmethod
    def for_engine(cls, engine: Engine) -> Self:
        """The pipeline for the engine's network. Raises if that takes another kind of capture."""
        if engine.description is None:
            raise BurstportError(NOT_WIRED)
        if engine.description.capture != cls.capture:
            raise cls.wrong_network(engine.description)
        return cls.for_description(engine.description)

    @classmethod
    def wrong_network(cls, description: Description | None) -> BurstportError:
        name = description.name if description else "This network"
        return BurstportError(f"{name} does not take {cls.title}. Use {cls.default_model or 'one that does'}.")

    @staticmethod
    @abstractmethod
    def select(files: Sequence[Path]) -> list[Path]:
        """Those of `files` that this pipeline could read, leaving out sidecars and earlier results."""

    @classmethod
    def recognize(cls, files: Sequence[Path]) -> list[Path]:
        """Those of `files` that are certainly this kind of capture, so that `run` can choose a model by them."""
        return cls.select(files)

    @classmethod
    @abstractmethod
    def read(cls, files: Sequence[Path], options: RunOptions) -> tuple[Capture, Sequence[Path]]:
        """Open the capture among `files`, and say which files it consists of. Raises for bad files or options."""

    @classmethod
    def contact_sheet(cls, files: Sequence[Path]) -> Photo:
        """One picture of the capture's frames, to choose a moment from."""
        raise BurstportError(f"There is no contact sheet for {cls.title}. Leave --contact-sheet out.")

    def split(self, files: Sequence[Path]) -> list[Sequence[Path]]:
        """The files of each capture, where a folder may hold several."""
        return [files]

    @abstractmethod
    def prepare(self, engine: Engine, capture: Capture) -> TileJob:
        """Do the work on the whole picture that comes before the tiles, with the default options."""

    @abstractmethod
    def make_photo(self, engine: Engine, capture: Capture, options: RunOptions, progress: Progress | None) -> Photo:
        """The finished photo, cropped but not yet shrunk to `options.size`."""

    def calibration_samples(self, make_inputs: MakeInputs, *, with_truth: bool) -> list[CalibrationSample]:
        """An entry point's inputs for seeded scenes, captured in the ways that stretch a network's ranges.

        Ask for the truth only where the entry point makes the picture. Only the built-in networks use these.
        """
        return []

    def before_and_after(self, engine: Engine, picture: np.ndarray) -> BeforeAndAfter:
        """Simulate a capture of `picture`, (H, W, 3) float32 sRGB, and restore it with and without the network."""
        raise BurstportError(f"There is no simulated capture for {self.title}. Use `burstport evaluate`.")

    @abstractmethod
    def host_steps(self) -> dict[str, HostStep]:
        """The steps that an app has to port, in the order that they run."""

    def tile_megapixels(self) -> float:
        """The megapixels of the capture that one tile covers, without its halo."""
        height, width = (side - 2 * self.description.halo for side in self.description.tile_size)
        return height * width * self.pixels_per_position**2 / 1e6

    def tile_count(self, height: int, width: int) -> int:
        """How many tiles `run` cuts from a capture of this size in pixels."""
        return len(plan_tiles(height // self.pixels_per_position, width // self.pixels_per_position, self.description))

    def write_host_steps(self, folder: Path) -> dict[str, Any]:
        """Write each step's golden vectors under `folder`/host_steps, and return the manifest's record of them."""
        (folder / "host_steps").mkdir(exist_ok=True)
        entries = []
        for name, (parameters, vectors) in self.host_steps().items():
            file = f"host_steps/{name}.npz"
            np.savez_compressed(folder / file, allow_pickle=False, **vectors)
            entries.append({"name": name, "parameters": parameters, "vectors": file})
        return {"format_version": HOST_STEPS_VERSION, "steps": entries}


def pipeline_class(capture: str) -> type[Pipeline]:
    if capture not in PIPELINES:
        raise BurstportError(f"This network takes {capture!r} captures, which this Burstport cannot read. Upgrade it.")
    module, _, name = PIPELINES[capture].partition(":")
    return getattr(importlib.import_module(f".{module}", __package__), name)


def pipeline_for(description: Description) -> Pipeline:
    """The pipeline that feeds the described network."""
    return pipeline_class(description.capture).for_description(description)


def record_inputs(engine: Engine, inputs: Sequence[Path], max_tiles: int) -> dict[str, list[Arrays]]:
    """For each entry point, what `run` would feed it for up to `max_tiles` tiles from all over each capture."""
    recorded: dict[str, list[Arrays]] = {}
    for _, calls in record_captures(engine, inputs, max_tiles):
        for name, arguments in calls.items():
            recorded.setdefault(name, []).extend(arguments)
    return recorded


def record_captures(
    engine: Engine, inputs: Sequence[Path], max_tiles: int
) -> Iterator[tuple[Path, dict[str, list[Arrays]]]]:
    """`record_inputs` for one capture after another, each with its first file."""
    if engine.description is None:
        raise BurstportError(NOT_WIRED)
    captures = pipeline_for(engine.description).split(list_files(inputs))
    count = min(max_tiles, max(1, MAX_RECORDED_TILES // len(captures)))
    for files in captures:
        calls: dict[str, list[Arrays]] = {}
        for sized in engine.description.sizes:
            pipeline = pipeline_for(replace(sized, wiring=sized.wiring and replace(sized.wiring, other_sizes=())))
            job = pipeline.prepare(engine, pipeline.read(files, RunOptions())[0])
            calls |= {name: [arrays] for name, arrays in job.earlier_calls.items()}
            calls[job.entry_point] = [job.inputs(tile) for tile in spread(job.tiles, count)]
        yield files[0], calls
