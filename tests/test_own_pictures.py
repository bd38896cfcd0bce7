"""Users' networks on photos: what export recognizes, and whether tiles match one pass of PyTorch."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from raw_helpers import make_burst, write_burst
from target_helpers import Function
from torch import nn

from burstport.bundle import Bundle
from burstport.errors import BurstportError
from burstport.export import Picture, Signature, export
from burstport.export.eager import EagerEngine
from burstport.export.quantization.calibration import gather_samples
from burstport.export.subject import describe
from burstport.runtime import load, run, verify
from burstport.runtime.image_pipeline import ImagePipeline
from burstport.scenes import Scene

NET = """
import torch
from torch import nn

class Enlarger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = [x for wide in (3, 32, 32) for x in (nn.Conv2d(wide, 32, 3, padding=1), nn.ReLU())]
        self.body = nn.Sequential(*layers, nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, x):
        return nn.functional.interpolate(x, scale_factor=2, mode="bilinear") + 0.1 * self.body(x)

def build():
    return Enlarger(), (torch.randn(1, 3, 32, 40),)
"""
EXAMPLE = torch.rand(1, 3, 32, 40, generator=torch.Generator().manual_seed(0))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photo(height=70, width=90, seed=1):
    return np.uint8(255 * Scene(seed).draw(height, width))


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def convs(count, channels=3):
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(count)))


def eager(module, examples=EXAMPLE, signature=None, **settings):
    subject = describe(module, examples, signature, **settings)
    return EagerEngine({name: entry.module for name, entry in subject.entry_points.items()}, subject.description)


def tiled(engine, *frames):
    return ImagePipeline(engine.description).restore(engine, frames, np.float32)


def one_pass(module, pixels):
    with torch.no_grad():
        return module(torch.tensor(pixels / np.float32(255)).permute(2, 0, 1)[None])[0].permute(1, 2, 0).clip(0, 1)


def levels(a, b):
    return 255 * float(np.abs(np.asarray(a) - np.asarray(b)).max())


def test_the_four_commands(command):
    Path("net.py").write_text(NET)
    for seed in range(2):
        save(f"my photos/{seed}.JPG", photo(seed=seed))
    Path("my photos/notes.txt").write_text("a stray file")
    save("photo.png", photo())
    code, output, errors = command(
        "export", "net.py:build", "--target=onnx", "--precision=int8", "--calibration", "my photos", "-o", "b"
    )
    assert code == 0 and "at ×2" in output and "halo of 4" in output and "scene stands in" in output, errors
    for inputs in ([], ["photo.png"], ["my photos"]):
        assert command("verify", "b", *inputs)[0] == 0
    assert command("run", "photo.png", "--model", "b", "-o", "out.png")[0] == 0
    exec(NET, names := {})
    assert levels(np.asarray(Image.open("out.png")) / 255, one_pass(names["Enlarger"](), photo())) < 1.5

    report = json.loads(command("evaluate", "b", "--data", "my photos", "--no-lpips", "--json")[1])
    scores = {method: figures["psnr"] for method, figures in report["cases"]["reduced ×2"].items()}
    assert report["pictures"] == 2 and 0 < abs(scores["network"] - scores["float network"]) < 0.1
    assert 20 < scores["network"] < scores["bicubic"] < 45  # it is untrained
    assert command("report", "b", "--no-measure", "-o", "r.html")[0] == 0
    assert f"{scores['bicubic']:.2f}" in Path("r.html").read_text(encoding="utf-8")

    save("pairs/LR/X2/01x2.png", photo(40, 44))
    save("pairs/HR/01.png", np.asarray(Image.fromarray(photo(40, 44)).resize((88, 80), Image.Resampling.BICUBIC)))
    report = json.loads(command("evaluate", "b", "--data", "pairs", "--quick", "--json")[1])
    assert report["cases"]["pairs"]["bicubic"]["psnr"] == 200

    Path("arrays").mkdir()
    example = F.avg_pool2d(EXAMPLE, 5, 1, 2).numpy()
    np.savez("arrays/a.npz", input_0=example, truth=load("b")(example)[0])
    assert command("verify", "b", "arrays")[0] == 0
    report = json.loads(command("evaluate", "b", "--data", "arrays", "--quick", "--json")[1])
    assert report["cases"]["arrays"]["network"]["psnr"] == 200

    code, output, _ = command("verify", "b", "--gate", "psnr=120", "--json")
    assert code == 1 and json.loads(output)["gate"]["psnr"] == 120 and "user's own: psnr 120" in output
    assert "takes one photo" in command("run", "my photos", "--model", "b", "-o", "x.png")[2]
    assert "has no figure" in command("verify", "b", "--gate", "sharpness=1")[2]


def pyramid(x, fine, coarse):
    return x + fine(x) + F.interpolate(coarse(F.avg_pool2d(x, 4)), scale_factor=4)


LOCAL = {
    "pointwise": (lambda: Function(lambda x: x * x), 0, 1),
    "convolutions": (lambda: Function(lambda x, body: x + body(x), convs(3)), 3, 1),
    "pyramid": (lambda: Function(pyramid, convs(1), convs(1)), 4, 4),
}


@pytest.mark.parametrize("kind", LOCAL)
def test_tiles_of_a_local_network_match_one_pass_at_any_size(kind):
    make, halo, multiple = LOCAL[kind]
    engine = eager(module := make())
    assert (engine.description.halo, engine.description.multiple) == (halo, multiple)

    @given(st.integers(8, 90), st.integers(8, 90))
    def matches(height, width):
        pixels = photo(height // multiple * multiple, width // multiple * multiple)
        result, notes = tiled(engine, pixels)
        assert levels(result, one_pass(module, pixels)) < 0.05 and not notes

    matches()
    assert tiled(engine, photo(1, 3))[0].shape == (1, 3, 3)


@pytest.mark.parametrize(
    "function",
    [lambda x: x * (0.9 + 0.1 * x.mean()), lambda x: x * torch.linspace(0.99, 1, x.shape[-1])],
    ids=["pooling", "position"],
)
def test_a_global_network_is_blended_and_says_by_how_much(function):
    engine = eager(module := Function(function))
    result, [note] = tiled(engine, photo())
    largest = engine.description.wiring.tiling_error[0]
    assert (
        f"up to {largest:.1f} levels" in note and largest / 4 < levels(result, one_pass(module, photo())) < 4 * largest
    )


def test_the_range_is_found_whatever_the_example():
    module = Function(lambda x: x + 0.5 * torch.sin(x))  # off by half a level, if those are 0…255
    result, _ = tiled(eager(module), photo())
    assert levels(result, photo() / 255) < 0.51
    result, _ = tiled(eager(Function(lambda x: 2 * x - 1)), photo())
    assert levels(result, photo() / 255) < 0.01


def denoiser(white):
    """Smooths what is within the noise of its surroundings, and has a bias of under a tenth of a level."""

    def denoise(x):
        detail = x - F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
        return x - detail * (detail.abs() < 0.12 * white) + 0.0003 * white

    return Function(denoise)


@pytest.mark.parametrize("white", [1, 255])
def test_of_two_ranges_that_give_a_fair_picture_the_one_that_restores_is_taken(white):
    assert eager(denoiser(white)).description.wiring.source.picture.black_and_white == (0, white)


@pytest.mark.parametrize(
    "picture",
    [
        Picture(range=(0, 255), layout="NHWC", channels="BGR", mean=(104, 117, 123)),
        Picture(layout="NCHW", mean=MEAN, std=STD),
        Picture(range=(-1, 1), layout="NCHW", linear=True),
    ],
    ids=str,
)
def test_a_declared_encoding_is_what_the_network_gets(picture):
    seen, example = [], torch.zeros((1, 16, 16, 3) if picture.layout == "NHWC" else (1, 3, 16, 16))
    engine = eager(Function(lambda x: seen.append(x) or x), example, Signature(inputs=[picture]))
    red = np.full((16, 16, 3), (255, 51, 0), np.uint8)
    assert levels(tiled(engine, red)[0], red / 255) < 0.01
    expected = (
        [-104, 51 - 117, 255 - 123]
        if picture.layout == "NHWC"
        else [1, 2 * 0.0331 - 1, -1]
        if picture.linear
        else (np.array([1, 0.2, 0]) - MEAN) / STD
    )
    first = seen[-1][0, 0, 0] if picture.layout == "NHWC" else seen[-1][0, :, 0, 0]
    np.testing.assert_allclose(first, expected, atol=1e-3)


def test_a_grey_network_changes_only_the_luma():
    pixels = photo() // 2
    result, _ = tiled(eager(Function(lambda x: x + 0.05), EXAMPLE[:, :1]), pixels)
    assert levels(result, pixels / 255 + 0.05) < 0.01


@pytest.mark.parametrize("stacked", [False, True])
def test_the_frames_of_a_clip_are_centred_on_the_base(stacked, tmp_path):
    for number in range(1, 12):
        save(tmp_path / f"frame {number}.png", np.full((20, 20, 3), 10 * number, np.uint8))
    module = Function(lambda x: x.reshape(1, 3, 3, 16, 16)[:, :, 0])  # a frame in each channel
    signature = Signature(inputs=[Picture(layout="N(FC)HW")]) if stacked else None
    engine = eager(module, torch.rand((1, 9, 16, 16) if stacked else (1, 3, 3, 16, 16)), signature)
    for base, expected in ((None, [50, 60, 70]), ("frame 10.png", [90, 100, 110]), (1, [10, 10, 20])):
        assert (
            run(tmp_path, tmp_path / "a result.png", model=engine, base=base, overwrite=True).pixels[5, 5].tolist()
            == expected
        )


def test_crop_size_and_alpha(tmp_path):
    engine = eager(Function(lambda x: F.interpolate(x, scale_factor=2)))
    path = save(tmp_path / "a.png", np.dstack([photo(), np.full((70, 90), 100, np.uint8)]))
    part = run(path, model=engine, crop=(7, 30, 50, 9))
    assert np.array_equal(part.pixels[::2, ::2], photo()[30:39, 7:57]) and part.alpha.shape == (18, 100)
    run(path, tmp_path / "b.png", model=engine, size=90)
    assert np.asarray(Image.open(tmp_path / "b.png"))[3, 3].tolist() == [*photo()[3, 3], 100]


def test_a_burst_network_runs_on_raw_frames(tmp_path):
    write_burst(tmp_path, make_burst(96, 128, frames=3))
    module = Function(lambda x: F.interpolate(x[:, 0, [0, 1, 3]], scale_factor=4))
    raw = Signature(inputs=[Picture(channels="RGGB")])
    small, whole = (run(tmp_path, model=eager(module, torch.rand(1, 3, 4, n, n), raw), linear=True) for n in (24, 64))
    assert small.pixels.shape == (192, 256, 3)
    ours = run(tmp_path, model="mfsr-gan", linear=True).pixels
    np.testing.assert_allclose(small.pixels.mean((0, 1)), ours.mean((0, 1)), rtol=0.03)
    assert np.array_equal(small.pixels, whole.pixels)
    assert "RGGB" in describe(module, torch.rand(1, 3, 4, 24, 24)).notes[0]


def test_a_burst_network_is_scored_beside_its_float_graph(command):
    Path("photos").mkdir()
    Image.fromarray(photo(200, 200)).save("photos/a.png")
    module = Function(lambda x: F.interpolate(x[:, 0, [0, 1, 3]], scale_factor=4))
    export(
        module, torch.rand(1, 2, 4, 24, 24), "b", "onnx", "fp32", signature=Signature(inputs=[Picture(channels="RGGB")])
    )
    scores = json.loads(command("evaluate", "b", "--data", "photos", "--quick", "--json")[1])["cases"]["burst"]
    assert scores["float network"]["psnr"] == pytest.approx(scores["network"]["psnr"], abs=0.01)


def test_a_network_that_enlarges_is_calibrated_against_reduced_photos(tmp_path):
    pixels = photo(80, 100)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    module = Function(lambda x: F.interpolate(x, scale_factor=2))
    samples = gather_samples(describe(module, 255 * torch.rand(1, 3, 16, 24)), tmp_path, "int8", 0.1)[0]["forward"]
    reduced = [sample for sample in samples if sample.photo]
    assert len(reduced) == 8 < len(samples)
    for sample in reduced:
        truth = Image.fromarray(np.uint8(sample.truth[0].transpose(1, 2, 0).round()))
        expected = np.asarray(truth.resize((24, 16), Image.Resampling.BICUBIC))
        np.testing.assert_allclose(sample.inputs[0][0].permute(1, 2, 0)[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-3)


def test_a_result_that_is_held_in_a_file_is_the_same(monkeypatch, tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.png")
    engine = eager(Function(lambda x: F.interpolate(x, scale_factor=2)))
    monkeypatch.setattr("burstport.media.paging.MAX_RESIDENT_BYTES", 0)
    result = run(tmp_path / "a.png", tmp_path / "b.png", model=engine)
    for pixels in (result.pixels, np.asarray(Image.open(tmp_path / "b.png"))):
        assert np.array_equal(pixels, photo().repeat(2, 0).repeat(2, 1))


class Denoiser(nn.Module):
    def forward(self, noisy, *, sigma, mode, gains):
        return {"weights": noisy.mean(1, keepdim=True), "clean": noisy * gains[mode] - sigma}


def test_keywords_constants_names_and_sizes(tmp_path):
    examples = {"noisy": EXAMPLE, "sigma": torch.tensor([0.02]), "mode": "soft", "gains": {"soft": 0.9}}
    signature = Signature(outputs={"weights": "tensor", "clean": Picture()})
    bundle = export(Denoiser(), examples, tmp_path / "b", "onnx", signature=signature, tile=16, sizes=[(70, 90)])
    assert Bundle.open(bundle.folder) == bundle and list(bundle.artifacts) == ["forward", "forward_70x90"]
    assert [spec.name for spec in bundle.entry("forward").inputs] == ["noisy", "sigma"]
    loaded, sigma = load(bundle), np.zeros(1, np.float32)
    for size in ((16, 16), (70, 90)):
        np.testing.assert_allclose(loaded(np.ones((1, 3, *size), np.float32), sigma)[1], 0.9)
    assert ImagePipeline(loaded.description)._job([photo()]).entry_point == "forward_70x90"
    result = run(save(tmp_path / "a.png", photo()), model=loaded).pixels
    assert levels(result / 255, (0.9 * (photo() / 255) - 0.02).clip(0, 1)) < 0.51
    np.savez(tmp_path / "a.npz", input_0=EXAMPLE[..., :16, :16], sigma=sigma)
    checked = verify(bundle, [tmp_path / "a.png", tmp_path / "a.npz"])
    assert checked.passed and {check.entry_point for check in checked.checks} == set(bundle.artifacts)


@pytest.mark.parametrize(("memory", "passes"), [(0.5, True), (1.5, False)])
def test_verify_feeds_a_recurrent_network_its_own_state(memory, passes, tmp_path):
    def step(frame, state, layer):
        state = torch.sin(2 * memory * state.roll(1, -1) + layer(frame)) * memory
        return frame + 0.1 * state[:, :3], state

    torch.manual_seed(0)
    module, signature = Function(step, nn.Conv2d(3, 8, 1)), Signature(feedback={1: "input_1"})
    examples = EXAMPLE, torch.zeros(1, 8, 32, 40)
    result = verify(export(module, examples, tmp_path / "b", "onnx", signature=signature))
    drift = result.drift["forward"]
    assert len(drift) == 30 and drift[0] > 100 and result.passed == passes == (drift[-1] > 100)
    assert all("step" in problem for problem in result.problems)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Signature(inputs=[Picture(channels="grey")]), "no NCHW picture with those channels"),
        (lambda: Signature(inputs=[Picture(mean=(1, 2))]), "no NCHW picture with those channels"),
        (lambda: Signature(inputs=[Picture(std=0)]), "positive number"),
        (lambda: Signature(inputs={"my picture": None}), "cannot name"),
        (lambda: Signature(inputs={"x": None}, outputs={"x": None}), "names both"),
        (lambda: Signature(feedback={"state": 0}), "is none of output_0"),
        (lambda: Signature(feedback={0: 0}), "cannot be fed back"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(make, cause):
    with pytest.raises(BurstportError, match=cause):
        describe(nn.Upsample(scale_factor=2), EXAMPLE, make())


def test_a_network_that_makes_no_picture_says_why(tmp_path):
    assert "no output is" in describe(nn.Conv2d(3, 3, 3), EXAMPLE).notes[0]
    assert "several inputs" in describe(Function(torch.add), (EXAMPLE, EXAMPLE)).notes[0]
    with pytest.raises(BurstportError, match="Signature"):
        run(save(tmp_path / "a.png", photo()), model=eager(nn.Conv2d(3, 3, 3)))
