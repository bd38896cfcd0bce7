"""A real adb, a real adbd and the real runner. Only getprop and dumpsys are stand-ins. Run by `make test-adb`."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import stand_ins
from remote_contract import RemoteContract, Server, wait_for
from stand_ins import write_tool

from burstport.android_bench import Android
from burstport.runtime.devices import Artifact, Plan, native, run_artifact, sensors

ADDRESS = "127.0.0.1:7555"


def adb(*arguments):
    return subprocess.run(["adb", *arguments], capture_output=True, text=True, timeout=60).stdout


class Phone(Server):
    def start(self):
        super().start()
        adb("disconnect")
        adb("connect", ADDRESS)
        wait_for(lambda: adb("-s", ADDRESS, "get-state").strip() == "device")


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """The phone's own programs, and the files that they print."""
    folder = tmp_path_factory.mktemp("system")
    write_tool(folder / "getprop", f"cat {folder}/properties")
    write_tool(folder / "dumpsys", f'cat {folder}/"$1"')
    (folder / "battery").write_text(stand_ins.BATTERY)
    return folder


@pytest.fixture(autouse=True)
def cool_phone(system):
    (system / "properties").write_text(stand_ins.GETPROP)
    (system / "thermalservice").write_text(stand_ins.thermal_service())


@pytest.fixture(scope="module")
def server(tools, system, native_runner, tmp_path_factory):
    folder, unpacked = tmp_path_factory.mktemp("adb"), tools / "adb" / "usr"
    libraries = f"{unpacked}/lib/x86_64-linux-gnu:{unpacked}/lib/x86_64-linux-gnu/android"
    settings = f"HOME={folder} ANDROID_USER_HOME={folder} ADB_USB=0 ADB_EMU=0 ADB_MDNS=0 LD_LIBRARY_PATH={libraries}"
    write_tool(folder / "adb", f'{settings} exec {unpacked}/bin/adb "$@"')
    shutil.copytree(native_runner, native.runner_folder("android-x86_64"), dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        for name in ("ANDROID_SERIAL", "ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setattr(Android, "root", str(folder / """the phone's "tmp" $(false)"""))
        environment = {"PATH": f"{system}:/usr/bin:/bin", "LD_LIBRARY_PATH": libraries, "ADBD_PORT": ADDRESS[-4:]}
        phone = Phone([unpacked / "sbin" / "adbd"], environment, int(ADDRESS[-4:]), folder / Android.root)
        yield phone
        adb("kill-server")
        phone.unplug()


class TestAndroid(RemoteContract):
    device = f"android:{ADDRESS}"

    def test_the_only_phone_is_chosen_and_described(self, burstport, bundle, server):
        result = json.loads(burstport("bench", bundle, "--device", "android", "--iterations", 3, "--json")[1])
        assert result["machine"]["device"] == "Stand-in Phone 1"
        assert result["machine"]["chip"] == "QTI SM8650"
        conditions = result["entry_points"]["forward"]["conditions"]
        assert [(c["temperature_c"], c["battery_percent"]) for c in conditions] == [(38.5, 85)] * 2
        listed = json.loads(burstport("devices", "--json")[1])["devices"]
        assert [device["problem"] for device in listed if device["name"] == self.device] == [None]

    def test_a_runtimes_own_benchmark_tool(self, server, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        stand_ins.write_benchmark_model("android-x86_64")
        (tmp_path / "my net.tflite").write_text("a model")
        artifact = Artifact("litert", tmp_path / "my net.tflite")
        outcome = run_artifact(Android(ADDRESS), artifact, [[np.ones(1)]], Plan(iterations=2))
        assert (outcome.reply.runs_ms, outcome.evidence) == ([81.25, 82.25], "device")

    def test_two_phones_need_a_choice(self, burstport, bundle, server):
        adb("connect", "127.0.0.2:7555")
        status, _, errors = burstport("verify", bundle, "--device", "android")
        adb("disconnect", "127.0.0.2:7555")
        assert (status, "Several devices" in errors, self.device in errors) == (2, True, True), errors

    def test_it_waits_to_cool_and_flags_throttling(self, on_device, bundle, system, monkeypatch):
        # Each reading takes the next line: hot twice, then cool, then throttled for good.
        readings = [(3, 80.0), (1, 60.0), (0, 40.0), *[(2, 75.0)] * 20]
        original = Android.condition

        def next_reading(phone):
            (system / "thermalservice").write_text(stand_ins.thermal_service(*readings.pop(0)))
            return original(phone)

        monkeypatch.setattr(Android, "condition", next_reading)
        monkeypatch.setattr(sensors, "COOLING_STEP_SECONDS", 0.1)
        status, output, errors = on_device("bench", bundle, "--sustained", 4, "--threads", 1, "--json")
        latency = json.loads(output)["entry_points"]["forward"]
        temperatures = [condition["temperature_c"] for condition in latency["conditions"]]
        assert (status, temperatures[0], set(temperatures[1:])) == (0, 40, {75})
        assert len(temperatures) > 2 and len(latency["timeline_ms"]) == 10
        assert latency["throttled"] and "throttled during the runs" in errors

    def test_an_emulator_verifies_and_gives_no_latency(self, on_device, bundle, system):
        (system / "properties").write_text(stand_ins.GETPROP + "[ro.boot.qemu]: [1]\n")
        assert json.loads(on_device("verify", bundle, "--json")[1])["evidence"] == "emulated"
        status, _, errors = on_device("bench", bundle)
        assert (status, "no latency" in errors) == (2, True)

    def test_a_missing_runner_names_its_command(self, on_device, bundle, monkeypatch, tmp_path):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        assert "burstport build-runner android-x86_64" in on_device("verify", bundle)[2]
