"""What every RAW network promises, and the weight files of all networks."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from burstport.burst.simulate import simulate_burst
from burstport.burst.statistics import burst_statistics
from burstport.errors import BurstportError
from burstport.export.capture import capture
from burstport.export.cost import total_multiply_adds
from burstport.export.golden import SCENES
from burstport.export.graph import DEFORM_CONV, SCAN, calls
from burstport.export.quantization.half import HEADROOM, MAX_FP16
from burstport.export.tile_size import with_tile
from burstport.models import MODELS, build_model, load_model, mfsr_gan, save_weights
from burstport.models.blocks.bayer import Demosaic
from burstport.models.blocks.merge import SubpixelMerge
from burstport.models.blocks.state_space import MultiScan
from burstport.models.catalogue import SHIPPED
from burstport.models.shapes import Shape
from burstport.scenes import Scene

RAW = ["mfsr-gan", "mca-ssm"]


def small(name):
    network = load_model(name)
    with_tile(network, 64)
    return network


@pytest.mark.parametrize(("name", "budget", "operators"), [(RAW[0], 60e3, 1), (RAW[1], 100e3, 2)])
def test_mobile_keeps_its_operators_within_its_budget(name, budget, operators):
    network = small(name)
    program = capture(network, network.example_inputs())
    assert total_multiply_adds(program) / (2 * 64) ** 2 <= budget
    assert len({node.target for node in calls(program, DEFORM_CONV, SCAN)}) == operators


def test_the_published_size_of_mca_ssm():
    count = sum(parameter.numel() for parameter in build_model("mca-ssm:paper").parameters())
    assert count == pytest.approx(12.60e6, rel=0.05)


@pytest.mark.parametrize("name", [f"{model}:{preset}" for model in RAW for preset in ("paper", "tiny")])
@torch.no_grad()
def test_a_batch_gives_what_its_bursts_give_alone(name):
    network = load_model(name)
    side = max(network.description.multiple, 8)
    bursts = [[x[..., :side, :side] if x.dim() == 5 else x for x in network.example_inputs(Scene(s))] for s in (1, 2)]
    together = network(*map(torch.cat, zip(*bursts, strict=True)))
    assert together.shape == (2, 3, *[2 * side * network.description.scale] * 2)
    torch.testing.assert_close(together[1:], network(*bursts[1]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", RAW)
@torch.no_grad()
def test_padding_a_short_burst_changes_nothing(name):
    network = small(name)
    frames, motion, statistics = network.example_inputs()
    motion[:, 3:] = 0
    torch.testing.assert_close(network(frames, motion, statistics), network(frames[:, :3], motion[:, :3], statistics))


@pytest.mark.parametrize("name", RAW)
@torch.no_grad()
def test_shipped_weights_keep_a_clear_sky_flat_whatever_noise_they_are_told_of(name):
    network, rng = load_model(name), np.random.default_rng(0)
    frames, zoom, count = network.description.frames, 2 * network.description.scale, 48
    shot, read = 10 ** rng.uniform((-6, -9), (-2, -3), (count, 2)).T
    used = rng.choice([1, frames // 2, frames], count)
    real = torch.tensor(np.arange(frames) < used[:, None]).float()[..., None]
    flow = torch.tensor(rng.uniform(-0.5, 0.5, (count, frames, 2)) * (np.arange(frames) > 0)[:, None]).float()
    motion = torch.cat([flow * real, real], 2)[..., None, None].repeat(1, 1, 1, 16, 16)
    sky = torch.tensor([0.29, 0.78, 0.51]).view(3, 1, 1)
    burst = sky[[0, 1, 1, 2]].repeat(count, frames, 1, 16, 16)
    picture = network(burst, motion, torch.tensor(burst_statistics(shot, read, used)))
    deviation = (torch.tensor(shot).view(-1, 1, 1, 1) * sky + torch.tensor(read).view(-1, 1, 1, 1)).sqrt()
    assert ((picture - sky).abs() < 0.01 * sky + deviation / 2)[..., 4 * zoom : -4 * zoom, 4 * zoom : -4 * zoom].all()


@pytest.mark.parametrize("name", RAW)
@torch.no_grad()
def test_shipped_weights_trust_still_frames_and_reject_another_scene(name):
    network, seen = small(name), []
    network.pyramid.register_forward_hook(lambda _, __, output: seen.append(output[0][:, 0].median(2)[0].median(1)[0]))
    frames, motion, statistics = network.example_inputs(Scene(1))
    frames[:, 1] = network.example_inputs(Scene(2))[0][:, 0]
    network(frames, motion, statistics)
    assert seen[0][1] < 0.05 < 0.95 < seen[0][2:].min()


@pytest.mark.parametrize("scale", [1, 2, 4])
@pytest.mark.parametrize("colour_difference", [False, True])
def test_demosaic_keeps_pixel_centres(scale, colour_difference):
    ramp = np.add.outer(np.linspace(0.3, 0.5, 32 * scale), np.linspace(0, 0.1, 32 * scale))
    burst = simulate_burst(np.dstack([ramp] * 3), frames=1, scale=scale, shot=0, read=0)
    rgb = torch.pixel_shuffle(Demosaic(scale, colour_difference)(torch.tensor(burst.frames)), 2 * scale)[0].numpy()
    inside = np.s_[:, 4 * scale : -4 * scale, 4 * scale : -4 * scale]
    assert abs(rgb - burst.truth)[inside].max() < 0.1 * np.diff(burst.truth[1, :, 0]).mean() * scale


@pytest.mark.parametrize("forgetting", [None, 1.0])
def test_the_scan_looks_in_four_directions(forgetting):
    x = torch.randn(1, 4, 5, 7, requires_grad=True)
    MultiScan(4, 2, 1, forgetting)(x)[0, :, 2, 3].sum().backward()
    reached = x.grad[0].abs().sum(0) > 0
    assert reached[2].all() and reached[:, 3].all()
    assert reached.sum() == (35 if forgetting is None else 11)


@pytest.mark.parametrize("name", MODELS)
def test_shipped_weights_are_small_and_have_a_card(name):
    assert load_model(name.upper()).trained
    assert (SHIPPED / f"{name}.safetensors").stat().st_size <= 3e6
    assert "burstport train" in (SHIPPED / f"{name}.md").read_text()


@pytest.mark.parametrize("name", MODELS)
def test_no_layer_of_an_untrained_network_is_switched_off(name):
    assert all(parameter.any() for parameter in load_model(f"{name}:tiny").parameters() if parameter.dim() > 1)


def test_a_checkpoint_names_its_own_model(tmp_path):
    network, path = build_model("mca-ssm:tiny", seed=3), tmp_path / "Mon modèle.SafeTensors"
    save_weights(network, path)
    assert torch.equal(load_model(path).fuse.weight, network.fuse.weight)
    with pytest.raises(BurstportError, match="holds weights for mca-ssm:tiny, not mfsr-gan:tiny"):
        load_model("mfsr-gan:tiny", path)


def test_a_checkpoint_carries_its_shape_and_a_bare_state_dict_shows_it(tmp_path):
    save_weights(
        other := mfsr_gan.build("tiny", Shape(width=12, hidden=(4, 4), slots=3, halo=4)), tmp_path / "a.safetensors"
    )
    assert load_model("mfsr-gan:tiny", tmp_path / "a.safetensors").shape == other.shape
    assert load_model(tmp_path / "a.safetensors").description.halo == 4
    for shapes in (mfsr_gan.FIRST_SHAPES, mfsr_gan.SHAPES):
        torch.save(mfsr_gan.build("tiny", shapes["tiny"]).state_dict(), tmp_path / "bare.pth")
        assert load_model("mfsr-gan:tiny", tmp_path / "bare.pth").shape == shapes["tiny"]


@pytest.mark.parametrize("seed", range(5))
@torch.no_grad()
def test_preconditioning_fits_the_samples_closer_with_each_step(seed):
    generator = torch.Generator().manual_seed(seed)
    position = torch.rand(1, 8, 2, 4, 4, generator=generator) - 0.5
    position[:, 5:] = position[:, :1]  # frames that land together are the hardest case for stability
    detail = torch.cos(4 * position[:, :, :1] + 2 * position[:, :, 1:] + seed).repeat(1, 1, 4, 1, 1)
    misfits = []
    for steps in (1, 2, 3):
        merged = SubpixelMerge(4, 1, steps)(detail, position, torch.ones(1, 8, 1, 4, 4), torch.zeros(1, 3))
        misfits.append((merged.slots[:, :1] @ merged.basis - detail[0, :, 0].flatten(1).T[:, None]).norm())
        assert torch.linalg.eigvalsh(merged.basis @ merged.shares).max() < 1.15
    assert misfits[2] < misfits[1] < misfits[0] and misfits[1] < 0.25 * detail[:, :, 0].norm()


def test_bad_weights_are_refused_by_cause(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    state = build_model("mfsr-gan:tiny").state_dict()
    (tmp_path / "code.pth").write_bytes(pickle.dumps(Payload(), protocol=2))
    (tmp_path / "cut.safetensors").write_bytes((SHIPPED / "mfsr-gan.safetensors").read_bytes()[:5000])
    save_file(state | {"fuse.bias": state["fuse.bias"] * torch.nan}, tmp_path / "nan.safetensors")
    save_file(state | {"fuse.bias": torch.zeros(1)}, tmp_path / "shape.safetensors")
    save_file(state, tmp_path / "new.safetensors", {"burstport": '{"format_version": 99}'})
    save_file(state, tmp_path / "huge.safetensors", {"burstport": '{"shape": {"width": 1000000}}'})
    causes = {
        "huge": "header",
        "code": "more than tensors",
        "cut": "damaged",
        "nan": "NaN",
        "shape": "fuse.bias",
        "new": "newer",
    }
    for path in list(tmp_path.iterdir()):
        with pytest.raises(BurstportError, match=causes[path.stem]):
            load_model("mfsr-gan:tiny", path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("model", ["mfsr-gan", "mca-ssm"])
def test_no_layer_of_the_shipped_weights_comes_near_the_range_of_fp16(model):
    """Training lets a value grow freely before a norm, and an accelerator would then need fp32 for it."""
    with_tile(network := load_model(model), 64)
    peaks = []
    for layer in network.modules():
        layer.register_forward_hook(lambda _, __, y: peaks.append(y.abs().max()) if torch.is_tensor(y) else None)
    with torch.no_grad():
        for scene in SCENES.values():
            network(*network.entry_points()["forward"].make_inputs(scene))
    assert max(peaks) * HEADROOM < MAX_FP16
