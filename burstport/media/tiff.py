"""16-bit TIFF and linear DNG. Pillow lays out the directories, since tifffile cannot write EXIF's nested ones."""

import io
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, TiffTags
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2

from burstport.burst.colour import SRGB_TO_XYZ, CameraColour, to_uint16
from burstport.errors import BurstportError
from burstport.imaging import srgb_to_linear

MAX_TIFF_PIXELS = 700_000_000  # six bytes each, in a file of under 4 GiB
_RGB, _LINEAR_RAW, _D65, _STRAIGHT_ALPHA = 2, 34892, 21, 2
_ROWS_PER_STRIP = 64
# Bradford's adaptation from ICC's white to sRGB's.
_D50_TO_D65 = np.array([[0.95558, -0.02304, 0.06316], [-0.02829, 1.00994, 0.02101], [0.01230, -0.02048, 1.32991]])


def write_tiff(path: Path, strips: Iterable[np.ndarray], height: int, exif: Image.Exif, profile: bytes | None) -> None:
    first = next(strips := iter(strips))
    directory = _directory((height, *first.shape[1:]), exif, _RGB)
    if profile:
        directory[Base.InterColorProfile] = profile
    _write(path, directory, itertools.chain([first], strips))


def write_dng(
    path: Path, strips: Iterable[np.ndarray], height: int, exif: Image.Exif, colour: CameraColour | bytes
) -> None:
    """Linear camera RGB with its `CameraColour`, or a display picture with its ICC profile, which is made linear."""
    white, exposure = 65535, 0.0
    if isinstance(colour, bytes):
        strips, xyz_to_camera, neutral = _linear_light(strips), np.linalg.inv(_primaries(colour)), np.ones(3)
    else:
        daylight = colour.white_balance if colour.daylight_balance is None else colour.daylight_balance
        xyz_to_camera = np.linalg.inv(SRGB_TO_XYZ @ colour.to_srgb @ np.diag(daylight / daylight[1]))
        neutral = colour.white_balance[1] / colour.white_balance
        exposure = colour.baseline_exposure
        if colour.clipped:  # an editor tints highlights that stop short of WhiteLevel
            white = round(white * colour.saturation)
    first = next(strips := iter(strips))
    directory = _directory((height, *first.shape[1:]), exif, _LINEAR_RAW)
    for tag, kind, value in (
        (Base.DNGVersion, TiffTags.BYTE, bytes([1, 4, 0, 0])),
        (Base.DNGBackwardVersion, TiffTags.BYTE, bytes([1, 1, 0, 0])),
        (Base.UniqueCameraModel, TiffTags.ASCII, exif.get(Base.Model) or "Burstport"),
        (Base.WhiteLevel, TiffTags.LONG, (white,) * 3),
        (Base.BaselineExposure, TiffTags.SIGNED_RATIONAL, _fractions(np.array([exposure]))),
        (Base.ColorMatrix1, TiffTags.SIGNED_RATIONAL, _fractions(xyz_to_camera)),
        (Base.CalibrationIlluminant1, TiffTags.SHORT, _D65),
        (Base.AsShotNeutral, TiffTags.RATIONAL, _fractions(neutral)),
    ):
        directory.tagtype[tag] = kind
        directory[tag] = value
    _write(path, directory, itertools.chain([first], strips))


def check_tiff_size(height: int, width: int) -> None:
    if height * width > MAX_TIFF_PIXELS:
        raise BurstportError(
            f"A TIFF or DNG holds at most {MAX_TIFF_PIXELS // 10**6} MP, and this would be {width}×{height}. "
            "Write a JPEG or PNG, or pass --size or --crop."
        )


def _directory(shape: tuple[int, ...], exif: Image.Exif, photometric: int) -> ImageFileDirectory_v2:
    height, width, channels = shape
    check_tiff_size(height, width)
    edges = np.append(np.arange(0, height, _ROWS_PER_STRIP), height) * width * 2 * channels
    directory = ImageFileDirectory_v2(prefix=b"II")
    directory.update(exif)
    directory.update(
        {
            Base.NewSubfileType: 0,
            Base.ImageWidth: width,
            Base.ImageLength: height,
            Base.BitsPerSample: (16,) * channels,
            Base.Compression: 1,
            Base.PhotometricInterpretation: photometric,
            Base.SamplesPerPixel: channels,
            Base.PlanarConfiguration: 1,
            Base.RowsPerStrip: _ROWS_PER_STRIP,
            Base.StripOffsets: tuple(edges[:-1].tolist()),  # Pillow adds the length of the directories
            Base.StripByteCounts: tuple(np.diff(edges).tolist()),
        }
    )
    if channels == 4:
        directory[Base.ExtraSamples] = _STRAIGHT_ALPHA
    return directory


def _write(path: Path, directory: ImageFileDirectory_v2, strips: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        directory.save(file)
        for strip in strips:
            file.write(np.ascontiguousarray(strip, "<u2").data)


def _fractions(values: np.ndarray) -> tuple[IFDRational, ...]:
    return tuple(IFDRational(round(value * 100_000), 100_000) for value in values.ravel().tolist())


def _primaries(profile: bytes) -> np.ndarray:
    """From the profile's linear RGB to XYZ under D65."""
    details = ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile
    colorants = [
        colorant for colorant in (details.red_colorant, details.green_colorant, details.blue_colorant) if colorant
    ]
    if len(colorants) < 3:
        raise BurstportError("A DNG needs the picture's primaries, which its colour profile lacks. Write a TIFF.")
    return _D50_TO_D65 @ np.array([xyz for xyz, _ in colorants]).T


def _linear_light(strips: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
    """Undo the curve that sRGB and Display P3 share."""
    table = to_uint16(srgb_to_linear(np.linspace(0, 1, 65536))).ravel()
    return (table[strip] for strip in strips)
