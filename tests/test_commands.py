"""The command line, from a user's file to a report."""

import errno
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from burstport.bundle import Bundle
from burstport.errors import BurstportError, require
from burstport.runtime import load

NETWORK = """
import torch, torchvision

class Aligner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets, self.deform = torch.nn.Conv2d(3, 2, 1), torchvision.ops.DeformConv2d(3, 3, 1)

    def forward(self, x):
        return self.deform(x, self.offsets(x)).sigmoid()

Aligner.__name__ = "<script>Aligner"

def build():
    return Aligner(), (torch.rand(1, 3, 16, 16),)
"""


@pytest.fixture
def burstport(command):
    Path("my net.py").write_text(NETWORK)
    return command


def test_help_imports_no_pytorch():
    code = "import sys; from burstport.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "demo" in words and not {"torch", "numpy"} & set(words)


def test_the_version_is_the_projects(burstport):
    version = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["version"]
    assert burstport("--version") == (0, f"burstport {version}\n", "")


def fail_on_a_full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def fail_without_a_word():
    raise OSError


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: np.empty(2**60, np.uint8), "ran out of memory"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "ran out of memory"),
        (lambda: cv2.resize(np.zeros((2, 2)), (2**29, 2**29)), "ran out of memory"),
        (fail_on_a_full_disk, "disk is full"),
        (fail_without_a_word, "Error: OSError"),
        (lambda: Path("absent").read_text(), "absent: No such file"),
    ],
)
def test_what_the_computer_lacks_exits_2_with_its_cause(burstport, monkeypatch, fail, cause):
    monkeypatch.setattr("burstport.runtime.photo.run", lambda *_, **__: fail())
    code, out, error = burstport("run", "burst", "-o", "photo.jpg")
    assert (code, out) == (2, "") and cause in error


@pytest.mark.parametrize(("system", "remedy"), [("Darwin", "pip install"), ("Windows", "Export for Core ML there")])
def test_a_package_is_not_recommended_where_it_cannot_be_installed(monkeypatch, system, remedy):
    monkeypatch.setitem(sys.modules, "coremltools", None)
    monkeypatch.setattr("platform.system", lambda: system)
    with pytest.raises(BurstportError, match=remedy):
        require("coreml", "coremltools")


def test_a_fault_of_ours_keeps_its_traceback(burstport, monkeypatch):
    monkeypatch.setattr("burstport.runtime.photo.run", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        burstport("run", "burst", "-o", "photo.jpg")


def test_from_a_file_to_a_report(burstport):
    assert burstport("export", "my net.py:build", "--target", "onnx", "-o", "b")[0] == 0
    code, out, _ = burstport("verify", "b", "--json")
    assert code == 0 and json.loads(out)["passed"]
    Path("parity.json").write_text(out)
    assert burstport("report", "b", "parity.json", "-o", "page.html")[0] == 0
    page = Path("page.html").read_text()
    assert page.count("data:image/png") == 4 and page.count("<section") == 1 and "Time by operator" in page
    assert "&lt;script&gt;Aligner" in page and "<script" not in page and not re.search("https?:", page)
    assert "--overwrite" in burstport("report", "b", "-o", "page.html")[2]

    Path("b/forward.onnx").write_bytes(b"cut short")
    assert burstport("verify", "b")[0] == 1
    assert burstport("report", "b", "-o", "damaged.html")[0] == 0
    assert "FAILED" in Path("damaged.html").read_text()


def test_a_pt2_file(burstport):
    layer, x = torch.nn.Linear(4, 2), torch.randn(3, 4)
    torch.export.save(torch.export.export(layer, (x,)), "layer.pt2")
    assert burstport("export", "layer.pt2", "-o", "b")[0] == 0
    torch.testing.assert_close(torch.tensor(load("b")(x.numpy())[0]), layer(x))


def test_tune_keeps_one_of_the_settings_that_it_tried(burstport):
    code, out, _ = burstport("tune", "my net.py:build", "--target", "onnx", "--threads", "3", "-o", "b", "--json")
    tuning = json.loads(out)
    assert code == 0 and [trial["problem"] for trial in tuning["trials"]] == [None] * 4
    assert [trial["options"]["deform"] for trial in tuning["trials"][:3]] == ["native", "rows", "grid"]
    [kept] = [t for t in tuning["trials"] if (t["options"], t["threads"]) == (tuning["options"], tuning["threads"])]
    assert 0.97 * kept["median_ms"] <= min(trial["median_ms"] for trial in tuning["trials"])
    assert Bundle.open("b").manifest.options == kept["options"] and load("b").threads == kept["threads"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("export mfsr -o b", "The models are mfsr-gan"),
        ("export mfsr-gan:huge -o b", "The presets are"),
        ("export mfsr-gan --target tflite -o b", "The targets are"),
        ("export mfsr-gan --tile 100 -o b", "multiple of 8"),
        ("export mfsr-gan --weights none.pth -o b", "no weights file"),
        ("export absent.py:build -o b", "no file absent.py"),
        ("export mfsr-gan -o .", "is not a bundle"),
        ("tune mfsr-gan --tile 7 -o b", "multiple of 8"),
        ("verify .", "no manifest.json"),
        ("report . -o page.txt", "must end in .html"),
    ],
)
def test_bad_input_exits_2_with_its_cause(burstport, words, cause):
    code, out, error = burstport(*words.split())
    assert (code, out) == (2, "") and cause in error
    assert [path.name for path in Path().iterdir()] == ["my net.py"]


@pytest.mark.slow
def test_the_demo(burstport):
    code, out, _ = burstport("demo")
    gains = [float(gain) for gain in re.findall(r" ([+-]\d+\.\d) ", out)]
    assert code == 0 and len(gains) == 9 and min(gains) > 0
    assert len(list(Path("demo").glob("*.png"))) == 3 and Path("demo/report.html").is_file()
    assert sum(path.stat().st_size for path in Path("demo").rglob("*")) < 150e6
