"""A Live Photo's clip: frame times, and upright RGB frames."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from burstport.errors import BurstportError, require
from burstport.imaging import fit_within
from burstport.media.live_container import video_lost

require("camera", "av")

import av  # noqa: E402
from av.container import InputContainer  # noqa: E402
from av.video.reformatter import ColorPrimaries, Interpolation  # noqa: E402

MAX_SECONDS, MAX_FRAMES, MAX_FRAME_PIXELS = 30, 1800, 4096 * 3072
_EXACT = Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND


def to_rgb(frame: av.VideoFrame, **tags: Any) -> np.ndarray:
    """(h, w, 3) uint8, by the frame's own range and matrix."""
    return frame.to_ndarray(format="rgb24", interpolation=_EXACT, threads=1, **tags)


class Video:
    """An MP4 or QuickTime clip in memory. `source` is the file that messages name."""

    def __init__(self, data: bytes, source: Path) -> None:
        self.data, self.source = data, source
        self.quarter_turns = 0  # anticlockwise, after the file's own rotation: set where that proves wrong
        with self._opened() as container:
            tracks = [each for each in container.streams.video if each.cctx is not None]
            if not tracks:
                raise video_lost(self.source)
            # Some phones add a second track of a few large stills; the clip is the one with the most frames.
            stream = max(tracks, key=lambda each: (each.frames, each.cctx.width))
            self._check_limits(stream)
            self._track, self.frame_pixels = stream.index, stream.cctx.width * stream.cctx.height
            packets = [packet for packet in container.demux(stream) if packet.size and packet.pts is not None]
            if not packets or any(packet.is_corrupt for packet in packets):
                raise video_lost(self.source)
            shown = [packet for packet in packets if not packet.is_discard]
            self._stamps = sorted({packet.pts for packet in shown if packet.pts is not None})
            if not self._stamps or _ends_early(stream, packets):
                raise video_lost(self.source)
            self._keyframes = sorted(packet.pts for packet in packets if packet.is_keyframe and packet.pts is not None)
            tick = float(stream.time_base or 0)
            self.start = self._stamps[0] * tick
            self.times = np.array(self._stamps) * tick - self.start  # seconds from the first frame
            last = max(shown, key=lambda packet: packet.pts or 0)
            self.duration = float(self.times[-1] + (last.duration or 0) * tick)
            self.display_p3 = stream.cctx.color_primaries == ColorPrimaries.SMPTE432
            self.identifier = container.metadata.get("com.apple.quicktime.content.identifier")
            self.marked_time = _marked_time(container)

    def nearest(self, seconds: float) -> int:
        return int(np.abs(self.times - seconds).argmin())

    def frames(self, indices: Collection[int], side: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (index, RGB frame) for those indices in time order, upright, and reduced to at most `side`."""
        wanted = {self._stamps[index]: index for index in indices}
        with self._opened() as container:
            stream = container.streams[self._track]
            assert isinstance(stream, av.VideoStream)
            stream.cctx.thread_type = "AUTO"
            earlier = [stamp for stamp in self._keyframes[1:] if stamp <= min(wanted)]
            if earlier:
                container.seek(earlier[-1], stream=stream)
            for frame in container.decode(stream):
                if frame.pts not in wanted:
                    continue
                if frame.is_corrupt:
                    break
                picture = _preview(frame, side) if side else to_rgb(frame)
                yield (
                    wanted.pop(frame.pts),
                    np.ascontiguousarray(np.rot90(_upright(picture, frame), self.quarter_turns)),
                )
                if not wanted:
                    return
        raise video_lost(self.source)

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        try:
            # Naming the format keeps FFmpeg from reading a file as a playlist that points elsewhere.
            with av.open(io.BytesIO(self.data), "r", format="mov") as container:
                yield container
        except av.FFmpegError as error:
            raise video_lost(self.source) from error

    def _check_limits(self, stream: av.VideoStream) -> None:
        seconds = float((stream.duration or 0) * (stream.time_base or 0))
        width, height = stream.cctx.width, stream.cctx.height
        if seconds > MAX_SECONDS or stream.frames > MAX_FRAMES or width * height > MAX_FRAME_PIXELS:
            raise BurstportError(
                f"The video in {self.source} is {seconds:.0f} s of {width}×{height}. The limit is "
                f"{MAX_SECONDS} s, {MAX_FRAMES} frames and {MAX_FRAME_PIXELS / 1e6:.1f} MP: "
                "give a Live Photo's own clip."
            )


def _preview(frame: av.VideoFrame, side: int) -> np.ndarray:
    """The frame as RGB within `side` pixels. It is reduced first, and converted with the fast settings."""
    height, width = fit_within((frame.height, frame.width), side)
    reduced = frame.reformat(width, height, interpolation=Interpolation.AREA, threads=1)
    return reduced.to_ndarray(format="rgb24", threads=1)


def _upright(picture: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Apply the display matrix, which shows (x, y) at (ax + cy, bx + dy). A front camera's can also mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        picture, a, d = cv2.transpose(picture), c, b
    if a < 0:
        picture = cv2.flip(picture, 1)
    return cv2.flip(picture, 0) if d < 0 else picture


def _ends_early(stream: av.VideoStream, packets: list[av.Packet]) -> bool:
    """Whether the data stops before the frames that the index promises."""
    return len(packets) < len(stream.index_entries)


def _marked_time(container: InputContainer) -> float | None:
    """The cover's time in an Apple clip: where a one-sample metadata track ends. The sample's value is unused."""
    for stream in container.streams.data:
        if stream.frames == 1 and stream.duration is not None and stream.time_base is not None:
            length = float(stream.duration * stream.time_base)
            if length < 0.1:
                return float((stream.start_time or 0) * stream.time_base) + length
    return None
