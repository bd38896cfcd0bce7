"""Writes small Live and Motion Photos, laid out as phones lay them out."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from burstport.imaging import resize, to_bytes
from burstport.scenes import Scene

HEIGHT, WIDTH = 192, 256
TIMES = (0, 33, 66, 141, 174, 865, 898, 931)  # milliseconds, with a gap as real clips have
COVER_FRAME = 2


def view(index, seed=3, pan=2):
    """The scene at frame `index`, at the cover's size."""
    return to_bytes(Scene(seed).draw(HEIGHT, WIDTH + 64))[:, pan * index : pan * index + WIDTH].copy()


def small_frames(seed=3, sharp=None):
    frames = [resize(view(index, seed), (HEIGHT // 2, WIDTH // 2)) for index in range(len(TIMES))]
    return [frame if sharp in (None, index) else cv2.blur(frame, (5, 1)) for index, frame in enumerate(frames)]


def movie(
    frames=None,
    *,
    turns=0,
    mirrored=False,
    full_range=True,
    matrix="ITU601",
    times=TIMES,
    index_first=None,
    identifier=None,
):
    """An MP4 that is stored turned, and says so. `index_first` is a scratch path: that layout needs a real file."""
    frames = [frame[:, ::-1] if mirrored else frame for frame in frames or small_frames()]
    frames = [np.ascontiguousarray(np.rot90(frame, -turns)) for frame in frames]
    levels, data = ColorRange.JPEG if full_range else ColorRange.MPEG, io.BytesIO()
    options = {"movflags": "faststart"} if index_first else {}
    if identifier:
        options = {"movflags": "use_metadata_tags"}
    with av.open(str(index_first) if index_first else data, "w", format="mp4", options=options) as container:
        if identifier:
            container.metadata["com.apple.quicktime.content.identifier"] = identifier
        stream = container.add_stream("libx264", options={"crf": "8", "preset": "veryfast", "threads": "1"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.time_base = Fraction(1, 1000)
        stream.cctx.color_range, stream.cctx.colorspace = levels, {"ITU709": 1, "ITU601": 6}[matrix]
        stream.set_display_rotation(90 * turns, hflip=mirrored)
        for time, picture in zip(times, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=Colorspace[matrix], dst_color_range=levels)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return index_first.read_bytes() if index_first else data.getvalue()


def still(picture=None, *, turned=False, microseconds=None, profile=None, identifier=None):
    picture = view(COVER_FRAME) if picture is None else picture
    exif, data = Image.Exif(), io.BytesIO()
    exif[0x0110], exif[0x0112] = "Test phone", 6 if turned else 1
    if identifier:
        exif[0x8769] = {0x927C: b"Apple iOS\0" + identifier.encode()}  # the maker note
    claim = f'<x GCamera:MotionPhoto="1" GCamera:MotionPhotoPresentationTimestampUs="{microseconds}"/>'
    extras = {"xmp": claim.encode()} if microseconds is not None else {}
    image = Image.fromarray(np.rot90(picture) if turned else picture)
    image.save(data, "JPEG", quality=98, subsampling=0, exif=exif, icc_profile=profile, **extras)
    return data.getvalue()


def motion_photo(path, video=None, microseconds=1000 * TIMES[COVER_FRAME], **options):
    path.write_bytes(still(microseconds=microseconds, **options) + (movie() if video is None else video))
    return path
