import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from training_support import request_for, write_burstsr, write_live2k, write_photos, write_random_vgg

from burstport.errors import BurstportError
from burstport.models import build_model, save_weights
from burstport.models.spynet import SpyNet
from burstport.scenes import Scene
from burstport.train import loop
from burstport.train.data.engine import Engines
from burstport.train.data.sources import open_engines
from burstport.train.flow_weights import load_flow_weights
from burstport.train.loop import Trainer
from burstport.train.losses import linear_light_loss, ms_ssim_loss, relativistic_loss
from burstport.train.perceptual import LOCAL_COPY
from burstport.train.profiling import profile_steps
from burstport.train.settings import Settings
from burstport.train.stages import choose_objective


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))[0].parent


class OneBatch:
    def __init__(self, batch):
        self.fixed = batch

    def batch(self, size, rng, step):
        return self.fixed


def on_one_patch(model, data, run, patch, steps, **options):
    """A trainer that has taken `steps` on a single example, and each step's terms."""
    batch = open_engines(request_for(model, data, patch)).validation.batch(1, np.random.default_rng(0), 0)
    settings = Settings(data, steps=steps, batch=1, patch=patch, **options)
    trainer = Trainer(build_model(model), run, settings, Engines(OneBatch(batch), OneBatch(batch)))
    return trainer, [trainer.step() for _ in range(steps)]


def test_the_raw_loss_has_the_gradient_of_l1_between_square_roots_and_rms_error():
    picture, target = (torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(n)) * 0.9 + 0.01 for n in (0, 1))
    picture.requires_grad_()
    exact = (picture.sqrt() - target.sqrt()).abs().mean() + (picture - target).square().mean((1, 2, 3)).sqrt().mean()
    losses = linear_light_loss(picture, target, torch.ones(4, 4)), exact / 2
    torch.testing.assert_close(*(torch.autograd.grad(loss, picture)[0] for loss in losses))


def test_an_error_in_a_lamp_counts_by_its_share_of_the_light():
    white, lamp = (
        linear_light_loss(torch.full((1, 3, 4, 4), x), torch.full((1, 3, 4, 4), 0.9 * x), 1) for x in (1.0, 30.0)
    )
    assert 0.5 * white < lamp < white


def test_ms_ssim_agrees_with_torchmetrics_and_takes_small_patches():
    from torchmetrics.functional.image import multiscale_structural_similarity_index_measure as theirs

    a = torch.tensor(Scene(0).draw(256, 256)).permute(2, 0, 1)[None]
    b = a + 0.05 * torch.randn(a.shape, generator=torch.Generator().manual_seed(0))
    assert 1 - ms_ssim_loss(a, b).item() == pytest.approx(theirs(a, b, data_range=1.0).item(), abs=0.003)
    assert ms_ssim_loss(a[..., :32, :32], a[..., :32, :32]) < 1e-4 < ms_ssim_loss(a[..., :32, :32], b[..., :32, :32])


def test_the_relativistic_loss_is_the_papers():
    real, fake = torch.tensor([2.0, 0.5]), torch.tensor([-1.0, 1.0])
    paper = -(real - fake.mean()).sigmoid().log().mean() - (1 - (fake - real.mean()).sigmoid()).log().mean()
    assert relativistic_loss(real, fake).item() == pytest.approx(paper.item())


def test_generator_and_discriminator_each_learn_from_their_own_loss_only(photos):
    objective = choose_objective(build_model("mfsr-gan:tiny"), Settings(photos, stage="adversarial"), torch.float32)
    terms = objective(
        open_engines(request_for("mfsr-gan:tiny", photos)).validation.batch(2, np.random.default_rng(0), 0)
    )
    for name, learner in (("generator", "network"), ("discriminator", "discriminator")):
        objective.zero_grad()
        terms[name].backward(retain_graph=True)
        assert {key.split(".")[0] for key, value in objective.named_parameters() if value.grad is not None} == {learner}


@pytest.mark.parametrize("model", ["mfsr-gan:tiny", "mca-ssm:tiny"])
def test_aligned_l1_falls_on_a_real_pair(tmp_path, model):
    write_burstsr(tmp_path / "train")
    _, history = on_one_patch(model, tmp_path, tmp_path / "run", 16, steps=90, lr=3e-3)
    assert history[-1]["l1"] < 0.8 * history[0]["l1"]


def test_a_paper_teacher_and_its_student_see_the_same_burst(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    save_weights(build_model("mfsr-gan:paper"), teacher := tmp_path / "teacher.safetensors")
    settings = Settings(photos, steps=1, batch=1, patch=8, teacher=teacher)
    trainer = Trainer(build_model("mfsr-gan:tiny"), tmp_path / "run", settings)
    batch = trainer.held_out[0]
    assert torch.equal(batch.inputs[0][:, 0], batch.teacher_inputs[0][:, 0])
    assert torch.isin(batch.inputs[0], batch.teacher_inputs[0]).all()
    assert trainer.step()["teacher"] > 0
    assert all(value.grad is None for value in trainer.objective.teacher.parameters())
    with pytest.raises(BurstportError, match="cannot teach"):
        choose_objective(build_model("mca-ssm:tiny"), settings, torch.float32)


def test_lpenet_learns_from_colour_vgg_and_a_paper_teacher(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    monkeypatch.setenv(LOCAL_COPY, str(tmp_path / "vgg.safetensors"))
    write_random_vgg(tmp_path / "vgg.safetensors")
    write_live2k(tmp_path / "live2k/0001")
    save_weights(build_model("lpenet:paper"), teacher := tmp_path / "teacher.safetensors")
    settings = Settings(tmp_path / "live2k", steps=1, batch=1, patch=64, teacher=teacher, perceptual=True)
    terms = Trainer(build_model("lpenet:tiny"), tmp_path / "run", settings).step()
    assert all(terms[name] > 0 for name in ("l1", "teacher", "colour", "perceptual", "gradient"))


def test_flow_weights_load_from_a_checkpoint_and_from_basicsr(tmp_path):
    source, loaded = SpyNet(levels=6, normalize=False), SpyNet()
    state = {
        "basic_module.{}.basic_module.{}".format(*key.split(".", 2)[1:]): v for key, v in source.state_dict().items()
    }
    torch.save({"params": state | {"mean": torch.zeros(3)}}, tmp_path / "spynet.pth")
    load_flow_weights(loaded, tmp_path / "spynet.pth")
    x = torch.rand(1, 8, 7, 7)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406] * 2 + [0, 0], [0.229, 0.224, 0.225] * 2 + [1, 1]])[
        ..., None, None
    ]
    torch.testing.assert_close(
        loaded.levels[4][0](x)[..., 3, 3], source.levels[5][0]((x - mean) / deviation)[..., 3, 3]
    )

    save_file(
        {f"flow_network.{key}": value for key, value in loaded.state_dict().items()}, tmp_path / "own.safetensors"
    )
    load_flow_weights(again := SpyNet(), tmp_path / "own.safetensors")
    assert all(map(torch.equal, again.parameters(), loaded.parameters(), strict=True))
    assert loaded.min_contrast is None and again.min_contrast is None
    save_file((own := SpyNet()).state_dict(), tmp_path / "new.safetensors")
    load_flow_weights(again, tmp_path / "new.safetensors")
    assert again.min_contrast == own.min_contrast
    torch.save([1, 2], tmp_path / "other.pth")
    with pytest.raises(BurstportError, match="no SpyNet"):
        load_flow_weights(again, tmp_path / "other.pth")


def test_the_flow_is_the_same_in_a_darker_burst():
    network, generator = SpyNet(levels=2), torch.Generator().manual_seed(0)
    for level in network.levels:
        level[-1].weight.data.normal_(std=0.01, generator=generator)
    base, other = torch.rand(2, 1, 3, 16, 16, generator=generator)
    bright, dark = network(base, other), network(base / 4 + 0.01, other / 4 + 0.01)
    assert (bright - dark).abs().mean() < 0.02 * bright.abs().mean()


def test_the_profile_finds_the_scan_and_the_deformable_convolution(photos, tmp_path):
    trainer, _ = on_one_patch("mca-ssm:tiny", photos, tmp_path, 16, steps=1)
    parts = profile_steps(trainer.step, torch.device("cpu"))["parts"]
    assert sum(parts.values()) == pytest.approx(1)
    assert set(parts) == {"selective scan", "deformable convolution", "data", "optimizer", "the rest"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "patch", "options"),
    [
        ("mfsr-gan:paper", 8, {}),
        ("mfsr-gan:paper", 8, {"stage": "adversarial"}),
        ("mca-ssm:paper", 8, {}),
        ("lpenet:paper", 64, {"perceptual": False, "lr": 1e-3}),
    ],
)
def test_every_paper_preset_trains(photos, tmp_path, model, patch, options):
    _, history = on_one_patch(model, photos, tmp_path, patch, steps=12, **options)
    print(f"{model} {options}: L1 from {history[0]['l1']:.4f} to {history[-1]['l1']:.4f}")
    assert history[-1]["l1"] < 0.8 * history[0]["l1"]


@pytest.mark.slow
def test_the_flow_stage_trains_only_the_flow_network_which_is_frozen_afterwards(photos, tmp_path):
    trainer, history = on_one_patch("mca-ssm:paper", photos, tmp_path, 8, steps=60, stage="flow")
    assert history[-1]["flow"] < 0.9 * history[0]["flow"]
    network, fresh = trainer.network, build_model("mca-ssm:paper").state_dict()
    assert {key.split(".")[0] for key, v in network.state_dict().items() if not torch.equal(v, fresh[key])} == {
        "flow_network"
    }
    network.trained = True
    choose_objective(network, Settings(photos), torch.float32)
    assert all(value.requires_grad != key.startswith("flow_network") for key, value in network.named_parameters())
