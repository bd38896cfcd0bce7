"""What a phone's DNG leaves to its reader: shading, crop, black levels, bad pixels, noise and early clipping."""

import struct

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL.ExifTags import Base
from raw_helpers import COLOUR, AveragingEngine, make_burst, mosaic_of, sample_mosaic, smooth_picture

from burstport.burst.defects import find_defects
from burstport.burst.frame import Frame, pack
from burstport.burst.noise import Noise
from burstport.errors import BurstportError
from burstport.media.raw import read_raw
from burstport.media.raw_burst import RawBurst
from burstport.media.raw_writer import write_raw
from burstport.metrics import psnr
from burstport.runtime import run

BLACK, WHITE = 512, 16383
PATTERNS = [("RG", "GB"), ("GR", "BG"), ("GB", "RG"), ("BG", "GR")]
BURST = make_burst(frames=4, shot=5e-4, scene=2)
HEIGHT, WIDTH = 128, 160


def levels_of(light, black=BLACK):
    return np.clip(np.rint(light * (WHITE - BLACK) + black), 0, WHITE).astype(np.uint16)


def opcodes(number, *entries):
    data = b"".join(struct.pack(">4I", code, 0x01030000, 0, len(body)) + body for code, body in entries)
    return getattr(Base, f"OpcodeList{number}"), "B", 4 + len(data), struct.pack(">I", len(entries)) + data


def fractions(tag, values, kind="2i"):
    return tag, kind, np.size(values), [part for value in np.ravel(values) for part in (round(value * 256), 256)]


def gain_map(points, area, pitch, planes=1):
    """As Android writes it: the points span the picture from edge to edge."""
    rows, columns = points.shape[:2]
    header = (*area, 0, planes, pitch, pitch, rows, columns, 1 / (rows - 1), 1 / (columns - 1), 0, 0, planes)
    return 9, struct.pack(">4i4I2I4dI", *header) + points.astype(">f4").tobytes()


def vignette(strength, height, width):
    """Nine by thirteen points of a lopsided vignette, and the gain that they give each pixel."""
    points = 1 + strength * np.add.outer(np.linspace(-1, 0.8, 9) ** 2, np.linspace(-0.7, 1, 13) ** 2)
    down, across = ((np.arange(side) + 0.5) / side * last for side, last in ((height, 8), (width, 12)))
    rows = np.array([np.interp(across, np.arange(13), row) for row in points])
    return points, np.array([np.interp(down, np.arange(9), column) for column in rows.T]).T


def bayer_shading(height, width, strengths=(1.2, 0.9, 1.0, 0.6)):
    gains, maps = np.empty((height, width)), []
    for (row, column), strength in zip(np.ndindex(2, 2), strengths, strict=True):
        points, everywhere = vignette(strength, height, width)
        gains[row::2, column::2] = everywhere[row::2, column::2]
        maps.append(gain_map(points, (row, column, height, width), 2))
    return gains, opcodes(2, *maps)


def merged(path, **options):
    return run(path, model=AveragingEngine(), linear=True, **options).pixels / 65535


def spoil(kind, light, index):
    """A frame's levels and tags."""
    rng = np.random.default_rng(1)
    places = tuple(rng.integers(0, (HEIGHT, WIDTH), (40, 2)).T)
    levels = levels_of(light)
    match kind:
        case "gain map":
            gains, tag = bayer_shading(HEIGHT, WIDTH, np.array([1.2, 0.9, 1.0, 0.6]) * (1 + 0.1 * index))
            return levels_of(light / gains), [tag]
        case "gain map after demosaicking":
            points, gains = map(np.dstack, zip(*(vignette(x, HEIGHT, WIDTH) for x in (1.2, 0.9, 0.6)), strict=True))
            return levels_of(light / sample_mosaic(gains)), [opcodes(3, gain_map(points, (0, 0, 0, 0), 1, planes=3))]
        case "radial vignette":
            rows, columns = np.indices(light.shape) + 0.5
            squared = ((rows - 64) ** 2 + (columns - 64) ** 2) / (64**2 + 96**2)
            tag = opcodes(3, (3, struct.pack(">7d", 1.5, 0.5, 0, 0, 0, 0.4, 0.5)))
            return levels_of(light / (1 + 1.5 * squared + 0.5 * squared**2)), [tag]
        case "black rows and columns":
            down, across = (np.random.default_rng(index).normal(0, 90, side) for side in light.shape)
            down, across = down - down.mean(), across - across.mean()
            tags = [fractions(Base.BlackLevelDeltaV, down), fractions(Base.BlackLevelDeltaH, across)]
            return levels_of(light, BLACK + down[:, None] + across), tags
        case "black pattern":
            pattern = BLACK + np.array([[-300, 200], [100, -50], [300, -200], [-100, 50]])
            tags = [(Base.BlackLevelRepeatDim, "H", 2, (4, 2)), fractions(Base.BlackLevel, pattern, "2I")]
            return levels_of(light, np.tile(pattern, (HEIGHT // 4, WIDTH // 2))), tags
        case "crop":
            tags = [(Base.DefaultCropOrigin, "I", 2, (6, 4)), fractions(Base.DefaultCropSize, (WIDTH, HEIGHT), "2I")]
            return np.pad(levels, ((4, 8), (6, 2))), tags
        case "marked by value":
            levels[places] = 0
            return levels, [opcodes(1, (4, struct.pack(">2I", 0, 0)))]
        case "marked in a list":
            levels[places], levels[30:60, 71], levels[90:93, 20:23] = WHITE, WHITE, WHITE
            numbers = np.array([0, 40, 2, *np.transpose(places).ravel(), 30, 71, 60, 72, 90, 20, 93, 23], ">i4")
            return levels, [opcodes(1, (5, numbers.tobytes()))]
        case "hot and dead":
            levels[places] = rng.choice([BLACK, WHITE], 40)
    return levels, []


def write_spoilt(folder, kind):
    for index, planes in enumerate(BURST.frames):
        levels, tags = spoil(kind, mosaic_of(planes), index)
        write_raw(folder / f"{index}.dng", levels, COLOUR, tags=tags)
    return folder


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return merged(write_spoilt(tmp_path_factory.mktemp("plain"), "plain"))


@pytest.mark.parametrize(
    "kind",
    [
        "gain map", "gain map after demosaicking", "radial vignette", "black rows and columns", "black pattern", "crop",
        "marked by value", "marked in a list", "hot and dead",
    ],
)  # fmt: skip
def test_a_burst_scores_like_a_plain_one(tmp_path, plain, kind):
    result, truth = merged(write_spoilt(tmp_path, kind)), np.moveaxis(BURST.truth, 0, -1)
    assert psnr(result, truth) > psnr(plain, truth) - 0.3
    assert psnr(result, plain) > 45


@settings(phases=[Phase.generate])
@given(st.sampled_from(PATTERNS), st.tuples(*[st.integers(0, 5)] * 4), st.integers(0, 1))
def test_every_correction_lies_right_in_any_active_area_and_crop(tmp_path_factory, pattern, corners, odd):
    (top, left, y, x), height, width = corners, 80 + odd, 96 - odd
    picture, path = smooth_picture(height, width), tmp_path_factory.mktemp("raw") / "a.dng"
    gains, shading = bayer_shading(height, width, (0.6, 0.5, 0.45, 0.55)[:: 1 if odd else -1])
    by_row = np.resize([200, -200, 0], height)
    levels = levels_of(sample_mosaic(picture, pattern) / gains, BLACK + by_row[:, None])
    levels[y + 2, x + 2] = WHITE
    tags = [
        (Base.ActiveArea, "I", 4, (top, left, top + height, left + width)),
        (Base.DefaultCropOrigin, "I", 2, (x + 1, y + 1)),
        (Base.DefaultCropSize, "I", 2, (81, 70)),
        fractions(Base.BlackLevelDeltaV, by_row),
        opcodes(1, (5, np.array([0, 1, 0, top + y + 2, left + x + 2], ">i4").tobytes())),
        shading,
    ]
    write_raw(path, np.pad(levels, ((top, 2), (left, 2))), COLOUR, pattern=pattern, tags=tags)
    expected = cv2.resize(picture[y + 1 : y + 71, x + 1 : x + 82], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    error = np.abs(merged(path) - expected)
    assert error.mean() < 0.001 and error.max() < 0.03
    assert np.abs(merged(path, crop=(30, 20, 40, 40)) - expected[40:120, 60:140]).max() < 0.01


def test_fractional_black_levels_for_over_a_thousand_rows(tmp_path):
    by_row = np.resize([0.25, -0.25], 1100)
    levels = np.full((1100, 32), 100, np.uint16)
    tags = [fractions(Base.BlackLevelDeltaV, by_row)]
    write_raw(tmp_path / "a.dng", levels, COLOUR, black=(64,) * 4, white=1023, tags=tags)
    frame = read_raw(tmp_path / "a.dng").frame
    assert np.abs(frame.linear(frame.cells) * 959 - (35.75, 35.75, 36.25, 36.25)).max() < 0.02


@settings(max_examples=60)
@given(st.integers(0, 10_000))
def test_a_damaged_opcode_list_gives_a_picture_or_a_message(tmp_path_factory, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("raw") / "a.dng"
    code, kind, count, data = bayer_shading(32, 32)[1]
    data = np.frombuffer(data, np.uint8).copy()
    data[rng.integers(0, 110, 2)] = rng.integers(256, size=2)
    write_raw(path, levels_of(np.full((32, 32), 0.1)), COLOUR, tags=[(code, kind, count, data.tobytes())])
    try:
        assert merged(path).min() > 0
    except BurstportError as error:
        assert "a.dng" in str(error) and "damaged" in str(error)


def test_a_correction_that_is_not_applied_is_named(tmp_path):
    warp = opcodes(3, (1, struct.pack(">I8d", 1, 1, 0, 0, 0, 0, 0, 0.5, 0.5)))
    write_raw(tmp_path / "a.dng", levels_of(np.full((32, 32), 0.1)), COLOUR, tags=[warp])
    assert "WarpRectilinear" in run(tmp_path, model=AveragingEngine()).notes[0]


@pytest.mark.parametrize(("factor", "believed"), [(1, True), (0, False), (0.05, False), (20, False), (np.nan, False)])
def test_a_noise_profile_is_used_where_the_picture_bears_it_out(tmp_path, factor, believed):
    tag = (Base.NoiseProfile, "d", 6, (factor * BURST.noise.shot, factor * BURST.noise.read) * 3)
    write_raw(tmp_path / "a.dng", levels_of(mosaic_of(BURST.frames[0])), COLOUR, tags=[tag])
    noise = RawBurst.open([tmp_path / "a.dng"]).decode(4).registered.noise
    assert (noise.shot == pytest.approx(BURST.noise.shot, rel=1e-9)) == believed
    assert noise.variance(0.2) == pytest.approx(BURST.noise.variance(0.2), rel=0.4)


@pytest.mark.parametrize(("shake", "star_sigma"), [(0, 0.6), (0.3, 0.6), (3, 0.6), (3, 0.2)])
@pytest.mark.parametrize("count", [3, 8])
def test_hot_pixels_are_found_and_stars_are_kept(shake, star_sigma, count):
    rng, noise = np.random.default_rng(0), Noise(2e-4, 1e-6)
    places = np.stack(np.mgrid[8:128:14, 8:128:14], axis=-1).reshape(-1, 2) + rng.integers(0, 2, (81, 2))
    stars, hot = places[::2], np.array([*places[1::2], (0, 0), (127, 5)])
    heat, brightness = rng.uniform(0.04, 1, len(hot)), np.geomspace(0.02, 2, len(stars))
    frames = []
    for _ in range(count):
        shift = rng.uniform(-shake, shake, 2)
        down, across = (
            np.exp(-((np.arange(128) - (stars + shift)[:, axis, None]) ** 2) / (2 * star_sigma**2)) for axis in (0, 1)
        )
        light = (0.01 + (down.T * brightness) @ across) * np.tile([[0.5, 1], [1, 0.6]], (64, 64))
        light[tuple(hot.T)] += heat
        light += rng.normal(0, np.sqrt(noise.variance(light)))
        frames.append(Frame(pack(np.minimum(light, 1).astype(np.float32))))
    assert sorted(find_defects(frames, noise).tolist()) == sorted(hot.tolist())


@pytest.mark.parametrize("clips_at", [1.0, 0.84, 0.6])
def test_an_output_dng_has_white_highlights_its_exposure_and_shading_once(tmp_path, clips_at):
    picture = np.full((96, 96, 3), 0.3 / COLOUR.white_balance)
    gains, shading = bayer_shading(96, 96)
    light = sample_mosaic(picture) / gains
    light[36:64, 26:54] = clips_at
    tags = [shading, fractions(Base.BaselineExposure, 1.25)]
    write_raw(tmp_path / "in.dng", levels_of(light), COLOUR, tags=tags)
    pixels = run(tmp_path / "in.dng", tmp_path / "out.dng", model=AveragingEngine()).pixels
    assert np.abs(pixels[4:40, 4:-4] / 65535 - picture[0, 0]).max() < 0.005
    with tifffile.TiffFile(tmp_path / "out.dng") as tiff:
        written = tiff.pages[0].tags
        assert np.divide(*written["BaselineExposure"].value) == 1.25 and "OpcodeList2" not in written
    with rawpy.imread(str(tmp_path / "out.dng")) as raw:
        assert raw.postprocess(use_camera_wb=True, no_auto_bright=True)[84:116, 64:96].min() >= 254
    assert run(tmp_path / "in.dng", model=AveragingEngine()).pixels[84:116, 64:96].min() >= 254


def test_an_output_dng_without_clipping_keeps_the_sensors_white(tmp_path):
    write_raw(tmp_path / "in.dng", levels_of(sample_mosaic(smooth_picture(64, 64)) * 1.7), COLOUR)
    run(tmp_path / "in.dng", tmp_path / "out.dng", model=AveragingEngine())
    with rawpy.imread(str(tmp_path / "out.dng")) as raw:
        assert raw.white_level == 65535


@pytest.mark.parametrize("name", ["gain_map", "black_rows", "default_crop", "marked_pixels"])
def test_bursts_from_another_writer_score_like_their_plain_one(shared, name):
    folder = shared / "faults" / "bursts"
    truth = tifffile.imread(folder / "plain.truth.tiff") / 65535
    assert psnr(merged(folder / name), truth) > psnr(merged(folder / "plain"), truth) - 0.3
