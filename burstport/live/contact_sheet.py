"""One picture of a clip's frames, with their times, to choose a moment from."""

import math
from typing import TYPE_CHECKING

import cv2
import numpy as np

from burstport.live.choice import choose_frames
from burstport.media.photo import Photo

if TYPE_CHECKING:
    from burstport.media.live import LivePhoto

MAX_CELLS = 96
CELL_SIDE = 320
_CAPTION, _GAP = 26, 4


def contact_sheet(live: LivePhoto) -> Photo:
    """Every frame, or an even selection of a long clip, with the default and the cover's marked."""
    times, choice = live.video.times, choose_frames(live, None)
    even = np.linspace(0, len(times) - 1, min(len(times), MAX_CELLS - 2)).round().astype(int)
    frames = dict(live.frames({*even.tolist(), choice.target, choice.anchor}, CELL_SIDE))
    height, width = frames[0].shape[:2]
    down, across = height + _CAPTION + _GAP, max(width, 220) + _GAP
    columns = min(len(frames), math.ceil(math.sqrt(1.5 * len(frames) * down / across)))
    sheet = np.full((math.ceil(len(frames) / columns) * down, columns * across, 3), 24, np.uint8)
    for cell, (index, frame) in enumerate(frames.items()):
        top, left = cell // columns * down, cell % columns * across
        sheet[top : top + height, left : left + width] = frame
        marks = [name for name, marked in (("default", choice.target), ("cover", choice.anchor)) if marked == index]
        caption, colour = " ".join([f"{times[index]:.3f} s", *marks]), (255, 210, 60) if marks else (230, 230, 230)
        cv2.putText(
            sheet, caption, (left + 4, top + height + 19), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 1, cv2.LINE_AA
        )
    return Photo(sheet, live.video_profile, live.cover.exif, sources=live.sources)
