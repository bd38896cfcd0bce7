"""Reading Apple Live Photos, and Google and Samsung Motion Photos."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageCms

from burstport.errors import BurstportError
from burstport.imaging import OUTLINE_SIDE, Size, outline, size_of
from burstport.media.live_container import (
    LIVP_SUFFIX,
    MAX_FILE_BYTES,
    STILL_SUFFIXES,
    VIDEO_SUFFIXES,
    claims_video,
    declared_cover_time,
    embedded_videos,
    is_live,
    partner,
    sibling_with,
    too_large,
    unzip_livp,
)
from burstport.media.live_cover import Cover, convert_profile, decode_cover, display_p3
from burstport.media.video import Video

MAX_ENLARGEMENT = 12  # a 200 MP cover has 11.3 pixels to each of a 1440×1080 clip's
MIN_SIDE = 32
MIN_TURN_ADVANTAGE = 0.25  # in correlation with the cover, to overrule the video's rotation tag
_IDENTIFIER = re.compile(rb"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}")


@dataclass(frozen=True)
class LivePhoto:
    cover: Cover
    video: Video
    cover_time: float | None  # seconds from the first frame, where the file says; it can fall after the last
    sources: tuple[Path, ...]  # the still first

    @property
    def surely_paired(self) -> bool:
        """Whether the video is surely this picture's: it came inside it, or Apple's identifiers match."""
        identifier = self.video.identifier
        return len(self.sources) == 1 or bool(identifier and identifier.encode() in self.cover.exif)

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

    def wrong_video(self, reason: str, remedy: str | None = None) -> BurstportError:
        still, clip = self.sources[0], self.video.source
        video = (
            f"The video in {still} does not belong to its picture"
            if clip == still
            else f"{clip} does not belong to {still}"
        )
        return BurstportError(f"{video}: {reason}. " + (remedy or "Use the unedited original from the phone."))

    def _cut_to_shape(self, frame: np.ndarray) -> np.ndarray:
        (height, width), shape = frame.shape[:2], self.cover.pixels.shape[1] / self.cover.pixels.shape[0]
        top, left = max(0, int((height - width / shape) / 2)), max(0, int((width - height * shape) / 2))
        return np.ascontiguousarray(frame[top : height - top, left : width - left])


def read_live_photo(paths: Sequence[str | Path] | str | Path) -> LivePhoto:
    """Open a Motion Photo or a .livp file, or a Live Photo by either of its two files or by both."""
    still, clip = _still_and_clip([Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths])
    data = _read(still)
    if still.suffix.lower() == LIVP_SUFFIX:
        data, movie = unzip_livp(data, still)
        inside, clip = [movie], None
    else:
        inside = [] if clip else embedded_videos(data, still)
    clip = clip or (None if inside else partner(still, VIDEO_SUFFIXES))
    if inside:
        video = _main_video(inside, still)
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
    _check_identifiers(live)
    _check_sizes(live, size_of(next(video.frames([0]))[1]))
    if live.surely_paired:
        video.quarter_turns = _turns_to_match_cover(live)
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
        raise too_large(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise BurstportError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def _main_video(movies: list[bytes], path: Path) -> Video:
    """The one with most pixels in all its frames. Phones also embed previews, which may be in any format."""
    videos = [Video(movies[0], path)]
    for movie in movies[1:]:
        with suppress(BurstportError):
            videos.append(Video(movie, path))
    return max(videos, key=lambda video: video.frame_pixels * len(video.times))


def _check_identifiers(live: LivePhoto) -> None:
    """Refuse a pair whose Apple identifiers differ, and name a file beside it that would match."""
    identifier, exif, still = live.video.identifier, live.cover.exif, live.sources[0]
    if not identifier or b"Apple iOS\0" not in exif or identifier.encode() in exif:
        return
    clip, remedy = live.video.source, None
    if video := sibling_with(_IDENTIFIER.findall(exif), clip.parent, VIDEO_SUFFIXES):
        remedy = f"The video of {still.name} is {video}: give those two."
    elif picture := sibling_with([identifier.encode()], still.parent, STILL_SUFFIXES):
        remedy = f"The picture of {clip.name} is {picture}: give those two."
    raise live.wrong_video("their content identifiers differ", remedy)


def _check_sizes(live: LivePhoto, frame: Size) -> None:
    (height, width), (rows, columns) = size_of(live.cover.pixels), frame
    sizes = f"it is {columns}×{rows} and the picture is {width}×{height}"
    if _crosswise(frame, (height, width)):
        if not live.surely_paired:
            raise live.wrong_video(sizes)
        rows, columns = columns, rows
    if not 0.5 < (height / width) / (rows / columns) < 2:
        raise live.wrong_video(sizes)
    if min(height / rows, width / columns) > MAX_ENLARGEMENT or min(height, width, rows, columns) < MIN_SIDE:
        raise live.wrong_video(f"{sizes}, too far apart or too small to enhance")


def _crosswise(first: Size, second: Size) -> bool:
    """Whether one is portrait and the other landscape."""
    return (first[0] - first[1]) * (second[0] - second[1]) < 0


def _turns_to_match_cover(live: LivePhoto) -> int:
    """The quarter turns that lay the video like the cover.

    A phone that is turned, or held flat, during the clip tags the two differently. The tags are followed unless the
    shapes forbid it, or another turn is clearly more like the cover.
    """
    video, cover = live.video, outline(live.cover.pixels)
    indices = range(len(video.times)) if live.cover_time is None else [video.nearest(live.cover_time)]
    previews = [preview for _, preview in video.frames(indices, 2 * OUTLINE_SIDE)]
    scores = {
        turns: max(float(np.mean(outline(np.rot90(preview, turns).copy()) * cover)) for preview in previews)
        for turns in range(4)
        if not _crosswise(size_of(np.rot90(previews[0], turns)), size_of(live.cover.pixels))
    }
    return max(scores, key=lambda turns: scores[turns] - MIN_TURN_ADVANTAGE * (turns > 0))
