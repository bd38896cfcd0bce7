"""Which of a capture's metadata goes into the result."""

import struct
import warnings
from contextlib import suppress

from PIL import Image, ImageOps
from PIL.ExifTags import IFD, Base

# Named one by one: maker notes and other blocks can hold a location, serial numbers or a thumbnail.
_MAIN_TAGS = (Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright)
_CAPTURE_TAGS = (
    Base.DateTimeOriginal, Base.DateTimeDigitized, Base.OffsetTimeOriginal, Base.SubsecTimeOriginal,
    Base.ExposureTime, Base.FNumber, Base.ISOSpeedRatings, Base.FocalLength, Base.FocalLengthIn35mmFilm,
    Base.LensMake, Base.LensModel,
)  # fmt: skip
SOFTWARE = "Burstport"
DAMAGED_EXIF = (OSError, SyntaxError, ValueError, TypeError, AttributeError, LookupError, OverflowError, struct.error)


def stand_upright(image: Image.Image) -> None:
    """Decode the picture, and turn it in place as its EXIF says. Damage to other tags is no reason to refuse it."""
    image.load()
    with warnings.catch_warnings(action="ignore"), suppress(*DAMAGED_EXIF):
        ImageOps.exif_transpose(image, in_place=True)  # it turns first, and then rewrites the block


def exif_to_keep(block: bytes, *, location: bool) -> Image.Exif:
    """The date, camera and exposure in an EXIF block, and its location on request. A damaged block gives none."""
    source = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            source.load(block)
            kept = chosen_tags(source, location=location)
            kept.tobytes()  # a value of the wrong type only shows when it is written
    except DAMAGED_EXIF:
        kept = Image.Exif()
    kept.update({Base.Orientation: 1, Base.Software: SOFTWARE})
    return kept


def chosen_tags(source: Image.Exif, *, location: bool) -> Image.Exif:
    kept = Image.Exif()
    kept.update({tag: source[tag] for tag in _MAIN_TAGS if _says_something(source.get(tag))})
    details = source.get_ifd(IFD.Exif)
    # TIFF/EP and some DNGs keep these in the main directory.
    capture = {tag: value for tag in _CAPTURE_TAGS if _says_something(value := details.get(tag, source.get(tag)))}
    if Base.DateTime in kept:
        capture.setdefault(Base.DateTimeOriginal, kept[Base.DateTime])
    if capture:
        kept[IFD.Exif] = {Base.ExifVersion: b"0232", **capture}
    if location and (place := source.get_ifd(IFD.GPSInfo)):
        kept[IFD.GPSInfo] = dict(place)
    return kept


def _says_something(value: object) -> bool:
    """Cameras write zeros and blanks for what they do not know."""
    return bool(value.strip("\0 :") if isinstance(value, str) else value)
