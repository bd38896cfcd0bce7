"""A round trip through a real video codec, for simulated clips."""

from fractions import Fraction

import numpy as np

from burstport.errors import require

require("camera", "av")

import av  # noqa: E402
from av.video.reformatter import ColorRange  # noqa: E402

from burstport.media.video import to_rgb  # noqa: E402

# One thread each, and none of x264's processor-specific rate control, so that the same frames give the same bits.
_ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}),
    "hevc": ("libx265", {"preset": "superfast", "x265-params": "log-level=none:pools=none:frame-threads=1"}),
}
_MIN_HEVC_SIDE = 64


def compress(frames: np.ndarray, codec: str, quality: int, full_range: bool = True) -> np.ndarray:
    """Encode (F, h, w, 3) uint8 RGB as 4:2:0 at a constant rate factor of `quality`, and decode it again."""
    height, width = frames.shape[1:3]
    if min(height, width) < _MIN_HEVC_SIDE:
        codec = "h264"
    name, options = _ENCODERS[codec]
    levels = ColorRange.JPEG if full_range else ColorRange.MPEG
    encoder, decoder = av.CodecContext.create(name, "w"), av.CodecContext.create(codec, "r")
    assert isinstance(encoder, av.VideoCodecContext) and isinstance(decoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = width, height, "yuv420p", Fraction(30)
    encoder.time_base, encoder.options = Fraction(1, 30), {**options, "crf": str(quality)}
    packets = []
    for index, picture in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format="yuv420p", dst_color_range=levels)
        frame.pts = index
        packets += encoder.encode(frame)
    decoded = [frame for packet in [*packets, *encoder.encode(None), None] for frame in decoder.decode(packet)]
    return np.stack([to_rgb(frame, src_color_range=levels) for frame in decoded])
