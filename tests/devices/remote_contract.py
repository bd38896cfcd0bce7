"""What must hold over adb and over ssh alike, with the real C++ runner at the far end."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from faulty_kernel import export_with_arctangent, plant_fault
from raw_helpers import make_burst, write_burst

from burstport.cli.devices import open_device
from burstport.errors import BurstportError
from burstport.runtime import load
from burstport.runtime.devices import DeviceEngine, engine, stream
from burstport.runtime.results import read_results


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def random_calls(bundle, count):
    random = np.random.default_rng(0)
    return [[random.random(x.shape, np.float32) for x in bundle.entry("forward").inputs] for _ in range(count)]


def runners():
    processes = psutil.process_iter(["name", "status"])
    return [p for p in processes if p.info["name"].startswith("burstport-run") and p.info["status"] != "zombie"]


@contextmanager
def once_running(action):
    thread = threading.Thread(target=lambda: action(wait_for(runners)[0]), daemon=True)
    thread.start()
    yield
    thread.join(10)


class Server:
    """A server on the private loopback, whose jobs lie on a small disk of their own."""

    def __init__(self, command, environment, port, jobs):
        self.command, self.environment, self.port, self.jobs = command, environment, port, jobs
        jobs.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", jobs], check=True)
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, env=self.environment, stderr=subprocess.DEVNULL)

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(listens)

    def unplug(self):
        """End the server and its connections, and leave the runner running."""
        server = psutil.Process(self.process.pid)
        name = server.name()
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):  # the connection of a finished copy may be ending by itself
                if process.name() == name:
                    process.kill()
        self.process.wait()

    def resize_disk(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self.jobs], check=True)

    def is_clean(self):
        return wait_for(lambda: not runners(), 10) and not list(self.jobs.iterdir())


class RemoteContract:
    """A subclass gives `device`, the name for --device, and a fixture `server`."""

    @pytest.fixture
    def bundle(self, small_bundle, native_runner):
        return small_bundle("executorch").folder

    @pytest.fixture
    def on_device(self, burstport, server):
        return lambda *arguments: burstport(*arguments, "--device", self.device)

    def test_verify_judges_what_the_device_computed(self, on_device, bundle, server):
        status, output, _ = on_device("verify", bundle, "--json")
        assert (status, json.loads(output)["evidence"]) == (0, "device")
        assert server.is_clean()

    def test_a_runner_that_computes_nonsense_fails(self, on_device, bundle, server, monkeypatch):
        from burstport.runtime.devices.remote import ShellDevice

        spoiled = "{}; head -c 4096 /dev/zero | dd of=outputs.bin conv=notrunc"
        monkeypatch.setattr(ShellDevice, "_metered", lambda self, command, request: spoiled.format(command))
        assert on_device("verify", bundle)[0] == 1

    def test_layers_finds_a_kernel_fault_on_the_device(self, on_device, server, native_runner, tmp_path, monkeypatch):
        device, bundle = type(open_device(self.device)), export_with_arctangent(tmp_path / "b", "executorch").folder
        status, output, _ = on_device("verify", bundle, "--layers", "--json")
        layers = json.loads(output)["layers"]
        assert (status, len(layers), max(layer["relative_error"] for layer in layers) < 1e-5) == (0, 6, True)
        plant_fault(monkeypatch, device)
        status, output, _ = on_device("verify", bundle, "--layers", "--json")
        assert (status, json.loads(output)["evidence"], json.loads(output)["diverging_layer"]) == (1, "device", "bend")
        assert server.is_clean()

    def test_bench_brings_back_every_run(self, on_device, bundle, server):
        status, output, _ = on_device("bench", bundle, "--iterations", 7, "--cores", 0, "--json")
        result = json.loads(output)
        assert (status, result["threads"], len(result["entry_points"]["forward"]["runs_ms"])) == (0, 1, 7)
        assert [saved.evidence for saved in read_results(bundle)] == ["device"]
        assert self.device.partition(":")[2] not in output
        assert server.is_clean()

    def test_a_full_disk(self, on_device, bundle, server, native_runner):
        sent = sum(path.stat().st_size for path in native_runner.iterdir())
        for size in (sent // 2, sent + 200_000):  # too little for the runner, and then for its outputs
            server.resize_disk(size)
            try:
                status, _, errors = on_device("verify", bundle)
            finally:
                server.resize_disk("1g")
            assert (status, "is full" in errors) == (2, True), errors
            assert server.is_clean()

    def test_a_hang_times_out(self, on_device, bundle, server):
        status, _, errors = on_device("bench", bundle, "--iterations", 1_000_000, "--timeout", 1, "--threads", 1)
        assert (status, "had not finished after 1 s" in errors) == (2, True), errors
        assert server.is_clean()

    def test_a_crash(self, on_device, bundle, server):
        with once_running(lambda runner: runner.send_signal(signal.SIGSEGV)):
            status, _, errors = on_device("bench", bundle, "--sustained", 60, "--threads", 1)
        assert (status, "crashed with a memory fault" in errors) == (2, True), errors
        assert server.is_clean()

    def test_ctrl_c_stops_the_runner_and_keeps_earlier_results(self, on_device, bundle, server):
        on_device("verify", bundle)
        with once_running(lambda _: os.kill(os.getpid(), signal.SIGINT)):
            status, _, errors = on_device("bench", bundle, "--sustained", 60, "--threads", 1)
        assert (status, "Interrupted" in errors) == (130, True), errors
        assert [result.kind for result in read_results(bundle)] == ["verify"]
        assert server.is_clean()

    def test_a_pulled_cable_is_tidied_up_at_the_next_connection(self, on_device, bundle, server):
        # Paused, so that it cannot die of the broken pipe, and has to be found and killed.
        with once_running(lambda runner: (runner.suspend(), server.unplug())):
            status, _, errors = on_device("bench", bundle, "--sustained", 60, "--threads", 1)
        left, still_running = list(server.jobs.iterdir()), runners()
        server.start()
        assert (status, "was lost" in errors) == (2, True), errors
        assert left and still_running
        assert on_device("verify", bundle)[0] == 0
        assert server.is_clean()

    def test_a_runner_that_is_cut_off_removes_its_own_files(self, bundle, server, monkeypatch):
        monkeypatch.setattr(stream, "IDLE_SECONDS", 2)
        with DeviceEngine(bundle, open_device(self.device), threads=1) as remote:
            remote["forward"](*random_calls(remote.bundle, 1)[0])
            server.unplug()
        try:
            wait_for(lambda: not runners() and not list(server.jobs.glob("*/*")), 30)
        finally:
            server.start()
        open_device(self.device)
        assert server.is_clean()

    def test_a_stream_loads_once_and_keeps_one_batch_on_the_disk(self, bundle, server, monkeypatch):
        monkeypatch.setattr(engine, "MAX_BATCH_BYTES", 300_000)  # two calls
        here, processes = load(bundle, 1), set()
        calls = random_calls(here.bundle, 5)
        with DeviceEngine(bundle, open_device(self.device), threads=1) as remote:
            for call, outputs in zip(calls, remote.map("forward", calls), strict=True):
                np.testing.assert_array_equal(outputs[0], here(*call)[0], strict=True)
                processes |= set(runners())
                assert sum(path.stat().st_size for path in server.jobs.glob("*/*.bin")) < 300_000
                assert [job.stat().st_mode & 0o077 for job in server.jobs.iterdir()] == [0], "it holds a user's photo"
        assert (len(processes), remote.evidence, remote.network_ms > 0) == (1, "device", True)
        assert server.is_clean()

    @pytest.mark.parametrize("cause", ["crashed with a memory fault", "is full", "was lost"])
    def test_a_stream_that_fails_half_way(self, bundle, server, cause):
        calls = random_calls(load(bundle).bundle, 20)
        with pytest.raises(BurstportError, match=cause), DeviceEngine(bundle, open_device(self.device), 1) as remote:
            remote["forward"](*calls[0])
            if cause == "is full":
                server.resize_disk(psutil.disk_usage(str(server.jobs)).used + 4096)
            else:
                server.unplug() if cause == "was lost" else runners()[0].send_signal(signal.SIGSEGV)
            list(remote.map("forward", calls))
        server.resize_disk("1g")
        if cause == "was lost":
            server.start()
            open_device(self.device)
        assert server.is_clean()

    @pytest.mark.usefixtures("native_runner")
    def test_run_makes_the_same_photo_as_on_the_host(self, burstport, on_device, tiny_bundle, server, tmp_path):
        frames, model = write_burst(tmp_path, make_burst()), tiny_bundle("mfsr-gan").folder
        command = ("run", *frames, "--model", model, "--threads", 1, "--linear", "-o")
        assert burstport(*command, tmp_path / "host.tiff")[0] == 0
        status, _, errors = on_device(*command, tmp_path / "device.tiff")
        assert (status, "The network took" in errors) == (0, True), errors
        np.testing.assert_array_equal(*(tifffile.imread(tmp_path / name) for name in ("device.tiff", "host.tiff")))
        server.resize_disk("1m")
        status, _, errors = on_device(*command, tmp_path / "failed.tiff")
        server.resize_disk("1g")
        assert (status, "is full" in errors, (tmp_path / "failed.tiff").exists()) == (2, True, False), errors
        assert server.is_clean()

    def test_only_abandoned_jobs_are_removed(self, on_device, bundle, server):
        names = ["job-00000000-5-00000000", "notes", "job-00000000-6-00000000"]
        for name in names:
            (server.jobs / name).mkdir()
        bystander = subprocess.Popen(["sleep", "60"])
        Path(server.jobs, names[2], "pid").write_text(str(bystander.pid))
        for name in names[1:]:
            os.utime(server.jobs / name, (0, 0))
        on_device("verify", bundle)
        kept, survived = sorted(server.jobs.iterdir()), bystander.poll() is None
        bystander.kill()
        for folder in kept:
            folder.rmdir()
        assert ([folder.name for folder in kept], survived) == (names[:2], True)
