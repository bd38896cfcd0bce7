"""JPEG and PNG, written a strip of rows at a time. Pillow and OpenCV would first copy the whole picture."""

import io
import itertools
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

# A JPEG's restart markers, one after each 8 rows, count to 8 and start again. So all strips have the same ones.
STRIP_ROWS = 64
JPEG_QUALITY = 95
_START_OF_FRAME, _START_OF_SCAN, _LAST_RESTART, _END_OF_IMAGE = 0xC0, 0xDA, b"\xff\xd7", b"\xff\xd9"
_PNG_SIGNATURE, _PNG_COLOUR_TYPES, _UP_FILTER = b"\x89PNG\r\n\x1a\n", {3: 2, 4: 6}, 2


def write_jpeg(path: Path, strips: Iterable[np.ndarray], height: int, exif: Image.Exif, profile: bytes) -> None:
    """Encode each strip of 8-bit RGB as a file of its own, and join their scans by restart markers."""
    with path.open("wb") as file:
        for number, strip in enumerate(strips):
            buffer, metadata = io.BytesIO(), {} if number else {"icc_profile": profile, "exif": exif}
            Image.fromarray(strip).save(
                buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0, restart_marker_rows=1, **metadata
            )
            encoded = buffer.getbuffer()
            frame, _ = _find_segment(encoded, _START_OF_FRAME)
            _, scan = _find_segment(encoded, _START_OF_SCAN)
            struct.pack_into(">H", encoded, frame + 5, height)
            file.write(_LAST_RESTART if number else encoded[:scan])
            file.write(encoded[scan : -len(_END_OF_IMAGE)])
        file.write(_END_OF_IMAGE)


def _find_segment(jpeg: memoryview, marker: int) -> tuple[int, int]:
    """Where the header segment with this marker starts and ends."""
    start = 2
    while True:
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        if jpeg[start + 1] == marker:
            return start, end
        start = end


def write_png(path: Path, strips: Iterable[np.ndarray], height: int, exif: Image.Exif, profile: bytes) -> None:
    """Write strips of RGB or RGBA, of 8 or 16 bits."""
    first = next(strips := iter(strips))
    _, width, channels = first.shape
    compressor, above = zlib.compressobj(1, strategy=zlib.Z_RLE), np.zeros(first[0].nbytes, np.uint8)
    with path.open("wb") as file:

        def write_chunk(kind: bytes, data: bytes) -> None:
            if data:
                file.write(_png_chunk(kind, data))

        file.write(_PNG_SIGNATURE)
        write_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * first.itemsize, _PNG_COLOUR_TYPES[channels]))
        write_chunk(b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile))
        write_chunk(b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0") if exif else b"")
        for strip in itertools.chain([first], strips):
            rows = np.ascontiguousarray(strip, strip.dtype.newbyteorder(">")).reshape(len(strip), -1).view(np.uint8)
            filtered = np.full((len(rows), 1 + len(above)), _UP_FILTER, np.uint8)
            filtered[0, 1:], filtered[1:, 1:], above = rows[0] - above, rows[1:] - rows[:-1], rows[-1]
            write_chunk(b"IDAT", compressor.compress(filtered.data))
        write_chunk(b"IDAT", compressor.flush())
        file.write(_png_chunk(b"IEND", b""))


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))
