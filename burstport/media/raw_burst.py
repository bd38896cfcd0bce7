"""The RAW files of one burst, and the work from decoding them to their registration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from burstport.burst.colour import CameraColour, fitted_to
from burstport.burst.defects import find_defects, repair
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst
from burstport.burst.noise import frame_noise
from burstport.burst.selection import OtherSceneError, register_burst
from burstport.errors import BurstportError
from burstport.media.framing import Crop
from burstport.media.raw import RawFile, RawHeader, read_base, read_header, read_raw
from burstport.progress import Progress, tracked

MAX_DEFECT_FRAMES = 8  # the first so many frames are searched for hot and dead pixels


@dataclass(frozen=True)
class RawBurst:
    """Files whose headers agree, the base frame first. Nothing is decoded yet."""

    paths: tuple[Path, ...]
    header: RawHeader  # the base frame's

    @classmethod
    def open(cls, paths: Sequence[Path]) -> RawBurst:
        header = read_header(paths[0])
        height, width = header.sensor_size
        for path in paths[1:]:
            size = read_header(path).sensor_size
            if size != header.sensor_size:
                read_raw(path)  # a file that cannot be used at all has a better message
                raise BurstportError(
                    f"{path} is {size[1]}×{size[0]}, but {paths[0].name} is {width}×{height}. "
                    "Frames of different sizes cannot be merged: give the frames of one burst only."
                )
        return cls(tuple(paths), header)

    def output_size(self, scale: int, crop: Crop | None) -> tuple[int, int]:
        rows, columns = self.header.orientation.on_sensor(crop, *self.header.size)
        return self.header.orientation.upright_size(scale * len(rows), scale * len(columns))

    def decode(self, max_frames: int, progress: Progress | None = None, *, keep_base: bool = False) -> DecodedBurst:
        """Decode, repair and register the frames.

        Unless `keep_base` is set, a first frame that matches none of the others is left out, if they match each other.
        """
        try:
            return self._decode(max_frames, progress)
        except OtherSceneError as error:
            if keep_base or not error.base_is_alone or len(self.paths) < 3:
                raise
            refusal = error.with_traceback(None)  # the traceback holds the frames
        try:
            decoded = RawBurst.open(self.paths[1:])._decode(max_frames, progress)
        except OtherSceneError:
            raise refusal from None
        note = (
            f"Left out {self.paths[0].name}: it does not show the same scene. {self.paths[1].name} is the base frame."
        )
        return replace(decoded, notes=(note, *decoded.notes))

    def _decode(self, max_frames: int, progress: Progress | None) -> DecodedBurst:
        base, colour = read_base(self.paths[0])
        noise, frames = frame_noise(base.frame, base.noise_profile), self._frames(base)
        # Before registration, since defects look like a scene that does not move.
        first = list(islice(frames, MAX_DEFECT_FRAMES))
        defects = find_defects(first, noise)

        def repaired() -> Iterator[Frame]:
            for _ in tracked(self.paths, "Registering", progress):
                frame = first.pop(0) if first else next(frames)
                repair(frame, defects)
                yield frame

        burst = register_burst(repaired(), max_frames, noise=noise)
        notes = [f"Filled in {len(defects)} hot or dead pixel{'s' * (len(defects) > 1)}."] * bool(len(defects))
        if base.skipped_opcodes:
            notes.append(f"The DNG asks for {', '.join(dict.fromkeys(base.skipped_opcodes))}, which is not applied.")
        return DecodedBurst(self, base.corner, fitted_to(colour, base.frame), burst, (*burst.notes, *notes))

    def _frames(self, base: RawFile) -> Iterator[Frame]:
        """Each frame in turn, cut to the base frame's crop."""
        for index, path in enumerate(self.paths):
            raw = read_raw(path, self.header.crop) if index else base
            if raw.corner != base.corner:
                raise BurstportError(
                    f"{path} has another Bayer pattern than {self.paths[0].name}. Give one camera's frames only."
                )
            yield raw.frame


@dataclass(frozen=True)
class DecodedBurst:
    files: RawBurst  # starting at the frame that did become the base frame
    corner: tuple[int, int]  # as in RawFile
    colour: CameraColour
    registered: RegisteredBurst
    notes: tuple[str, ...]
