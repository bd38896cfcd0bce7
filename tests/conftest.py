import logging
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

torch.set_num_threads(1)  # tests run side by side, one to a core
# pytest listens to loggers that do not propagate, and PyTorch writes out every graph when anyone listens to this one.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the sample camera files are not beside this checkout")
    return folder


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `burstport WORDS...` in this process, in `tmp_path`, and return its exit status, output and errors."""
    from burstport.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])

    def call(*words):
        monkeypatch.setattr("sys.argv", ["burstport", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
