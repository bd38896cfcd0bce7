"""Ordinary photos, as people save them."""

import io

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from burstport.errors import BurstportError
from burstport.imaging import to_unit
from burstport.media.live_cover import display_p3
from burstport.media.photo import Photo
from burstport.media.still import read_still
from burstport.media.strips import write_png
from burstport.scenes import Scene

DEEP = np.uint16(65535 * Scene(1).draw(40, 56))
PIXELS = np.uint8(DEEP >> 8)
ALPHA = np.tile(np.linspace(0, 255, 56).astype(np.uint8), (40, 1))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright_in_every_format(orientation, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=turned(orientation))
    with Image.open(tmp_path / "a.png") as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    Image.fromarray(PIXELS).save(tmp_path / "a.JPG", exif=turned(orientation), quality=100, subsampling=0)
    write_png(tmp_path / "deep.png", [DEEP], len(DEEP), turned(orientation), display_p3())
    for name, samples in (("a.tif", PIXELS), ("deep.tif", DEEP), ("grey.tif", DEEP[..., 1])):
        tifffile.imwrite(tmp_path / name, samples, extratags=[(0x0112, "H", 1, orientation)])
    for path in tmp_path.iterdir():
        pixels = read_still(path).pixels
        assert pixels.dtype == (np.uint8 if path.stem == "a" else np.uint16), path.name
        assert np.abs(to_unit(pixels) - to_unit(upright))[..., 1].max() < 0.015, path.name


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bits_alpha_and_profile_survive_saving(suffix, tmp_path):
    Photo(DEEP, display_p3(), alpha=ALPHA).save(tmp_path / f"a{suffix}")
    photo = read_still(tmp_path / f"a{suffix}")
    assert np.array_equal(photo.pixels, DEEP) and np.array_equal(photo.alpha >> 8, ALPHA)
    assert photo.profile == display_p3()


def test_a_jpeg_shows_white_through_transparency_and_a_heic_keeps_it(tmp_path):
    for name in ("a.jpg", "a.heic"):
        Photo(PIXELS, alpha=ALPHA).save(tmp_path / name)
    assert read_still(tmp_path / "a.jpg").pixels[:, 0].min() > 250
    assert np.abs(read_still(tmp_path / "a.heic").alpha.astype(int) - ALPHA).max() < 6


def test_a_10_bit_heic_keeps_its_depth(tmp_path):
    pillow_heif.encode("RGB;16", (56, 40), DEEP.tobytes(), tmp_path / "named.jpg", quality=-1, chroma=444)
    pixels = read_still(tmp_path / "named.jpg").pixels
    assert pixels.dtype == np.uint16 and np.abs(to_unit(pixels) - to_unit(DEEP)).max() < 0.004


@pytest.mark.parametrize(("mode", "name"), [("L", "a.jpg"), ("LA", "a.png"), ("P", "a.png"), ("CMYK", "a.jpg")])
def test_other_modes_become_rgb(mode, name, tmp_path):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / name, quality=100)
    photo = read_still(tmp_path / name)
    assert np.abs(photo.pixels.astype(int) - np.asarray(image.convert("RGB"))).max() <= 3 and photo.alpha is None


def test_a_grey_profile_is_applied(tmp_path):
    """The profile is sRGB's, with its colour space and the name of its red curve changed."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = bytearray(srgb.replace(b"RGB XYZ", b"GRAYXYZ").replace(b"rTRC", b"kTRC"))
    curve = profile.index(b"para")
    profile[curve + 8 : curve + 16] = bytes([0, 0, 0, 0, 0, 1, 0, 0])  # a gamma of 1
    assert ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.xcolor_space == "GRAY"
    Image.new("L", (8, 8), 55).save(tmp_path / "a.png", icc_profile=bytes(profile))
    photo = read_still(tmp_path / "a.png")
    assert photo.profile is None and np.abs(photo.pixels.astype(int) - 128).max() <= 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.heic"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_file_that_is_cut_short_is_refused(name, share, tmp_path):
    Photo(DEEP).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(BurstportError, match="is damaged"):
        read_still(path)
