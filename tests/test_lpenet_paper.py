import runpy

import numpy as np
import pytest
import torch

from burstport.errors import BurstportError
from burstport.models import build_model, load_model
from burstport.models.lpenet import bands, matching, paper


@pytest.fixture(scope="module")
def published(shared, tmp_path_factory):
    fixture = runpy.run_path(str(shared / "lpenet" / "fixture.py"))
    path = tmp_path_factory.mktemp("published") / "iPhone.pth"
    torch.save({name: torch.from_numpy(value) for name, value in fixture["state_dict"]().items()}, path)
    return load_model("lpenet:paper", weights=path), [torch.from_numpy(each) for each in fixture["inputs"]()]


def test_a_published_checkpoint_computes_what_it_was_trained_to(published, shared):
    network, inputs = published
    expected, stages = np.load(shared / "lpenet" / "expected.npz"), {}
    for name, module in {"fused": network.fusion, "cover_features": network.encoder, "swin": network.swin}.items():
        module.register_forward_hook(lambda _, __, output, name=name: stages.update({name: output}))
    with torch.no_grad():
        stages["image"] = network(*inputs)
        stages["enhanced"], stages["colour"] = network.modulation(stages["fused"], stages["cover_features"])
        matches = matching.match_patches(*(paper._reduced(stages[name], 2) for name in ("enhanced", "cover_features")))
        fetched = matching.fetch_patches(stages["cover_features"], matches)
        stages["transferred"] = network.transfer_texture(stages["enhanced"], fetched)
    assert sum(parameter.numel() for parameter in network.parameters()) == 5_055_544
    np.testing.assert_array_equal(matches[0], expected["match_index"].reshape(matches[0].shape))
    for name, value in stages.items():
        assert np.abs(value.numpy() - expected[name]).max() < 1e-3, name


def test_matching_in_bands_finds_the_same_patches(monkeypatch):
    torch.manual_seed(0)
    frame, cover = torch.randn(2, 5, 13, 18), torch.randn(2, 5, 23, 19)
    whole = matching.match_patches(frame, cover)
    monkeypatch.setattr(matching, "KEYS_AT_ONCE", 50)
    assert torch.equal(matching.match_patches(frame, cover), whole)


@pytest.mark.parametrize("height", [256, 420])
def test_bands_of_rows_make_the_same_picture(monkeypatch, height):
    torch.manual_seed(0)
    network, inputs = load_model("lpenet:paper"), (torch.rand(1, 9, 3, height // 2, 34), torch.rand(1, 3, height, 68))
    calls = []
    network.upsampler.register_forward_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        whole = network(*inputs)
        monkeypatch.setattr(bands, "BAND_PIXELS", 1)
        torch.testing.assert_close(network(*inputs), whole, atol=1e-5, rtol=0)
    assert len(calls) == 1 + height // 128


def test_a_picture_matched_with_itself_is_fetched_unchanged():
    torch.manual_seed(0)
    features = torch.randn(2, 16, 24, 40)
    reduced = paper._reduced(features, 2)
    fetched = matching.fetch_patches(features, matching.match_patches(reduced, reduced))
    assert torch.equal(fetched[:, :16], features)


def test_a_cover_of_an_awkward_size_is_refused():
    with pytest.raises(BurstportError, match="multiples of 4"):
        build_model("lpenet:paper")(torch.zeros(1, 9, 3, 40, 40), torch.zeros(1, 3, 81, 80))
