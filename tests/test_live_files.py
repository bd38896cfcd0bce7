import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from live_files import COVER_FRAME, HEIGHT, TIMES, WIDTH, motion_photo, movie, small_frames, still, view
from PIL import ImageCms

from burstport.errors import BurstportError
from burstport.imaging import resize
from burstport.live.choice import choose_frames
from burstport.live.contact_sheet import contact_sheet
from burstport.media.folders import list_files, live_photos
from burstport.media.live import read_live_photo
from burstport.media.live_cover import convert_profile, decode_cover, display_p3
from burstport.metrics import psnr


@pytest.mark.parametrize(
    ("turns", "full_range", "matrix"),
    [(0, True, "ITU601"), (1, False, "ITU709"), (2, True, "ITU709"), (3, False, "ITU601")],
)
def test_frames_come_out_upright_and_in_their_true_colours(tmp_path, turns, full_range, matrix):
    frame = np.zeros((HEIGHT // 2, WIDTH // 2, 3), np.uint8)
    frame[:48, :64], frame[:48, 64:], frame[48:, :64] = (220, 30, 30), (30, 200, 40), (250, 250, 250)
    video = movie([frame] * len(TIMES), turns=turns, full_range=full_range, matrix=matrix)
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", video, turned=bool(turns)))
    assert np.abs(live.frame(5).astype(int) - frame)[24::48, 32::64].max() <= 3
    assert psnr(live.cover.pixels, view(COVER_FRAME), 255) > 38


@pytest.mark.parametrize("turns", [0, 1])
def test_a_mirrored_video_is_mirrored_back(tmp_path, turns):
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", movie(turns=turns, mirrored=True)))
    assert psnr(live.frame(0), small_frames()[0], 255) > 28


def test_moments_go_by_timestamps_and_neighbours_stop_at_a_gap(tmp_path):
    live = read_live_photo(motion_photo(tmp_path / "a.jpg"))
    np.testing.assert_allclose(live.video.times, np.array(TIMES) / 1000, atol=1e-3)
    assert choose_frames(live, 0) == (0, [1, 2, 3, 4], COVER_FRAME)
    assert choose_frames(live, 0.6)[:2] == (5, [6, 7])
    assert choose_frames(live, live.video.duration).target == len(TIMES) - 1
    for outside in (-0.1, 5, float("nan")):
        with pytest.raises(BurstportError, match="clip runs from 0"):
            choose_frames(live, outside)


def test_the_sharpest_frame_is_the_default(tmp_path):
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", movie(small_frames(sharp=6))))
    assert choose_frames(live, None).target == 6


@pytest.mark.parametrize(("microseconds", "anchor"), [(-1, COVER_FRAME), (9_000_000, len(TIMES) - 1)])
def test_a_cover_time_that_is_unknown_or_past_the_end(tmp_path, microseconds, anchor):
    assert choose_frames(read_live_photo(motion_photo(tmp_path / "a.jpg", None, microseconds)), 0).anchor == anchor


def test_a_pair_opens_by_either_file_whatever_its_case(tmp_path):
    photo, clip = tmp_path / "Été [1].JPG", tmp_path / "E\u0301te\u0301 [1].mov"
    photo.write_bytes(still())
    clip.write_bytes(movie())
    (tmp_path / "._Été [1].mov").write_bytes(b"resource fork")
    for given_paths in (photo, clip, [clip, photo]):
        assert read_live_photo(given_paths).sources == (photo, clip)
    photo.unlink()
    with pytest.raises(BurstportError, match="has no cover"):
        read_live_photo(clip)


def test_a_heic_with_its_video_in_a_box_and_p3_in_nclx(tmp_path):
    data, video = io.BytesIO(), movie()
    image = pillow_heif.from_bytes("RGB", (WIDTH, HEIGHT), view(COVER_FRAME).tobytes())
    image.save(data, save_nclx_profile=True, color_primaries=12, transfer_characteristics=13)
    (tmp_path / "a.heic").write_bytes(data.getvalue() + struct.pack(">I4s", len(video) + 8, b"mpvd") + video)
    live = read_live_photo(tmp_path / "a.heic")
    assert len(live.video.times) == len(TIMES)
    assert ImageCms.getProfileDescription(io.BytesIO(live.cover.profile)).strip() == "Display P3"


def test_srgb_red_lies_inside_display_p3():
    red = convert_profile(np.full((1, 1, 3), (255, 0, 0), np.uint8), None, display_p3())
    np.testing.assert_allclose(red[0, 0], (234, 51, 35), atol=1)


def test_a_wide_video_is_cut_to_the_covers_shape(tmp_path):
    wide = [np.pad(frame, ((0, 0), (20, 20), (0, 0))) for frame in small_frames()]
    live = read_live_photo(motion_photo(tmp_path / "a.jpg", movie(wide)))
    assert psnr(live.frame(0), small_frames()[0], 255) > 28


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    (folder / "a.jpg").write_bytes(still())
    movie(index_first=folder / "video.bin")
    motion_photo(folder / "motion.bin")
    return folder


@given(share=st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused_by_name(folder, share):
    for name, whole in (("a.mov", "video.bin"), ("b.jpg", "motion.bin")):
        data = (folder / whole).read_bytes()
        (folder / name).write_bytes(data[: int(share * len(data))])
        with pytest.raises(BurstportError, match=name):
            read_live_photo(folder / name)


@settings(max_examples=100)
@given(seed=st.integers(0, 10_000))
def test_corrupted_bytes_give_frames_or_a_message(folder, seed):
    rng, data = np.random.default_rng(seed), np.fromfile(folder / "motion.bin", np.uint8)
    data[rng.integers(-1200, 600, 6)] = rng.integers(256, size=6)  # the still's header and the video's index
    (folder / "c.jpg").write_bytes(data.tobytes())
    try:
        live = read_live_photo(folder / "c.jpg")
        target = choose_frames(live, None).target
        assert live.frame(target).shape[2] == 3
    except BurstportError as error:
        assert "c.jpg" in str(error)


def test_what_is_past_the_limits_is_refused_before_decoding(tmp_path):
    header = bytearray(still())
    struct.pack_into(">HH", header, header.index(b"\xff\xc0") + 5, 20_000, 20_000)
    with pytest.raises(BurstportError, match="limit is"):
        decode_cover(bytes(header), Path("huge.jpg"))
    with pytest.raises(BurstportError, match="limit is 30 s"):
        read_live_photo(motion_photo(tmp_path / "a.jpg", movie(times=range(0, 80_000, 10_000))))


def test_a_plain_photo_and_a_stray_file_are_told_apart(tmp_path):
    for name, data, message in (("a.jpg", still(), "plain photo"), ("b.jpg", b"text", "neither a JPEG")):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(BurstportError, match=message):
            read_live_photo(tmp_path / name)


def test_the_contact_sheet_shows_the_frames(tmp_path):
    sheet = contact_sheet(read_live_photo(motion_photo(tmp_path / "a.jpg")))
    assert psnr(sheet.pixels[: HEIGHT // 2, : WIDTH // 2], small_frames()[0], 255) > 28


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cut_short_pixel.jpg", "cut short"),
        ("cut_short_samsung.jpg", "cut short"),
        ("video_removed.jpg", "video has been removed"),
        ("mismatched_video.heic", "80×60 and the picture is 1080×1920"),
    ],
)
def test_real_damaged_files(shared, name, message):
    with pytest.raises(BurstportError, match=message):
        read_live_photo(shared / "data" / "live" / name)


@pytest.mark.parametrize(
    ("name", "cover", "frame", "count", "time"),
    [
        ("iphone15.MOV", (5712, 4284), (1920, 1440), 54, 1.435),
        ("galaxy_s22.heic", (4000, 3000), (1440, 1080), 55, 2.991),
        ("counter_motion.jpg", (768, 1024), (768, 1024), 186, 0.5),
    ],
)
def test_real_files(shared, name, cover, frame, count, time):
    live = read_live_photo(shared / "data" / "live" / name)
    last = len(live.video.times) - 1
    assert (live.cover.pixels.shape[:2], live.frame(last).shape[:2]) == (cover, frame)
    assert (last + 1, live.cover_time) == (count, pytest.approx(time, abs=1e-3))


def test_apples_identifiers_must_agree(shared, tmp_path):
    folder = shared / "data" / "live"
    (tmp_path / "a.MOV").write_bytes((folder / "iphone15.MOV").read_bytes().replace(b"F08C4D29", b"00000000"))
    with pytest.raises(BurstportError, match="identifiers differ"):
        read_live_photo([folder / "iphone15.HEIC", tmp_path / "a.MOV"])


IDENTIFIERS = [f"0000000{digit}-1111-2222-3333-444444444444" for digit in range(3)]


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize("inside", [False, True])
def test_a_video_that_surely_belongs_is_turned_like_its_cover(tmp_path, turns, inside):
    video = movie([np.rot90(frame, turns) for frame in small_frames()], identifier=IDENTIFIERS[0])
    if inside:
        motion_photo(tmp_path / "a.jpg", video)
    else:
        (tmp_path / "a.jpg").write_bytes(still(identifier=IDENTIFIERS[0]))
        (tmp_path / "a.mov").write_bytes(video)
    assert psnr(read_live_photo(tmp_path / "a.jpg").frame(0), small_frames()[0], 255) > 28


def test_a_portrait_video_that_only_shares_a_name_is_refused(tmp_path):
    (tmp_path / "a.jpg").write_bytes(still())
    (tmp_path / "a.mov").write_bytes(movie([np.rot90(frame) for frame in small_frames()]))
    with pytest.raises(BurstportError, match="96×128 and the picture is 256×192"):
        read_live_photo(tmp_path / "a.jpg")


def test_a_real_video_whose_tag_disagrees_with_its_cover(shared):
    live = read_live_photo(shared / "data" / "live" / "turned_video.JPG")
    frame = live.frame(live.video.nearest(live.cover_time))
    assert psnr(resize(frame, (48, 64)), resize(live.cover.pixels, (48, 64)), 255) > 20


def test_a_crossed_pair_names_the_file_that_matches(tmp_path):
    for name, ours, other in (("a", 0, 1), ("b", 1, 2), ("c", 2, 0)):
        (tmp_path / f"{name}.jpg").write_bytes(still(identifier=IDENTIFIERS[ours]))
        (tmp_path / f"{name}.mov").write_bytes(movie(identifier=IDENTIFIERS[other]))
    with pytest.raises(BurstportError, match=r"identifiers differ. The video of a.jpg is .*c.mov"):
        read_live_photo(tmp_path / "a.jpg")
    assert read_live_photo([tmp_path / "a.jpg", tmp_path / "c.mov"]).surely_paired
    (tmp_path / "c.mov").unlink()
    with pytest.raises(BurstportError, match=r"The picture of a.mov is .*b.jpg"):
        read_live_photo(tmp_path / "a.jpg")


@pytest.mark.parametrize("between", [b"", b"\0\0padding"])
@pytest.mark.parametrize("order", [1, -1])
def test_of_several_embedded_videos_the_main_one_is_used(tmp_path, order, between):
    preview = movie([frame[::2, ::2] for frame in small_frames()])
    path = motion_photo(tmp_path / "a.jpg", between.join([preview, movie()][::order]))
    assert read_live_photo(path).frame(0).shape == small_frames()[0].shape


def test_a_preview_does_not_stand_in_for_a_main_video_that_is_cut_short(tmp_path):
    preview, main = movie([frame[::2, ::2] for frame in small_frames()]), movie()
    with pytest.raises(BurstportError, match="cut short"):
        read_live_photo(motion_photo(tmp_path / "a.jpg", preview + main[:500]))
    assert read_live_photo(motion_photo(tmp_path / "a.jpg", main + preview[:500])).frame(0).shape[0] == HEIGHT // 2


def write_livp(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_livp_file_is_its_pair(tmp_path):
    members = {"__MACOSX/._IMG_1.JPG.mov": b"fork", "IMG_1.JPG.jpeg": still(), "IMG_1.JPG.MOV": movie()}
    path = write_livp(tmp_path / "Été.LIVP", members)
    live = read_live_photo(live_photos(list_files([tmp_path])))
    assert live.sources == (path,) and psnr(live.frame(0), small_frames()[0], 255) > 28
    assert psnr(live.cover.pixels, view(COVER_FRAME), 255) > 38


def test_a_bad_livp_file_is_refused_by_name(tmp_path):
    whole = write_livp(tmp_path / "a.livp", {"a.jpeg": still(), "a.mov": movie()}).read_bytes()
    size_at = whole.rindex(b"PK\x01\x02") + 24
    for data, cause in (
        (whole[: len(whole) // 2], "cut short"),
        (whole[:999] + bytes(9) + whole[1008:], "damaged"),
        (whole[:size_at] + struct.pack("<I", 2**31) + whole[size_at + 4 :], "over 500 MB"),
        (write_livp(tmp_path / "a.livp", {"a.jpeg": still()}).read_bytes(), "0 videos"),
    ):
        (tmp_path / "a.livp").write_bytes(data)
        with pytest.raises(BurstportError, match=f"a.livp .*{cause}"):
            read_live_photo(tmp_path / "a.livp")
