"""The five output formats, their metadata, and what is never replaced."""

import io

import cv2
import numpy as np
import pillow_heif
import pytest
import rawpy
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base
from raw_helpers import COLOUR, AveragingEngine, make_burst, sample_mosaic, smooth_picture, write_burst
from typer.testing import CliRunner

from burstport.cli.main import app
from burstport.errors import BurstportError
from burstport.media.exif import exif_to_keep
from burstport.media.limits import check_input_size, check_output_size
from burstport.media.photo import Photo
from burstport.media.raw_writer import write_raw
from burstport.runtime import photo as photos
from burstport.runtime.photo import run

PIXELS = (smooth_picture(75, 531) * 400).astype(np.uint8)


def capture_exif():
    exif = Image.Exif()
    exif.update({Base.Make: "Maker", Base.Model: "X1", Base.Orientation: 6})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2024:05:06 07:08:09", Base.MakerNote: b"secret place"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48.0, 51.0, 30.0)}
    return exif.tobytes()


def read_back(path):
    """Pixels of 8 bits, the ICC profile and the EXIF."""
    exif = Image.Exif()
    if path.suffix == ".dng":
        exif.load(path.read_bytes())
        with rawpy.imread(str(path)) as raw:
            return raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92)), None, exif
    image = pillow_heif.open_heif(path).to_pillow() if path.suffix == ".heic" else Image.open(path)
    return np.asarray(image), image.info["icc_profile"], image.getexif()


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".heic", ".tiff", ".dng"])
@pytest.mark.parametrize("keep_location", [False, True])
def test_each_format_holds_the_picture_its_profile_date_and_camera(tmp_path, suffix, keep_location):
    path = tmp_path / f"photo{suffix}"
    Photo(PIXELS, exif=capture_exif()).save(path, keep_location=keep_location)
    pixels, profile, exif = read_back(path)
    assert np.abs(pixels.astype(int) - PIXELS).mean() < 1.2
    assert suffix == ".dng" or "sRGB" in ImageCms.getProfileDescription(io.BytesIO(profile))
    assert (exif[Base.Model], exif[Base.Orientation]) == ("X1", 1)
    assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2024:05:06 07:08:09"
    assert exif.get_ifd(IFD.GPSInfo).get(GPS.GPSLatitude) == ((48, 51, 30) if keep_location else None)
    assert b"secret place" not in path.read_bytes()


@given(st.integers(0, 200), st.binary(max_size=6))
def test_damaged_exif_never_costs_the_photo(position, junk):
    block = capture_exif()
    kept = exif_to_keep(block[:position] + junk + block[position + len(junk) :], location=False)
    assert kept.tobytes()
    assert IFD.GPSInfo not in kept


def test_a_linear_dng_develops_like_its_base_frame(tmp_path):
    write_raw(tmp_path / "in.dng", sample_mosaic(smooth_picture(80, 100)), COLOUR)
    run(tmp_path / "in.dng", tmp_path / "out.dng", model=AveragingEngine())
    theirs, ours = read_back(tmp_path / "in.dng")[0], read_back(tmp_path / "out.dng")[0]
    assert np.median(np.abs(ours[::2, ::2].astype(int) - theirs)) <= 1


def test_linear_tiff_is_camera_rgb_from_black_to_white(tmp_path):
    write_raw(tmp_path / "in.dng", sample_mosaic(np.full((40, 40, 3), (0.0, 1.0, 0.25))), COLOUR)
    run(tmp_path / "in.dng", tmp_path / "out.tif", model=AveragingEngine(), linear=True, size=20)
    pixels = tifffile.imread(tmp_path / "out.tif")
    assert (pixels.shape, pixels.dtype) == ((20, 20, 3), np.uint16)
    assert np.abs(pixels - np.array([0, 65535, 16384])).max() <= 2


def test_outputs_are_replaced_on_request_and_inputs_never(tmp_path):
    paths, engine, output = write_burst(tmp_path, make_burst(32, 32)), AveragingEngine(), tmp_path / "out.png"
    output.write_bytes(b"mine")
    (tmp_path / "link.tiff").symlink_to(paths[1])
    for target, overwrite, cause in (
        (output, False, "exists"),
        (paths[2], True, "input"),
        ("link.tiff", True, "input"),
    ):
        with pytest.raises(BurstportError, match=cause):
            run(tmp_path, tmp_path / target, model=engine, overwrite=overwrite)
    assert (output.read_bytes(), engine.calls) == (b"mine", 0)
    photo = run(tmp_path, output, model=engine, overwrite=True)
    assert np.array_equal(Image.open(output), photo.pixels)
    with pytest.raises(BurstportError, match="input"):
        photo.save(paths[0], overwrite=True)


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("out.gif", {}, "no format"),
        ("out.jpg", {"linear": True}, "16 bits"),
        ("out.jpg", {"at": 0.0}, "--base"),
        ("out.jpg", {"crop": (0, 0, 33, 10)}, "32×32"),
        ("out.jpg", {"crop": (5, 5, 0, 10)}, "empty"),
        ("out.jpg", {"size": 0}, "longer side"),
        ("", {}, "folder"),
        ("IMG_1.dng/out.jpg", {}, "not a writable folder"),
    ],
)
def test_bad_options_are_refused_before_a_model_is_opened(tmp_path, output, options, cause):
    write_burst(tmp_path, make_burst(32, 32))
    with pytest.raises(BurstportError, match=cause):
        run(tmp_path, tmp_path / output, model="no such model", **options)


def test_limits_admit_a_200_megapixel_phone_at_twice_its_size_only(tmp_path):
    check_input_size(tmp_path, 12_288, 16_384)
    check_output_size(2 * 12_288, 2 * 16_384)
    with pytest.raises(BurstportError, match="--crop"):
        check_output_size(4 * 12_288, 4 * 16_384)


def test_the_command_shows_progress_and_writes_the_photo(tmp_path, monkeypatch):
    write_burst(tmp_path, make_burst())
    monkeypatch.setattr(photos, "open_engine", lambda *_: AveragingEngine(frames=2))
    arguments = ["run", str(tmp_path), "-o", str(tmp_path / "[b].png"), "--crop", "0,0,100,50", "--size", "120"]
    result = CliRunner().invoke(app, [*arguments, "--base", "2"])
    assert result.exit_code == 0, result.output
    assert "[b].png (120×60)" in result.stdout
    assert "Merging" in result.stderr
    assert "best 2 of 3" in result.stderr


@pytest.mark.parametrize("height", [1, 63, 64, 65, 128, 203])
def test_strips_join_into_the_whole_picture(height, tmp_path):
    deep = np.random.default_rng(height).integers(0, 65536, (height, 37, 4), np.uint16)
    Photo(deep[..., :3], alpha=deep[..., 3]).save(tmp_path / "a.png")
    assert np.array_equal(cv2.imread(tmp_path / "a.png", cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3]], deep)
    pixels = deep[..., :3].astype(np.uint8)
    Photo(pixels).save(tmp_path / "a.jpg")
    Image.fromarray(pixels).save(tmp_path / "whole.jpg", quality=95, subsampling=0)
    assert np.array_equal(Image.open(tmp_path / "a.jpg"), Image.open(tmp_path / "whole.jpg"))
