"""A real ssh and sshd, and a board with no PyTorch. tegrastats and nvpmodel are stand-ins. Run by `make test-ssh`."""

import json
import os
import shutil
import subprocess
import venv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import stand_ins
import tensorrt_stand_in
from faulty_kernel import export_with_arctangent, plant_fault
from remote_contract import RemoteContract, Server, random_calls
from stand_ins import write_tool

from burstport.bundle import write_manifest
from burstport.cli.devices import open_device
from burstport.runtime import load
from burstport.runtime.devices import DeviceEngine

PORT = 7022
# As careless as a user's can be: Burstport must check host keys all the same.
CLIENT = """\
Host *
    HostName 127.0.0.1
    Port {port}
    IdentitiesOnly yes
    IdentityAgent none
    GlobalKnownHostsFile /dev/null
    UserKnownHostsFile {folder}/known_hosts
    StrictHostKeyChecking no
"""
SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
AuthenticationMethods publickey
PidFile none
StrictModes no
SetEnv PATH={folder}/bin:/usr/bin:/bin
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ssh")


@pytest.fixture(scope="module")
def server(tools, folder):
    home = folder / """the board's "home" $(false)"""
    for key in ("host_key", "user_key", "other_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    known = {"jetson": "host_key.pub", "changed": "other_key.pub"}
    (folder / "known_hosts").write_text("".join(f"{name} {(folder / key).read_text()}" for name, key in known.items()))
    hosts = {"jetson": "jetson", "changed": "changed", "unknown": "unknown", "locked": "jetson"}
    client = "".join(
        f"Host {host}\n HostKeyAlias {alias}\n IdentityFile {folder}/{'other' if host == 'locked' else 'user'}_key\n"
        for host, alias in hosts.items()
    )
    (folder / "client").write_text(client + CLIENT.format(folder=folder, port=PORT))
    (folder / "server").write_text(SERVER.format(folder=folder, port=PORT))

    # These mounts are private to the tests: the system gets no user and no service.
    users = f"board:*:0:0::{home}:/bin/bash\nsshd:*:65533:65533::/run/sshd:/bin/false\n"
    (folder / "passwd").write_text(Path("/etc/passwd").read_text() + users)
    subprocess.run(["mount", "--bind", folder / "passwd", "/etc/passwd"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    Path("/run/sshd").mkdir(0o755)

    venv.create(home / "my env", symlinks=True)
    for package in ("numpy", "numpy.libs", "onnxruntime"):
        (next(home.glob("my env/lib/*/site-packages")) / package).symlink_to(Path(np.__file__).parents[1] / package)
    (home / ".bashrc").write_text("echo Welcome to a board that talks at every login\n")
    for part in ("bin", "client-bin"):
        (folder / part).mkdir()
    write_tool(folder / "client-bin" / "ssh", f'exec {shutil.which("ssh")} -F {folder}/client "$@"')
    environment = {"LD_LIBRARY_PATH": f"{tools}/ssh/usr/lib/x86_64-linux-gnu"}
    command = [tools / "ssh/usr/sbin/sshd", "-D", "-e", "-f", folder / "server"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}/client-bin:{os.environ['PATH']}")
        patch.setenv("BURSTPORT_BOARD_PYTHON", "~/my env/bin/python")
        board = Server(command, environment, PORT, home / ".cache/burstport/jobs")
        yield board
        board.unplug()


@pytest.fixture
def jetson_tools(server, folder):
    write_tool(folder / "bin" / "tegrastats", f"while echo '{stand_ins.ORIN_NX}'; do sleep 0.1; done")
    write_tool(folder / "bin" / "nvpmodel", f"[ \"$*\" = -q ] && printf '{stand_ins.NVPMODEL}'")
    yield
    for tool in (folder / "bin").iterdir():
        tool.unlink()


class TestBoard(RemoteContract):
    device = "ssh:board@jetson"

    def test_an_onnx_bundle_runs_without_pytorch_or_burstport(self, on_device, small_bundle, server):
        status, output, _ = on_device("verify", small_bundle("onnx").folder, "--json")
        assert (status, json.loads(output)["runtime"].split()[0]) == (0, "onnxruntime")
        assert server.is_clean()

    def test_layers_finds_a_kernel_fault_in_the_boards_python(self, on_device, server, tmp_path, monkeypatch):
        plant_fault(monkeypatch, type(open_device(self.device)))
        bundle = export_with_arctangent(tmp_path / "b", "onnx").folder
        status, output, errors = on_device("verify", bundle, "--layers", "--json")
        assert status == 1 and json.loads(output)["diverging_layer"] == "bend", errors
        assert server.is_clean()

    @pytest.mark.parametrize("target", ["onnx", "executorch"])
    def test_energy_and_power_mode(self, on_device, small_bundle, native_runner, jetson_tools, target):
        output = on_device("bench", small_bundle(target).folder, "--sustained", 3, "--threads", 1, "--json")[1]
        latency = json.loads(output)["entry_points"]["forward"]
        assert latency["conditions"][0]["power_mode"] == "25W"
        millijoules = latency["energy"]["millijoules_per_run"] * len(latency["runs_ms"])
        assert millijoules == pytest.approx(8000 * latency["conditions"][-1]["seconds"])

    def test_tensorrt_never_falls_back_on_a_board(self, on_device, small_bundle):
        bundle = small_bundle("onnx")
        write_manifest(bundle.folder, replace(bundle.manifest, target="tensorrt"))
        status, _, errors = on_device("verify", bundle.folder)
        assert (status, "Cannot import TensorRT" in errors) == (2, True), errors

    def test_a_jetson_is_checked_and_then_streams(self, burstport, small_bundle, server, native_runner):
        bundle, packages = small_bundle("onnx"), next(server.jobs.parents[2].glob("my env/lib/*/site-packages"))
        write_manifest(bundle.folder, replace(bundle.manifest, target="tensorrt"))
        shutil.copy(tensorrt_stand_in.__file__, packages)

        def targets_with(bindings):
            modules = f"tensorrt_stand_in.modules(bindings={bindings!r})"
            (packages / "gpu.pth").write_text(f"import sys, tensorrt_stand_in; sys.modules.update({modules})")
            return json.loads(burstport("devices", self.device, "--json")[1])["devices"][0]["targets"]

        try:
            assert 'pip install "cuda-bindings==12.*"' in targets_with("13.0.1")["tensorrt"]["detail"]
            ready = [name for name, state in targets_with("12.9.2").items() if state["ready"]]
            assert ready == ["executorch", "onnx", "tensorrt"]
            calls = random_calls(bundle, 2)
            with DeviceEngine(bundle.folder, open_device(self.device)) as remote:
                for call in calls:
                    np.testing.assert_allclose(remote["forward"](*call)[1], load(bundle)(*call)[1], atol=1e-6)
        finally:
            (packages / "gpu.pth").unlink()
        assert (remote.evidence, remote.network_ms) == ("device", 2 * tensorrt_stand_in.RUN_MS)
        assert server.is_clean()

    @pytest.mark.parametrize(
        ("python", "lacks"), [("no such python", "Python 3.10"), ("~/bare/bin/python", "pip install numpy")]
    )
    def test_what_the_board_lacks_is_named(self, on_device, small_bundle, server, monkeypatch, python, lacks):
        venv.create(server.jobs.parents[2] / "bare", symlinks=True)
        monkeypatch.setenv("BURSTPORT_BOARD_PYTHON", python)
        status, _, errors = on_device("verify", small_bundle("onnx").folder, "--layers")
        assert (status, lacks in errors, "first module" in errors) == (2, True, False), errors

    @pytest.mark.parametrize(
        ("host", "cause"), [("unknown", "key is unknown"), ("changed", "key has changed"), ("locked", "ssh-copy-id")]
    )
    def test_a_board_that_is_not_trusted_is_refused(self, burstport, server, folder, host, cause):
        known = (folder / "known_hosts").read_text()
        status, output, _ = burstport("devices", f"ssh:board@{host}")
        assert (status, cause in output) == (2, True), output
        assert (folder / "known_hosts").read_text() == known
