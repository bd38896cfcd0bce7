"""Reading RAW files as users have them."""

import struct

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import IFD, Base
from raw_helpers import COLOUR, AveragingEngine, make_burst, sample_mosaic, smooth_picture, write_burst

from burstport.errors import BurstportError
from burstport.media.folders import base_first, list_files, live_files, raw_frames
from burstport.media.photo import Photo
from burstport.media.raw_exif import read_raw_exif
from burstport.media.raw_writer import write_raw
from burstport.runtime.photo import run

PATTERNS = [("RG", "GB"), ("GR", "BG"), ("GB", "RG"), ("BG", "GR")]
X_TRANS = ("GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG")


def libraw(path, **options):
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(use_camera_wb=True, **options)


@given(st.sampled_from(PATTERNS), st.integers(40, 110), st.integers(40, 110), st.sampled_from([2, 4]))
def test_any_pattern_size_and_black_levels_give_the_scene(tmp_path_factory, pattern, height, width, scale):
    path, picture = tmp_path_factory.mktemp("raw") / "a.dng", smooth_picture(height, width)
    write_raw(path, sample_mosaic(picture, pattern), COLOUR, pattern=pattern, black=(200, 500, 800, 1100))
    result = run(path, model=AveragingEngine(scale=scale), linear=True).pixels / 65535
    expected = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    assert result.shape == expected.shape
    assert np.abs(result - expected).mean() < 0.3 * np.abs(expected[scale:] - expected[:-scale]).mean()
    assert np.abs(result - expected).max() < 0.03


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_and_crop_agree_with_libraw(tmp_path, orientation):
    path, pattern = tmp_path / "a.dng", PATTERNS[orientation % 4]
    write_raw(path, sample_mosaic(smooth_picture(101, 140), pattern), COLOUR, pattern=pattern, orientation=orientation)
    whole, expected = run(path, model=AveragingEngine()).pixels, libraw(path)
    assert whole.shape[:2] == (2 * expected.shape[0], 2 * expected.shape[1])
    assert np.median(np.abs(whole[::2, ::2].astype(int) - expected)) <= 1
    part = run(path, model=AveragingEngine(), crop=(7, 12, 90, 33)).pixels
    assert np.abs(part.astype(int) - whole[24:90, 14:194]).max() <= 1


@pytest.mark.parametrize("name", ["raw/canon_rggb.dng", "raw/kodak_grbg.KDC", "bursts/sony_handheld/DSC_01.dng"])
def test_colours_agree_with_libraw(shared, name):
    pictures = (
        run(shared / "data" / name, model=AveragingEngine(frames=1, tile=256)).pixels,
        libraw(shared / "data" / name),
    )
    ours, theirs = (
        cv2.cvtColor(cv2.resize(picture, (40, 40), interpolation=cv2.INTER_AREA) / np.float32(255), cv2.COLOR_RGB2Lab)
        for picture in pictures
    )
    assert np.linalg.norm(ours - theirs, axis=2).mean() < 2  # under one just noticeable difference


@pytest.mark.parametrize("clips_at", [1.0, 0.9])
def test_a_blown_highlight_is_white(tmp_path, clips_at):
    picture = smooth_picture(64, 64) * 0.3
    picture[20:44, 20:44] = clips_at
    write_raw(tmp_path / "a.dng", sample_mosaic(picture), COLOUR)
    assert run(tmp_path, model=AveragingEngine()).pixels[56:72, 56:72].min() >= 254


def test_an_untidy_folder_gives_the_same_photo(tmp_path):
    burst, untidy = make_burst(), tmp_path / "Été [2024]"
    write_burst(tmp_path / "tidy", burst)
    paths = write_burst(untidy, burst, ["IMG_2.DNG", "img_10.Dng", "IMG_11 é.dng"])
    for stray in ("._IMG_1.DNG", "IMG_2.JPG", "IMG_2.xmp", ".DS_Store", "Thumbs.db"):
        (untidy / stray).write_bytes(b"stray")
    (untidy / "edits").mkdir()
    run(untidy, untidy / "A result.dng", model=AveragingEngine())
    expected = run(tmp_path / "tidy", model=AveragingEngine()).pixels
    for inputs in (untidy, sorted(untidy.glob("*.*")), [*reversed(paths), paths[0]]):
        assert np.array_equal(run(inputs, model=AveragingEngine()).pixels, expected)


def test_a_converted_copy_is_not_a_second_frame(tmp_path):
    for name in ("a.CR2", "a.dng", "b.CR2"):
        (tmp_path / name).touch()
    assert [path.name for path in raw_frames(list_files([tmp_path]))] == ["a.CR2", "b.CR2"]


def test_a_live_photos_folder_may_hold_sidecars_and_earlier_results(tmp_path):
    for name in ("a.AAE", "a.HEIC", "a.MOV"):
        (tmp_path / name).touch()
    for suffix in ("jpg", "png", "dng"):
        Photo(np.zeros((64, 64, 3), np.uint8)).save(tmp_path / f"result.{suffix}")
    files = list_files([tmp_path])
    assert raw_frames(files) == []
    assert [path.name for path in live_files(files)] == ["a.HEIC", "a.MOV"]


def test_the_base_frame_is_chosen_by_number_name_or_path(tmp_path):
    paths = write_burst(tmp_path, make_burst(32, 32))
    for base in (2, "2", "img_2.DNG", "IMG_2", paths[1]):
        assert base_first(paths, base) == [paths[1], paths[0], paths[2]]
    for base in (0, 4, "IMG_9.dng"):
        with pytest.raises(BurstportError, match="from 1 to 3"):
            base_first(paths, base)


def spoil(path, how):
    data, picture = path.read_bytes(), smooth_picture(128, 160)
    if how == "X-Trans":
        write_raw(path, sample_mosaic(picture, X_TRANS), COLOUR, pattern=X_TRANS)
    elif how == "different sizes":
        write_raw(path, sample_mosaic(picture[:100]), COLOUR)
    elif how == "Bayer pattern":
        write_raw(path, sample_mosaic(picture, PATTERNS[1]), COLOUR, pattern=PATTERNS[1])
    elif how == "not a RAW":
        Image.new("RGB", (160, 128)).save(path, "JPEG")
    elif how == "limit":
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength"):
                tiff.pages[0].tags[tag].overwrite(20_000)
    else:
        path.write_bytes(data[:how])


@pytest.mark.parametrize("how", ["X-Trans", "different sizes", "Bayer pattern", "not a RAW", "limit", 0, 100, 9000, -2])
def test_a_bad_frame_is_named_with_its_cause(tmp_path, how):
    spoil(write_burst(tmp_path, make_burst())[1], how)
    with pytest.raises(BurstportError, match=f"IMG_2.dng.*{how if isinstance(how, str) else 'cut off'}"):
        run(tmp_path, tmp_path / "out.png", model=AveragingEngine())
    assert len(list(tmp_path.iterdir())) == 3


def test_a_demosaicked_dng_is_refused(shared):
    with pytest.raises(BurstportError, match=r"lg_linear_rotated.dng is already demosaicked"):
        run(shared / "data/raw/lg_linear_rotated.dng", model=AveragingEngine())


@pytest.mark.parametrize("name", ["canon_rggb.dng", "kodak_grbg.KDC"])
@pytest.mark.parametrize("share", [0.3, 0.9, 0.999])
def test_a_cut_off_camera_file_is_refused(shared, tmp_path, name, share):
    data = (shared / "data/raw" / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(BurstportError, match=f"{name} is cut off"):
        run(tmp_path, model=AveragingEngine(frames=1, tile=256))


def exif_block(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes()


@pytest.mark.parametrize("container", ["TIFF", "ORF", "RAF", "CR3"])
def test_exif_is_found_in_each_containers_header(tmp_path, container):
    camera, date = {Base.Model: "X1"}, {Base.DateTimeOriginal: "2024:05:06 07:08:09"}
    block = exif_block({**camera, IFD.Exif: date})
    boxes = [(b"CMT1", exif_block(camera)[6:]), (b"CMT2", exif_block(date)[6:])]
    headers = {
        "TIFF": block[6:],
        "ORF": b"MMOR" + block[10:],
        "RAF": b"FUJIFILMCCD-RAW " + bytes(132) + b"\xff\xd8\xff\xe1\0\0" + block,
        "CR3": b"\0\0\0\x18ftypcrx " + b"".join(struct.pack(">I", len(body) + 8) + box + body for box, body in boxes),
    }
    (tmp_path / "a").write_bytes(headers[container])
    exif = Image.Exif()
    exif.load(read_raw_exif(tmp_path / "a"))
    assert exif[Base.Model] == "X1"
    assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2024:05:06 07:08:09"


def spoil_scene(path, stray):
    if stray == "other scene":
        write_burst(path.parent, make_burst(scene=5, frames=1), [path.name])
    else:
        noise = np.random.default_rng(0).normal(0, 0.002, (128, 160))
        write_raw(path, noise * (stray == "lens cap"), COLOUR)


@pytest.mark.parametrize("stray", ["other scene", "black", "lens cap"])
@pytest.mark.parametrize("index", [0, 2])
def test_one_black_or_stray_frame_is_left_out_with_a_note(tmp_path, stray, index):
    paths = write_burst(tmp_path, make_burst(frames=4))
    spoil_scene(paths[index], stray)
    photo = run(tmp_path, model=AveragingEngine())
    assert len(photo.notes) == 1 and photo.notes[0].startswith(f"Left out {paths[index].name}")
    assert np.array_equal(photo.pixels, run(paths[:index] + paths[index + 1 :], model=AveragingEngine()).pixels)
    with pytest.raises(BurstportError, match="same scene"):
        run(tmp_path, model=AveragingEngine(), base=paths[index])


@pytest.mark.parametrize("counts", [(1, 1), (3, 3), (4, 2)])
def test_two_bursts_in_one_folder_are_refused(tmp_path, counts):
    for scene, count in enumerate(counts):
        write_burst(tmp_path, make_burst(scene=5 * scene, frames=count), [f"{scene}_{n}.dng" for n in range(count)])
    with pytest.raises(BurstportError, match=r"1_0.dng does not show the same scene as 0_0.dng"):
        run(tmp_path, model=AveragingEngine())


@pytest.mark.parametrize(("name", "compression", "cause"), [("a.dng", 52546, "JPEG XL"), ("a.GPR", 9, "GoPro")])
def test_a_compression_that_cannot_be_read_is_named(tmp_path, name, compression, cause):
    (path,) = write_burst(tmp_path, make_burst(32, 32, frames=1), [name])
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(compression)
    with pytest.raises(BurstportError, match=f"{name} is .*{cause}"):
        run(tmp_path)


def test_a_gopro_file_gives_way_to_its_converted_copy(tmp_path):
    for name in ("a.GPR", "a.dng"):
        (tmp_path / name).touch()
    assert [path.name for path in raw_frames(list_files([tmp_path]))] == ["a.dng"]


@pytest.mark.parametrize(("suffix", "kind"), [("jpg", "JPEG"), ("png", "PNG")])
def test_a_burst_of_developed_pictures_is_named(tmp_path, suffix, kind):
    for index in range(3):
        Image.new("RGB", (64, 64)).save(tmp_path / f"{index}.{suffix}")
    with pytest.raises(BurstportError, match=f"3 files are {kind}.*RAW frames"):
        run(tmp_path)
