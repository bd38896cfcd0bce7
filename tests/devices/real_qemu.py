"""The C++ runner, cross-built, with ExecuTorch's ARM kernels on an emulated Cortex-A76. Run by `make test-qemu`."""

import json

import pytest
from raw_helpers import make_burst, write_burst

from burstport.android_bench.build import build


@pytest.fixture(scope="module", autouse=True)
def arm_runner(tools, cache):
    build("linux-aarch64", tools / "arm")


@pytest.mark.parametrize(
    ("model", "precision"),
    [("mfsr-gan", "fp32"), ("mca-ssm", "fp32"), ("lpenet", "fp32"), ("mfsr-gan", "fp16"), ("mfsr-gan", "int8")],
)
def test_each_network_passes(burstport, tiny_bundle, model, precision):
    status, output, _ = burstport("verify", tiny_bundle(model, precision).folder, "--device", "qemu", "--json")
    result = json.loads(output)
    assert (status, result["problems"], result["evidence"]) == (0, [], "emulated")
    assert (result["worst"]["psnr"] > 110) == (precision == "fp32"), "the layers' rounding must reach the picture"


def test_it_is_given_no_latency(burstport, tiny_bundle):
    status, output, errors = burstport("bench", tiny_bundle("mfsr-gan").folder, "--device", "qemu")
    assert (status, output, "no latency" in errors) == (2, "", True)


def test_a_photo_is_made_and_not_timed(burstport, tiny_bundle, tmp_path):
    frames, model = write_burst(tmp_path, make_burst(64, 64)), tiny_bundle("mfsr-gan").folder
    status, _, errors = burstport("run", *frames, "--model", model, "--device", "qemu", "-o", tmp_path / "photo.png")
    assert (status, "Evidence: emulated, so it has no time" in errors) == (0, True), errors
    assert (tmp_path / "photo.png").is_file()
