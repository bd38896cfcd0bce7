"""The RAW files of one burst."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstport.burst.colour import CameraColour
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst
from burstport.burst.selection import register_burst
from burstport.errors import BurstportError
from burstport.media.framing import Crop
from burstport.media.raw import RawFile, RawHeader, read_base, read_header, read_raw
from burstport.progress import Progress, tracked


@dataclass(frozen=True)
class RawBurst:
    """Files whose headers agree, the base frame first. Nothing is decoded yet."""

    paths: tuple[Path, ...]
    header: RawHeader

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "RawBurst":
        header = read_header(paths[0])
        for path in paths[1:]:
            size = read_header(path).size
            if size != header.size:
                read_raw(path)  # a file that cannot be used at all has a better message
                raise BurstportError(
                    f"{path} is {size[1]}×{size[0]}, but {paths[0].name} is {header.size[1]}×{header.size[0]}. "
                    "Frames of different sizes cannot be merged: give the frames of one burst only."
                )
        return cls(tuple(paths), header)

    def output_size(self, scale: int, crop: Crop | None) -> tuple[int, int]:
        rows, columns = self.header.orientation.on_sensor(crop, *self.header.size)
        return self.header.orientation.upright_size(scale * len(rows), scale * len(columns))

    def register(
        self, max_frames: int, progress: Progress | None = None
    ) -> tuple[RawFile, CameraColour, RegisteredBurst]:
        """Decode the base frame, then decode and register the others one at a time."""
        base, colour = read_base(self.paths[0])

        def frames() -> Iterator[Frame]:
            for index, path in enumerate(tracked(self.paths, "Registering", progress)):
                raw = read_raw(path) if index else base
                if raw.corner != base.corner:
                    raise BurstportError(
                        f"{path} has another Bayer pattern than {self.paths[0].name}. Give one camera's frames only."
                    )
                yield raw.frame

        return base, colour, register_burst(frames(), max_frames)
