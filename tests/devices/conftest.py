import errno
import functools
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from burstport.bundle import Bundle
from burstport.cli.main import main


@pytest.fixture(scope="session")
def export_small(tmp_path_factory):
    import torch

    from burstport.export import export

    class Small(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 8, 3, padding=1)

        def forward(self, picture, gain):
            features = self.conv(picture) * gain
            return features, features.mean((2, 3))

    @functools.cache
    def export_once(target, precision="fp32"):
        torch.manual_seed(0)
        inputs = (torch.rand(1, 3, 48, 64), torch.rand(1, 8, 1, 1))
        return export(Small(), inputs, tmp_path_factory.mktemp("small") / "bundle", target, precision).folder

    return export_once


@pytest.fixture
def small_bundle(export_small, tmp_path):
    """A fresh copy for a target, under a name that a shell would trip over."""
    return lambda target: Bundle.open(shutil.copytree(export_small(target), tmp_path / f"""it's a "{target}" $(é)"""))


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    import torch

    from burstport.export import export
    from burstport.models import load_model

    @functools.cache
    def export_once(model, precision="fp32"):
        torch.manual_seed(0)
        network = load_model(f"{model}:tiny")
        for parameter in network.parameters():
            if not parameter.any():  # untrained, the last layers are zero, and would hide every error before them
                torch.nn.init.normal_(parameter, std=0.01)
        return export(network, None, tmp_path_factory.mktemp(model) / "b", "executorch", precision)

    return export_once


@pytest.fixture
def burstport(monkeypatch, capfd):
    """Run the command, and return its status, standard output and standard error."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["burstport", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def own_tools(tmp_path, monkeypatch):
    """A folder that is the whole PATH, so that no test reaches a real adb, ssh or Xcode, or a user's settings."""
    folder = tmp_path / "tools"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("ANDROID_SERIAL", "ANDROID_NDK_HOME", "BURSTPORT_APPLE_TEAM"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(scope="session")
def tools():
    """The real parts' folder. Whatever starts a server needs this, and so runs only in confinement."""
    if not os.environ.get("BURSTPORT_TEST_CONFINED") or os.getpid() != 1:
        pytest.fail("These tests start servers, and run only through their make targets: see devices.mk.")
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with pytest.raises(OSError, match=os.strerror(errno.EPERM)):
        socket.socket(socket.AF_VSOCK).close()
    return Path(os.environ["BURSTPORT_TEST_TOOLS"])


@pytest.fixture(scope="session")
def cache(tools):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tools / "cache"))
        yield


@pytest.fixture(scope="session")
def native_runner(cache):
    from burstport.android_bench.build import build

    return build("linux-x86_64")


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored, and Python then leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
