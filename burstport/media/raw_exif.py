"""Finding the EXIF in each kind of RAW container."""

import warnings
from pathlib import Path
from typing import BinaryIO

from PIL import Image
from PIL.ExifTags import IFD, Base

from burstport.media.exif import DAMAGED_EXIF, SOFTWARE, chosen_tags

_HEAD = 1 << 18  # bytes; containers that are not TIFF keep their metadata at the start
_CR3_BOXES = ((b"CMT2", IFD.Exif), (b"CMT4", IFD.GPSInfo))


def read_raw_exif(path: Path) -> bytes:
    """An EXIF block with the capture's date, camera, exposure and location; empty if it has none that is legible."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            source = _find(file)
            exif = chosen_tags(source, location=True)
            exif.update({Base.Software: source[Base.Software]} if Base.Software in source else {})
            return exif.tobytes()
        except DAMAGED_EXIF:
            return b""


def is_own_output(path: Path) -> bool:
    """Whether this is a picture that an earlier run left beside its inputs."""
    exif = Image.Exif()
    exif.load(read_raw_exif(path))
    return exif.get(Base.Software) == SOFTWARE


def _find(file: BinaryIO) -> Image.Exif:
    head, exif = file.read(_HEAD), Image.Exif()
    if head.startswith((b"II", b"MM")):
        # Olympus and Panasonic change TIFF's magic number, so go straight to the first directory.
        exif.endian = "<" if head.startswith(b"II") else ">"
        exif.load_from_fp(file, int.from_bytes(head[4:8], "little" if exif.endian == "<" else "big"))
    elif head.startswith(b"\x89PNG") and b"eXIf" in head:
        exif = _block_after(head, b"eXIf")
    elif b"CMT1" in head:  # Canon's CR3 has each directory as a small TIFF in a box of its own
        exif = _block_after(head, b"CMT1")
        for box, directory in _CR3_BOXES:
            exif.get_ifd(directory).update(_block_after(head, box) if box in head else {})
    elif b"Exif\0\0" in head:  # Fujifilm's RAF has it in the preview, which is a JPEG
        exif = _block_after(head, b"Exif\0\0")
    return exif


def _block_after(head: bytes, marker: bytes) -> Image.Exif:
    exif = Image.Exif()
    exif.load(head.partition(marker)[2])
    return exif
