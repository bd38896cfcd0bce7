"""LiteRT's own GPU delegate, on Mesa's software GPU. Run by `make test-mesa`."""

import json
import os
import sys
from pathlib import Path
from subprocess import run

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from burstport.export import export
from burstport.export.tile_size import with_tile
from burstport.models import MODELS, load_model
from burstport.ops import selective_scan


@pytest.fixture
def on_gpu(tools):
    """Run a command with --compute-units gpu. A process finds its Vulkan driver only as it starts."""
    libraries = tools / "mesa/usr/lib/x86_64-linux-gnu"
    driver = next((tools / "mesa/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))

    def call(*words, driver=driver):
        settings = {"LD_LIBRARY_PATH": str(libraries), "VK_ICD_FILENAMES": str(driver)}
        command = [Path(sys.executable).with_name("burstport"), *words, "--compute-units", "gpu"]
        return run(command, env=os.environ | settings, capture_output=True, text=True)

    return call


class Burst(nn.Module):
    """What the delegate would not take as it is: five axes, a clamp to 0..1, a shuffle, deformation and a scan."""

    def __init__(self, normalized_shape):
        super().__init__()
        self.normalized_shape = normalized_shape
        self.embed, self.offsets, self.head = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 2, 1), nn.Conv2d(8, 12, 1)
        self.kernel, self.rates = nn.Parameter(torch.randn(4, 4, 1, 1)), nn.Parameter(-torch.rand(8, 2))

    def forward(self, frames):
        x = self.embed(frames[0])
        x = deform_conv2d(x, self.offsets(x).tanh(), self.kernel).reshape(1, 8, -1)
        x = selective_scan(x, x.sigmoid(), self.rates, x[:, :2], x[:, 2:4]).reshape(1, 8, 4, 4)
        x = F.layer_norm(900 * x.tanh(), self.normalized_shape)  # its squares would overflow
        return (F.pixel_shuffle(self.head(x), 2) + 0.5).clamp(0, 1)[None]


def verified_wholly_on_the_gpu(on_gpu, bundle):
    done = on_gpu("verify", bundle.folder, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert result["evidence"] == "emulated" and list(result["compute_plans"]["forward"]) == ["gpu"]
    assert not bundle.entry("forward").outside_delegate
    return result


def test_fp16_runs_wholly_on_the_delegate_and_gets_no_latency(on_gpu, tmp_path):
    torch.manual_seed(0)
    bundle = export(Burst([8, 4, 4]), (torch.rand(1, 2, 3, 4, 4),), tmp_path / "bundle", "litert", "fp16")
    assert "in fp16 on llvmpipe" in verified_wholly_on_the_gpu(on_gpu, bundle)["runtime"]
    timed = on_gpu("bench", bundle.folder)
    assert timed.returncode == 2 and "only emulated" in timed.stderr
    without = on_gpu("verify", bundle.folder, driver=tmp_path / "none.json")
    assert without.returncode == 2 and "mesa-lavapipe" in without.stderr


def test_a_norm_over_four_close_values_passes_the_gate_in_fp32(on_gpu, tmp_path):
    torch.manual_seed(0)
    bundle = export(Burst([4]), (torch.rand(1, 2, 3, 4, 4),), tmp_path / "bundle", "litert", "fp16")
    assert "in fp32 on llvmpipe" in verified_wholly_on_the_gpu(on_gpu, bundle)["runtime"]


class Traps(nn.Module):
    """Each output is one that the delegate gets wrong, or crashes on, as the stock converter writes it."""

    def __init__(self):
        super().__init__()
        self.grouped = nn.Conv2d(4, 4, 1, groups=2)

    def forward(self, x):
        return (
            F.pad(x[0], [1, 2, 0, 1]),
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
            self.grouped(x),
            F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1)),
            x.topk(2).indices,
        )


def test_the_delegates_own_faults_are_avoided(on_gpu, tmp_path):
    torch.manual_seed(0)
    bundle = export(Traps(), (torch.randn(1, 4, 5, 6),), tmp_path / "bundle", "litert", "fp32")
    done = on_gpu("verify", bundle.folder, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    plan = json.loads(done.stdout)["compute_plans"]["forward"]
    assert plan["gpu"] > 9 * plan["cpu"]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_each_shipped_network_passes_the_fp16_gate_there(on_gpu, tmp_path, model):
    with_tile(network := load_model(model), 128)
    bundle = export(network, None, tmp_path / "bundle", "litert", "fp16")
    assert "in fp16 on llvmpipe" in verified_wholly_on_the_gpu(on_gpu, bundle)["runtime"]
