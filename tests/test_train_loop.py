import json
import math
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_support import blobs, request_for, save_photo, write_photos
from typer.testing import CliRunner

from burstport.cli.main import app
from burstport.errors import BurstportError
from burstport.models import build_model, load_model
from burstport.train import loop
from burstport.train.averaging import WeightAverage
from burstport.train.data.engine import Engines
from burstport.train.data.sources import open_engines
from burstport.train.loop import Trainer
from burstport.train.optimizers import Optimizers
from burstport.train.recipes import Recipe
from burstport.train.settings import Settings
from burstport.train.soap import Soap
from burstport.train.stages import choose_objective

MODEL = "mfsr-gan:tiny"
MAIN = "from burstport.cli.main import main; main()"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), count=3, side=96)[0].parent


@pytest.fixture(scope="module")
def engines(photos):
    return open_engines(request_for(MODEL, photos))


@pytest.fixture
def trainer(photos, engines, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)

    def make(run="run", spoil=None, model=MODEL, **options):
        settings = Settings(photos, **{"steps": 6, "batch": 2, "patch": 16, **options})
        source = Engines(Spoiled(engines.training, spoil), engines.validation) if spoil else engines
        return Trainer(build_model(model), tmp_path / run, settings, source)

    return make


class Spoiled:
    """An engine whose batches pass through `spoil(batch, step)`."""

    def __init__(self, engine, spoil):
        self.engine, self.spoil = engine, spoil

    def batch(self, size, rng, step):
        return self.spoil(self.engine.batch(size, rng, step), step)


def nan_at(steps):
    return lambda batch, step: batch._replace(target=batch.target * math.nan) if step in steps else batch


def interrupt(batch, step):
    if step == 3:
        raise KeyboardInterrupt
    return batch


def command(photos, run, *options):
    return ["train", MODEL, "--data", str(photos), "-o", str(run), "--batch", "2", "--patch", "16", *options]


def test_the_command_learns_logs_and_fine_tunes(photos, tmp_path):
    def run(arguments):
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    first = run(command(photos, tmp_path / "a", "--steps", "1", "--lr", "1e-9"))
    longer = run(command(photos, tmp_path / "b", "--steps", "40"))
    assert longer["steps"] == 40 and longer["scores"]["PSNR"] > first["scores"]["PSNR"] + 0.5
    assert load_model(longer["weights"]).description.name == MODEL
    tags = EventAccumulator(str(tmp_path / "b/tensorboard")).Reload().Tags()
    assert {"train/loss", "train/lr", "validation/PSNR"} <= set(tags["scalars"]) and tags["images"]
    tuned = run(command(photos, tmp_path / "c", "--steps", "1", "--lr", "1e-9", "--weights", longer["weights"]))
    assert tuned["scores"]["PSNR"] == pytest.approx(longer["scores"]["PSNR"], abs=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "muon"}, {"stage": "adversarial"}], ids=["soap", "muon", "adversarial"]
)
def test_an_interrupted_run_resumes_to_the_same_bits(trainer, options):
    whole = trainer("whole", **options).train()
    with pytest.raises(KeyboardInterrupt):
        trainer(spoil=interrupt, save_seconds=0, **options).train()
    resumed = trainer(**options)
    assert resumed.position.step == 3
    assert resumed.train().weights.read_bytes() == whole.weights.read_bytes()


def test_a_process_killed_while_it_saves_resumes_to_the_same_bits(photos, tmp_path):
    dying = f"""
import os, signal, sys, torch
save, calls = torch.save, []
def save_half(state, path):
    save(state, path)
    calls.append(path)
    if len(calls) == 3:
        print(sorted({{"av", "rawpy", "onnx", "executorch", "burstport.export"}} & set(sys.modules)), flush=True)
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save_half
torch.set_num_threads({torch.get_num_threads()})
{MAIN}"""
    killed, whole = (command(photos, tmp_path / name, "--steps", "5") for name in ("killed", "whole"))
    process = subprocess.run(
        [sys.executable, "-c", dying, *killed, "--save-seconds", "0"], capture_output=True, text=True
    )
    assert process.returncode == -9 and list((tmp_path / "killed").glob(".partial-*")), process.stderr
    assert process.stdout.strip() == "[]", "training on photos needs no exporter and no camera library"
    assert "Resuming" in CliRunner().invoke(app, killed).stderr
    CliRunner().invoke(app, whole)
    assert (tmp_path / "killed/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    assert not list((tmp_path / "killed").glob(".partial-*"))


@pytest.mark.slow
def test_kills_at_arbitrary_moments_leave_the_same_bits(photos, tmp_path):
    def start(name):
        arguments = command(photos, tmp_path / name, "--steps", "60", "--save-seconds", "0")
        return subprocess.Popen([sys.executable, "-c", MAIN, *arguments], stderr=subprocess.PIPE, text=True)

    for delay in (0.013, 0.09, 0.21, 0.35):
        with start("killed") as process:
            assert any(line.startswith("Step") for line in process.stderr)
            time.sleep(delay)
            process.kill()
    for name in ("killed", "whole"):
        start(name).communicate()
    assert (tmp_path / "killed/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


def test_two_processes_under_torchrun_see_different_examples_and_end_alike(photos, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import os, pathlib
from burstport.train import checkpoint, loop
step = loop.Trainer.step
def recording(self):
    values = step(self)
    record = pathlib.Path({str(tmp_path)!r}, os.environ["RANK"])
    record.write_text(f"{{values['loss']}} {{checkpoint.fingerprint(self.network)}}")
    return values
loop.Trainer.step = recording
{MAIN}""")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    process = subprocess.run(
        [*launch, f"--master-port={port}", script, *command(photos, tmp_path / "run", "--minutes", "0.02", "--json")],
        env=os.environ
        | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    (loss_0, weights_0), (loss_1, weights_1) = ((tmp_path / rank).read_text().split() for rank in "01")
    assert loss_0 != loss_1 and weights_0 == weights_1
    assert load_model(json.loads(process.stdout)["weights"]).trained


def test_a_nan_loss_is_named_and_changes_no_weight(trainer, caplog):
    spoiled = trainer(spoil=nan_at({0, 2}))
    before = [value.clone() for value in spoiled.network.parameters()]
    spoiled.step()
    assert all(map(torch.equal, before, spoiled.network.parameters(), strict=True))
    assert load_model(spoiled.train().weights).trained
    assert "Step 3 is skipped: NaN or infinity in l1" in caplog.text


def test_lasting_nan_stops_the_run_and_keeps_the_checkpoint(trainer, tmp_path):
    with pytest.raises(BurstportError, match="NaN or infinite"):
        trainer(spoil=nan_at(range(2, 99)), steps=99, save_seconds=0).train()
    assert load_model(tmp_path / "run/model.safetensors").trained and trainer(steps=99).position.step == 2


def test_a_run_that_never_took_a_step_delivers_nothing(trainer, tmp_path):
    with pytest.raises(BurstportError, match="NaN or infinite"):
        trainer(spoil=nan_at(range(999)), steps=None, minutes=1e-6).train()
    assert not (tmp_path / "run/model.safetensors").exists()


def test_the_schedule_follows_the_clock(trainer, monkeypatch):
    timed, rates = trainer(steps=None, minutes=1, lr=1e-3), []
    update = timed.optimizers.step
    monkeypatch.setattr(timed.optimizers, "step", lambda *at: rates.append(update(*at)) or rates[-1])
    monkeypatch.setattr(loop, "monotonic", lambda: 10.0 * len(rates))
    assert timed.train().steps == 6
    assert rates[1:] == pytest.approx([0.835e-3, 0.67e-3, 0.505e-3, 0.34e-3, 0.175e-3]) and rates[0] < rates[5]


def test_a_folder_is_never_taken_over(trainer, tmp_path):
    first = trainer(steps=1)
    weights = first.train().weights.read_bytes()
    for change, message in (({"steps": 2}, "steps is 1, not 2"), ({"steps": 1, "seed": 1}, "seed")):
        with pytest.raises(BurstportError, match=message):
            trainer(**change)
    with first.run_folder.claimed(), pytest.raises(BurstportError, match="Another run"):
        trainer(steps=1).train()
    (tmp_path / "run/state.pt").write_bytes(b"damaged")
    with pytest.raises(BurstportError, match="damaged"):
        trainer(steps=1)
    (tmp_path / "run/state.pt").unlink()
    with pytest.raises(BurstportError, match="would replace"):
        trainer(steps=1)
    assert (tmp_path / "run/model.safetensors").read_bytes() == weights


@pytest.mark.parametrize(
    "options",
    [{"minutes": 1}, {"steps": 0}, {"lr": math.nan}, {"patch": 12}, {"seed": -1}, {"stage": "flow"}, {"int8": True}],
)
def test_bad_settings_are_refused(trainer, options):
    with pytest.raises(BurstportError):
        trainer(**options)


def test_a_wrapper_is_calibrated_and_spans_the_run(trainer):
    seen = []

    @contextmanager
    def wrap(network, batches):
        seen.append(network(*batches[0]).shape)
        with network.register_forward_hook(lambda *_: seen.append("call")):
            yield

    trainer(steps=2).train(wrap)
    assert seen == [(2, 3, 64, 64), "call", "call", "call"]


@pytest.mark.slow
def test_int8_fine_tuning_differs_from_float_and_resumes_to_the_same_bits(trainer, photos, engines, tmp_path):
    start = trainer("start", steps=20).train().weights

    def tune(run, spoil=lambda batch, step: batch, **options):
        settings = Settings(photos, steps=6, batch=2, patch=16, lr=1e-3, save_seconds=0, **options)
        source = Engines(Spoiled(engines.training, spoil), engines.validation)
        return Trainer(load_model(start), tmp_path / run, settings, source).train().weights.read_bytes()

    with pytest.raises(KeyboardInterrupt):
        tune("resumed", interrupt, int8=True)
    assert tune("resumed", int8=True) == tune("whole", int8=True) != tune("float")


def test_int8_fine_tuning_has_no_seam_loss_which_would_count_its_rounding(photos):
    network = load_model("mfsr-gan")
    batch = open_engines(request_for("mfsr-gan", photos, patch=32)).training.batch(2, np.random.default_rng(0), 0)
    terms = [choose_objective(network, Settings(photos, int8=int8), torch.float32)(batch) for int8 in (False, True)]
    assert terms[0].keys() - terms[1].keys() == {"seam", "trust seam"}


def test_float16_trains_with_a_loss_scale(trainer):
    scaled = trainer(precision="fp16")
    scaled.objective.dtype = torch.float32  # the scaling alone, since a CPU's float16 convolutions are slow
    assert scaled.scaler.get_scale() > 1
    assert scaled.step()["gradient"].item() == pytest.approx(
        trainer(precision="fp32").step()["gradient"].item(), rel=1e-3
    )


def test_muon_moves_a_kernel_by_a_near_orthogonal_matrix():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(32, 32, 3).to(memory_format=torch.channels_last)
    recipe = Recipe(steps=1, batch=1, patch=8, lr=1e-2, final_lr=1, optimizer="muon")
    spreads = []
    for optimizer in ("muon", "adam"):
        before = layer.weight.detach().clone()
        layer.weight.grad = torch.randn_like(layer.weight) * torch.logspace(0, -1, 32).view(32, 1, 1, 1)
        Optimizers(layer, replace(recipe, optimizer=optimizer)).step(0, 0.5)
        spreads.append(torch.linalg.svdvals((layer.weight.detach() - before).flatten(1)))
    assert 0.06 < spreads[0].min() < spreads[0].max() < 0.13 < spreads[1].max()


def test_soap_solves_an_ill_conditioned_regression_that_adam_cannot():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(24, 24)).Q * torch.logspace(0, -2, 24)
    inputs, wanted = torch.randn(256, 24) @ mixing.T, 0.1 * torch.randn(8, 24)
    errors = []
    for make in (lambda x: Soap(x, weight_decay=0), torch.optim.Adam):
        optimizer = make([weight := torch.zeros(8, 24, requires_grad=True)])
        for step in range(200):
            weight.grad = (weight.detach() - wanted) @ inputs.T @ inputs
            optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 200)
            optimizer.step()
        errors.append(((weight - wanted).norm() / wanted.norm()).item())
    assert errors[0] < 0.1 * errors[1]


def test_a_run_resumes_on_moved_data_and_refuses_changed_data(photos, engines, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    data, held, motion = (
        shutil.copytree(photos, tmp_path / "a"),
        shutil.copytree(photos, tmp_path / "b"),
        tmp_path / "m",
    )
    motion.write_text("first")

    def start(data, **options):
        options = {"validation": held, "motion": motion, **options}
        return Trainer(
            build_model(MODEL), tmp_path / "run", Settings(data, steps=1, batch=1, patch=16, **options), engines
        )

    start(data).train()
    data = data.rename(tmp_path / "moved")
    (data / "notes.txt").write_text("a stray file")
    assert start(data).position.step == 1
    with pytest.raises(BurstportError, match="--validation digest"):
        start(data, validation=None)
    motion.write_text("other")
    with pytest.raises(BurstportError, match="--motion digest"):
        start(data)
    save_photo(held / "0.png", blobs(96))
    with pytest.raises(BurstportError, match="--validation digest"):
        start(data)
    save_photo(data / "0.png", blobs(96))
    with pytest.raises(BurstportError, match="--data digest"):
        start(data)


def test_a_run_goes_on_from_the_state_that_it_finds_under_the_lock(trainer):
    late = trainer(spoil=lambda batch, step: pytest.fail("it repeated a finished step"))
    weights = trainer().train().weights.read_bytes()
    assert late.train().weights.read_bytes() == weights


def test_the_average_smooths_and_gives_the_weights_back():
    layer = torch.nn.Linear(1, 1, bias=False)
    average = WeightAverage(layer)
    for step in range(400):
        layer.weight.data.fill_(5 + (-1) ** step)
        average.update(step)
    with average.applied():
        assert layer.weight.item() == pytest.approx(5, abs=0.05)
    assert layer.weight.item() == 4


@pytest.mark.parametrize(("patch", "learns"), [(16, False), (32, True)])
def test_fine_tuning_on_small_patches_leaves_the_pyramid_alone(photos, tmp_path, monkeypatch, patch, learns):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    network, shipped = load_model("mfsr-gan"), load_model("mfsr-gan")
    Trainer(network, tmp_path / "run", Settings(photos, steps=3, batch=2, patch=patch)).train()
    assert not torch.equal(network.head.weight, shipped.head.weight)
    assert torch.equal(network.pyramid.reduce[0].weight, shipped.pyramid.reduce[0].weight) != learns
    assert all(weight.requires_grad for weight in network.parameters())
