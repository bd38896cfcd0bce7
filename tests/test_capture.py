"""Research code as it is written: branches, masks, `.data` and `.cuda()`. And what is said of the rest."""

import logging
import re
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from export_helpers import Function
from torch import nn
from torchvision.transforms.functional import normalize

from burstport.bundle import Bundle
from burstport.cli.export import export as export_command
from burstport.errors import BurstportError
from burstport.export import export
from burstport.export.capture import capture
from burstport.export.cpu_only import on_cpu, running_on_cpu
from burstport.export.eager import run
from burstport.export.graph import calls

torch.manual_seed(0)
EXAMPLE, OTHER = torch.rand(1, 3, 4, 4), 3 * torch.randn(1, 3, 4, 4)
SIZES, KEEP = torch.tensor([2, 1, 3]), torch.tensor([True, False, True])


def warns(x):
    level = x.abs().mean().item()
    if level > 50:
        logger = logging.getLogger("research")
        logger.warning(f"The level is {level}.")
    elif x.min() >= 0 and x.max() < 2:
        print("in range", x.mean(), f"{x.max():.2f}")
    else:
        warnings.warn("out of range", stacklevel=1)
    return x * 2


def is_broken(x):
    return bool(x.isnan().any())


def asserts(x):
    assert not is_broken(x) and all(plane.max() < 100 for plane in x[0])
    if not torch.equal(x, x):
        raise ValueError("NaN")
    return x + 1


def reads_constants(x):
    scale = x.new_ones(2).sum() if SIZES.sum() > 3 else 0
    x = x[..., : SIZES[2]] * float(scale) + int(np.sum(SIZES.numpy())) + SIZES.tolist()[1]
    return x[:, KEEP].sum(1) + x.repeat_interleave(SIZES, 1).sum(1) + KEEP.nonzero().sum() + torch.ones(SIZES[2])


def assigns_data(x):
    y = x * 1
    view = y[0]
    y.data = y.data.clamp(0, 1)
    return y, y + view


def assigns_by_masks(x):
    y, dark = x.clone(), x < 0.3
    y[dark] *= 12.92
    y[~dark] = 1.055 * y[~dark] ** (1 / 2.4) - 0.055
    y[:, x[0, :, 0, 0] > 0.5] += 1
    y[x > 2] = 0
    y.permute(0, 2, 3, 1)[x[:, 0] < -1] = torch.tensor([1.0, 2, 3])
    y[:, KEEP, 0] = x[:, :2, 1]
    return y


def normalizes(x):
    return normalize(x, [0.5] * 3, [0.2] * 3)


@pytest.mark.filterwarnings("ignore:out of range")
@pytest.mark.parametrize("function", [warns, asserts, reads_constants, assigns_data, assigns_by_masks, normalizes])
def test_the_graph_is_right_on_another_input(function):
    program = capture(Function(function), [EXAMPLE])
    for actual, expected in zip(run(program, [OTHER]), run(function, [OTHER]), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert program.meta["traced_branches"] == []


def test_a_weight_that_is_masked_on_every_call():
    class Masked(nn.Conv2d):
        def forward(self, x):
            self.weight.data *= KEEP[:, None, None]
            return super().forward(x)

    layer = Masked(3, 2, 1)
    np.testing.assert_allclose(run(capture(layer, [EXAMPLE]), [OTHER])[0], run(layer, [OTHER])[0], rtol=1e-6)


def prints_and_scales(x):
    scale = 1
    if x.mean() > 50:
        print("large")
        scale = 2
    return x * scale


def prints_in_place(x):
    if x.mean() > 50:
        print(x.mul_(2))
    return x + 1


def raises_to_branch(x):
    try:
        assert x.mean() < 50
    except AssertionError:
        return -x
    return x + 1


def branches_on_a_buffer(x):
    held = torch.zeros(2, 4)
    held[1] = x[0, 0, 0]
    return x + 1 if held.sum() > 0 else -x


@pytest.mark.parametrize("function", [prints_and_scales, prints_in_place, raises_to_branch, branches_on_a_buffer])
def test_a_branch_that_can_change_the_result_is_taken_as_traced_only_on_request(function):
    with pytest.raises(BurstportError, match=r"test_capture.py:\d+\) branches on the values.*--branches traced"):
        capture(Function(function), [EXAMPLE])
    [place] = capture(Function(function), [EXAMPLE], branches="traced").meta["traced_branches"]
    assert "test_capture.py:" in place


def many_faults(x):
    if x.mean() > 0:
        x = x + 1
    x = x / x.max().item()
    x = x + torch.randn_like(x)
    x = x + x[x > 1].sum()
    return x + torch.from_numpy(np.cos(x.numpy()))


def stops_tracing(x):
    x = x + torch.randn_like(x)
    for row in x.nonzero():
        x = x + row[0]
    return x if x.sum() > 0 else -x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (many_faults, {1: "branches", 3: "turns a tensor", 4: "draws random", 5: "makes a size", 6: "turns a tensor"}),
        (stops_tracing, {1: "draws random", 2: "makes a size", 4: "branches"}),
    ],
)
def test_all_blockers_are_listed_at_once_in_plain_words(function, expected):
    with pytest.raises(BurstportError, match="reasons:") as caught:
        capture(nn.Sequential(Function(function)), [EXAMPLE])
    for line, words in expected.items():
        assert f"- 0 (test_capture.py:{function.__code__.co_firstlineno + line}) {words}" in str(caught.value)
    assert "u0" not in str(caught.value)


def test_a_node_knows_its_own_line_and_not_only_that_of_forward():
    sources = {node.meta["custom"]["source"] for node in calls(capture(Function(normalizes), [EXAMPLE]))}
    assert sources == {f"test_capture.py:{normalizes.__code__.co_firstlineno + 1}"}


def test_cuda_means_the_cpu(tmp_path):
    class ForGpu(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.gain = nn.Conv2d(3, 3, 1, device="cuda:0").cuda(), torch.ones(1).to("cuda")
            assert torch.cuda.is_available()  # a network may choose its layers by that

        def forward(self, x):
            ramp = torch.arange(4, device=torch.device("cuda")).type(torch.cuda.FloatTensor) + torch.cuda.FloatTensor(
                [1]
            )
            torch.cuda.synchronize()
            return F.relu(self.layer(x.cuda(non_blocking=True))) * self.gain + ramp.to(x.get_device())

    load = torch.load
    with on_cpu():
        torch.save(ForGpu().state_dict(), tmp_path / "weights.pt")
        network = ForGpu().to("cuda")
        network.load_state_dict(torch.load(tmp_path / "weights.pt", map_location="cuda"))
    with running_on_cpu(network):
        program = capture(network, [EXAMPLE])
    expected = F.relu(network.layer(OTHER)).detach() + torch.arange(4) + 1
    np.testing.assert_allclose(run(program, [OTHER])[0], expected, rtol=1e-6)
    assert torch.load is load and torch.cuda.FloatTensor is not torch.FloatTensor


def test_the_command_builds_for_a_gpu_and_records_a_traced_branch(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Conv2d):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x) if x.isfinite().all() else x\n"
        "def build():\n"
        "    return Net(3, 3, 1).cuda(), (torch.rand(1, 3, 8, 8, device='cuda'),)\n"
    )
    export_command(f"{tmp_path / 'net.py'}:build", tmp_path / "bundle", target="onnx", branches="traced")
    assert Bundle.open(tmp_path / "bundle").entry("forward").traced_branches == ["the network (net.py:4)"]


def test_every_operator_that_the_target_lacks_is_named(tmp_path):
    with pytest.raises(BurstportError) as caught:
        export(Function(lambda x: ((x + 1).lgamma() + (x + 1).digamma()).flatten()), (EXAMPLE,), tmp_path / "bundle")
    assert re.findall(r"test_capture.py:\d+\).* cannot take (\w+)", str(caught.value)) == ["lgamma", "digamma"]


@pytest.mark.parametrize("target", ["executorch", "onnx"])
@pytest.mark.parametrize("traces", [True, False])
def test_missing_operators_and_state_are_listed_with_the_other_blockers(target, traces, tmp_path):
    class Troubled(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(()))

        def forward(self, x):
            print(x.lgamma().sum())
            y = x if x.mean() > 0 else -x
            self.last.copy_(x.mean())
            y = y.add_(1).digamma().sort(-1)[0] + torch.fft.irfft(torch.fft.rfft(x), x.shape[-1])
            return y if traces else y[: len(y[y > 0])]

    with pytest.raises(BurstportError) as caught:
        export(Troubled(), (EXAMPLE,), tmp_path / "bundle", target)
    assert re.findall(r"cannot take (\w+)", str(caught.value)) == ["digamma"]
    assert "branches on the values" in str(caught.value) and "changes last as it runs" in str(caught.value)


def test_a_mask_that_is_made_from_weights_exports(tmp_path):
    class Gated(nn.Conv2d):
        def forward(self, x):
            return torch.where(self.weight.flatten().repeat(64).view(-1, 4, 4) > 0, x, x.cos())

    assert export(Gated(3, 2, 1), (EXAMPLE[0, 0],), tmp_path / "bundle", "onnx").artifacts["forward"].is_file()
