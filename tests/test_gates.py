"""Each figure of a gate catches the fault that it is there for, even where PSNR passes."""

import numpy as np
import pytest

from burstport.runtime.parity.gates import GATES, measure, shortfalls
from burstport.scenes import Scene


def picture(kind="shapes"):
    return np.moveaxis(Scene(1, kind).draw(256, 256), -1, 0)[None].copy()


def missed(actual, expected, kind="display", precision="int8"):
    return [phrase.split()[0] for phrase in shortfalls(measure(actual, expected, kind), GATES[precision])]


def grain(level):
    return np.random.default_rng(0).normal(0, level, (1, 3, 256, 256)).astype(np.float32)


@pytest.mark.parametrize("kind", ["shapes", "gradient"])
def test_fine_grain_passes_int8_and_fails_fp16(kind):
    assert not missed(picture(kind) + grain(0.003), picture(kind))
    assert "PSNR" in missed(picture(kind) + grain(0.003), picture(kind), precision="fp16")


def test_a_tint_in_the_shadows_fails():
    expected = picture()
    tinted = expected.copy()
    tinted[:, 1] += 0.01 * (expected.mean(1) <= np.quantile(expected.mean(1), 0.3))
    assert "shadow" in missed(tinted, expected) and "PSNR" not in missed(tinted, expected)


def test_steps_on_a_gradient_fail_and_are_measured_in_levels():
    ramp = np.broadcast_to(np.linspace(0.8, 1, 256, dtype=np.float32), (1, 3, 256, 256))
    banded = np.round(ramp * 255 / 7) * 7 / 255
    assert missed(banded, ramp) == ["banding"]
    assert 4 < measure(banded, ramp, "display")["banding"] <= 7


def test_one_spoilt_region_fails():
    spoilt = picture()
    spoilt[..., 100:116, 100:116] += grain(0.1)[..., :16, :16]
    assert missed(spoilt, picture()) == ["worst"]


def test_error_in_linear_shadows_is_judged_as_it_shows():
    dark = picture() ** 8
    assert "tone" in missed(dark + grain(0.003), dark, "linear") and not missed(dark + grain(0.003), dark)
