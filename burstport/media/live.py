"""Reading Apple Live Photos, and Google and Samsung Motion Photos."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageCms

from burstport.errors import BurstportError
from burstport.media.live_container import (
    MAX_FILE_BYTES,
    STILL_SUFFIXES,
    VIDEO_SUFFIXES,
    claims_video,
    declared_cover_time,
    embedded_video,
    is_live,
    partner,
)
from burstport.media.live_cover import Cover, convert_profile, decode_cover, display_p3
from burstport.media.video import Video

MAX_ENLARGEMENT = 12  # a 200 MP cover has 11.3 pixels to each of a 1440×1080 clip's
MIN_SIDE = 32


@dataclass(frozen=True)
class LivePhoto:
    cover: Cover
    video: Video
    cover_time: float | None  # seconds from the first frame, where the file says; it can fall after the last
    sources: tuple[Path, ...]  # the still first

    @property
    def video_profile(self) -> bytes | None:
        return display_p3() if self.video.display_p3 else None

    def frames(self, indices: Collection[int], side: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Upright uint8 frames in the video's colour space, cut about their centre to the cover's shape."""
        return ((index, self._cut_to_shape(frame)) for index, frame in self.video.frames(indices, side))

    def frame(self, index: int) -> np.ndarray:
        """One frame, in the cover's colour space."""
        return self.in_cover_colours(dict(self.frames([index]))[index])

    def in_cover_colours(self, frame: np.ndarray) -> np.ndarray:
        try:
            return convert_profile(frame, self.video_profile, self.cover.profile)
        except ImageCms.PyCMSError as error:
            raise BurstportError(
                f"The colour profile in {self.sources[0]} is damaged. Copy the original from the phone again."
            ) from error

    def wrong_video(self, reason: str) -> BurstportError:
        still, clip = self.sources[0], self.video.source
        video = (
            f"The video in {still} does not belong to its picture"
            if clip == still
            else f"{clip} does not belong to {still}"
        )
        return BurstportError(f"{video}: {reason}. Use the unedited original from the phone.")

    def _cut_to_shape(self, frame: np.ndarray) -> np.ndarray:
        (height, width), shape = frame.shape[:2], self.cover.pixels.shape[1] / self.cover.pixels.shape[0]
        top, left = max(0, int((height - width / shape) / 2)), max(0, int((width - height * shape) / 2))
        return np.ascontiguousarray(frame[top : height - top, left : width - left])


def read_live_photo(paths: Sequence[str | Path] | str | Path) -> LivePhoto:
    """Open a Motion Photo, or a Live Photo by either of its two files or by both."""
    still, clip = _still_and_clip([Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths])
    data = _read(still)
    inside = None if clip else embedded_video(data, still)
    clip = clip or (None if inside else partner(still, VIDEO_SUFFIXES))
    if inside:
        video = Video(inside, still)
    elif clip:
        video = Video(_read(clip), clip)
    elif claims_video(data):
        raise BurstportError(
            f"{still} was a Motion Photo, but its video has been removed, as sharing and editing often do. "
            "Copy the original from the phone."
        )
    else:
        decode_cover(data, still)  # a file that is no photo at all gets its own message
        raise BurstportError(
            f"{still} is a plain photo: it holds no video, and there is no {still.stem}.MOV beside it. "
            "Export the Live Photo's unmodified originals, which are two files."
        )
    marked = video.marked_time if video.marked_time is not None else declared_cover_time(data)
    cover_time = None if marked is None else marked - video.start
    live = LivePhoto(decode_cover(data, still), video, cover_time, (still, clip) if clip else (still,))
    _check_pairing(live)
    return live


def _still_and_clip(paths: list[Path]) -> tuple[Path, Path | None]:
    for path in paths:
        if not path.is_file():
            raise BurstportError(f"There is no file {path}. Give a Live or Motion Photo, or RAW frames.")
    clips = [path for path in dict.fromkeys(paths) if path.suffix.lower() in VIDEO_SUFFIXES]
    stills = [path for path in dict.fromkeys(paths) if path not in clips]
    if len(stills) > 1 and not clips and not any(map(is_live, stills)):
        kinds = sorted({path.suffix.upper().lstrip(".").replace("JPG", "JPEG") or "other" for path in stills})
        raise BurstportError(
            f"These {len(stills)} files are {' and '.join(kinds)} files, such as {stills[0].name}. A burst is merged "
            "from RAW frames, not from developed pictures: set the camera to RAW or DNG."
        )
    if len(stills) > 1 or len(clips) > 1 or not paths:
        raise BurstportError(f"Got {len(stills)} pictures and {len(clips)} videos. Give one Live Photo at a time.")
    still = stills[0] if stills else partner(clips[0], STILL_SUFFIXES)
    if still is None:
        raise BurstportError(
            f"{clips[0]} has no cover: there is no {clips[0].stem}.HEIC or .JPG beside it. Give the still as well."
        )
    return still, clips[0] if clips else None


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BurstportError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Give a Live Photo's own files.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise BurstportError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def _check_pairing(live: LivePhoto) -> None:
    identifier, exif = live.video.identifier, live.cover.exif
    if identifier and b"Apple iOS\0" in exif and identifier.encode() not in exif:
        raise live.wrong_video("their content identifiers differ")
    (height, width), (rows, columns) = live.cover.pixels.shape[:2], next(live.video.frames([0]))[1].shape[:2]
    sizes = f"it is {columns}×{rows} and the picture is {width}×{height}"
    if (height - width) * (rows - columns) < 0 or not 0.5 < (height / width) / (rows / columns) < 2:
        raise live.wrong_video(sizes)
    if min(height / rows, width / columns) > MAX_ENLARGEMENT or min(height, width, rows, columns) < MIN_SIDE:
        raise live.wrong_video(f"{sizes}, too far apart or too small to enhance")
