import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from burstport.errors import BurstportError
from burstport.metrics import PSNR_CEILING, delta_e, mtf50, psnr, ssim, studio_luma
from burstport.scenes import Scene


def slanted_edge(sigma, degrees, side=64):
    y, x = np.mgrid[:side, :side] - side / 2
    distance = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return 0.4 + 0.25 * np.vectorize(math.erf)(distance / (sigma * math.sqrt(2)))


def test_psnr_of_a_known_error_and_of_bytes():
    assert psnr(np.zeros(9), np.full(9, 0.1)) == pytest.approx(20)
    assert psnr(np.zeros(9, np.uint8), np.full(9, 255, np.uint8), peak=255) == pytest.approx(0)
    assert psnr(np.ones(3), np.ones(3)) == PSNR_CEILING
    assert math.isnan(psnr(np.ones(3), np.array([1, np.nan, 1])))
    with pytest.raises(ValueError, match="shapes"):
        psnr(np.ones((3, 1)), np.ones(3))


def test_ssim_agrees_with_torchmetrics():
    from torchmetrics.functional.image import structural_similarity_index_measure as theirs

    a = Scene(1).draw(48, 64)
    b = a + np.random.default_rng(0).normal(0, 0.05, a.shape).astype(np.float32)
    _, local = theirs(*(torch.tensor(x).permute(2, 0, 1)[None] for x in (a, b)), data_range=1.0, return_full_image=True)
    assert ssim(a, b) == pytest.approx(local[..., 5:-5, 5:-5].mean().item(), abs=1e-4)


def test_colour_difference_and_luma_of_known_colours():
    black, white, red = (np.full((2, 2, 3), colour, np.float32) for colour in (0, 1, (1, 0, 0)))
    assert delta_e(black, white) == pytest.approx(100, abs=0.1)
    assert delta_e(red, black) == pytest.approx(math.hypot(53.24, 80.09, 67.20), abs=0.1)
    assert [255 * studio_luma(x)[0, 0] for x in (black, white, red)] == pytest.approx([16, 235, 81.481])


@given(st.floats(0.5, 2.5), st.floats(3, 8), st.integers(0, 3))
def test_mtf50_of_a_gaussian_edge_is_the_analytic_one(sigma, degrees, turns):
    expected = math.sqrt(math.log(2) / 2) / (math.pi * sigma)
    assert mtf50(np.rot90(slanted_edge(sigma, degrees), turns)) == pytest.approx(expected, rel=0.03)


def test_mtf50_holds_under_noise():
    edge = slanted_edge(1.0, 5, side=96)
    assert mtf50(edge + np.random.default_rng(0).normal(0, 0.01, edge.shape)) == pytest.approx(mtf50(edge), rel=0.08)


@pytest.mark.parametrize(
    "region", [np.ones((32, 32)), slanted_edge(1, 0), np.ones((4, 4)), np.random.default_rng(0).random((32, 32))]
)
def test_mtf50_refuses_a_region_without_a_slanted_edge(region):
    with pytest.raises(BurstportError, match="slanted edge"):
        mtf50(region)
