"""The largest pictures that are taken in and given out. Both are checked from headers, before decoding."""

import threading
from pathlib import Path
from typing import BinaryIO

from PIL import Image, JpegImagePlugin

from burstport.errors import BurstportError
from burstport.patching import replaced

MAX_INPUT_PIXELS, MAX_INPUT_SIDE = 260_000_000, 32_000
MAX_OUTPUT_PIXELS, MAX_OUTPUT_SIDE = 1_040_000_000, 65_500

_OPENING = threading.Lock()


def open_jpeg(file: BinaryIO) -> Image.Image:
    """Read the header without Pillow's own size limit, which is below what phones make."""
    with _OPENING, replaced(Image, "MAX_IMAGE_PIXELS", None):
        return JpegImagePlugin.JpegImageFile(file)


def check_input_size(path: Path, height: int, width: int) -> None:
    if height * width > MAX_INPUT_PIXELS or max(height, width) > MAX_INPUT_SIDE:
        raise BurstportError(
            f"{path} is {width}×{height}, and the limit is {MAX_INPUT_PIXELS // 10**6} MP "
            f"and {MAX_INPUT_SIDE} pixels a side. Use a smaller capture."
        )


def check_output_size(height: int, width: int) -> None:
    if height * width > MAX_OUTPUT_PIXELS or max(height, width) > MAX_OUTPUT_SIDE:
        raise BurstportError(
            f"The result would be {width}×{height}, and the limit is {MAX_OUTPUT_PIXELS // 10**6} MP "
            f"and {MAX_OUTPUT_SIDE} pixels a side. Pass --crop, or use a model that enlarges less."
        )
