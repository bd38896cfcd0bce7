"""What training on a GPU needs, checked on a CPU: precise positions, split data, and steps that never wait."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from training_support import request_for, write_burstsr, write_live2k, write_photos

from burstport.models import build_model
from burstport.models.blocks.alignment import warp
from burstport.ops.recurrence import recurrence
from burstport.ops.sweep import swept_recurrence
from burstport.train import loop, soap
from burstport.train.data.engine import Processes
from burstport.train.data.sources import open_engines
from burstport.train.loop import Trainer
from burstport.train.settings import Settings

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__", "linalg_eigh"}
BLOCKING_COPIES = {"tensor", "as_tensor", "new_tensor"}


class Waits(torch.overrides.TorchFunctionMode):
    """Lists the calls that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        parts = index if isinstance(index, tuple) else (index,)
        on_host = any(isinstance(part, np.ndarray | list) or getattr(part, "dtype", 0) is torch.bool for part in parts)
        if on_host or name in READS | BLOCKING_COPIES:
            self.calls.append(name)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("model", "write", "options"),
    [
        ("mca-ssm:tiny", write_photos, {"batch": 24, "patch": 16}),
        ("mfsr-gan:tiny", write_photos, {"batch": 2, "patch": 16, "stage": "adversarial"}),
        ("mfsr-gan:tiny", lambda folder: write_burstsr(folder / "train"), {"batch": 1, "patch": 16}),
        ("mca-ssm:paper", write_photos, {"batch": 1, "patch": 8, "stage": "flow"}),
        ("lpenet:tiny", lambda folder: write_live2k(folder / "0001"), {"batch": 2, "patch": 32}),
    ],
)
def test_a_step_never_waits_for_the_device(model, write, options, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    monkeypatch.setattr(soap, "EARLY_REFRESHES", 0)
    write(tmp_path / "data")
    trainer = Trainer(build_model(model), tmp_path / "run", Settings(tmp_path / "data", steps=9, **options))
    trainer.step()
    with Waits() as waits:
        loss = trainer.step()["loss"]
        assert waits.calls == []
        assert loss.item() > 0 and waits.calls == ["item"]


def test_queued_steps_give_the_same_weights_and_name_their_device(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    caplog.set_level("INFO", "burstport.train")
    settings, weights = Settings(write_photos(tmp_path / "data")[0].parent, steps=5, batch=1, patch=16), []
    for count in (1, 3):
        monkeypatch.setitem(loop.QUEUED_STEPS, "cpu", count)
        weights.append(Trainer(build_model("mfsr-gan:tiny"), tmp_path / str(count), settings).train().weights)
    assert weights[0].read_bytes() == weights[1].read_bytes() and "Training on the CPU in " in caplog.text


@given(st.integers(1, 70), st.sampled_from([1, 2, 6]), st.integers(1, 2))
def test_the_gpus_scan_has_the_values_and_gradients_of_the_cpus(length, groups, batch):
    generator = torch.Generator().manual_seed(length)
    shapes = [(batch, 6, length)] * 2 + [(6, 3)] + [(batch, groups, 3, length)] * 2
    u, delta, A, B, C = (torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes)
    arguments = [x.requires_grad_() for x in (u, (2 * delta - 2).exp(), -A.exp(), B, C)]
    results = [scan(*arguments) for scan in (swept_recurrence, recurrence)]
    torch.testing.assert_close(*results)
    losses = [y.square().sum() + last.sin().sum() for y, last in results]
    torch.testing.assert_close(*(torch.autograd.grad(x, arguments, materialize_grads=True) for x in losses))


def test_the_published_mca_ssm_takes_few_kernels_off_the_cpu():
    benchmark = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "training_memory.py")
    assert benchmark["measure_step"]("mca-ssm:paper").kernels < 3300


def test_warping_bf16_features_samples_at_fp32_positions():
    stripes = (torch.arange(96.0) % 2).expand(1, 1, 8, 96)
    flow = torch.full((1, 2, 8, 96), 0.25)
    with torch.autocast("cpu", torch.bfloat16):
        assert (warp(stripes.bfloat16(), flow) - warp(stripes, flow)).abs().max() < 0.01


@given(st.integers(1, 40), st.integers(1, 9))
def test_processes_share_the_data_out(count, total):
    items = [Path(str(number)) for number in range(count)]
    shares = [Processes(rank, total).share(items) for rank in range(total)]
    assert all(shares) and set().union(*shares) == set(items) and sum(map(len, shares)) == max(count, total)


def test_each_process_prepares_other_clips(tmp_path):
    write_photos(tmp_path, count=5, side=64)
    engines = [open_engines(request_for("lpenet:tiny", tmp_path, 32, processes=Processes(rank, 2))) for rank in (0, 1)]
    first, second = ({*each.training.shards.shards[0]} for each in engines)
    assert len(first) == len(second) == 2 and not first & second
