"""Finding a device and building for it. adb, ssh and xcrun are stand-ins here; real_*.py have the real ones."""

import json

import numpy as np
import pytest
import stand_ins
from stand_ins import iphone, write_tool, write_xcrun

from burstport.android_bench.build import configure
from burstport.cli.devices import open_device
from burstport.cli.options import parse_cores
from burstport.errors import BurstportError
from burstport.runtime.devices import Artifact, Plan, run_artifact

pytestmark = pytest.mark.usefixtures("own_tools")

PIXEL = "1A2B3C4D               device usb:1-2 product:shiba model:Pixel_8 device:shiba transport_id:1"
WIRELESS = "adb-9Z (2)._adb-tls-connect._tcp device product:e1q model:SM_S921B device:e1q transport_id:2"


def test_devices_says_what_is_missing(burstport):
    status, output, _ = burstport("devices", "--json")
    problems = {device["name"]: device["problem"] for device in json.loads(output)["devices"]}
    assert (status, problems["host"]) == (0, None)
    assert "apt install adb" in problems["android"] and "Xcode" in problems["ios"] and "OpenSSH" in problems["ssh"]


@pytest.mark.parametrize(
    ("rows", "name", "cause"),
    [
        ([], "android", "No Android device is attached"),
        ([PIXEL, WIRELESS], "android", r"android:1A2B3C4D \(Pixel 8\), android:adb-9Z \(2\)\._adb.* \(SM S921B\)"),
        ([PIXEL], "android:other", "android:other is not attached"),
        ([PIXEL], "android:", "is not attached"),
        (["1A2B3C4D               unauthorized usb:1-2 transport_id:1"], "android", "allow USB debugging"),
        (["1A2B3C4D               offline usb:1-2 transport_id:1"], "android", "offline"),
        (
            ["1A2B3C4D               no permissions (missing udev rules? user is in the plugdev group)"],
            "android",
            "USB port",
        ),
    ],
)
def test_a_phone_that_cannot_be_used(own_tools, rows, name, cause):
    write_tool(own_tools / "adb", "\n".join(f"echo '{row}'" for row in ["List of devices attached", *rows, ""]))
    with pytest.raises(BurstportError, match=cause):
        open_device(name)


@pytest.mark.parametrize("name", ["", "phone", "host:1", "ssh", "ssh:", "ssh:-v", "ssh:a b", "ssh:a;b", "ssh:-l@a"])
def test_a_name_that_is_no_device_never_reaches_ssh(name):
    with pytest.raises(BurstportError, match=r"no device|not a host"):
        open_device(name)


@pytest.mark.parametrize(
    ("devices", "cause"),
    [
        ([iphone(tunnel="unavailable"), iphone(platform="watchOS"), iphone(reality="simulated")], "No iPhone"),
        ([iphone(), iphone("00008110-0")], "Several devices"),
        ([iphone(pairing="unpaired")], "choose Trust"),
        ([iphone(mode="disabled")], "Developer Mode"),
        ([iphone(system="17.3.1")], "17.4 or later"),
        ([iphone(), iphone("00008110-0", tunnel="unavailable")], "BURSTPORT_APPLE_TEAM"),
    ],
)
def test_an_iphone_that_cannot_be_used(own_tools, devices, cause):
    write_xcrun(own_tools, devices)
    with pytest.raises(BurstportError, match=cause):
        open_device("ios")


@pytest.mark.parametrize(
    ("step", "error", "remedy"),
    [
        ("xcodebuild", 'error: No Account for Team "ABCDE12345".\nerror: No profiles for it', "not signed in"),
        ("xcodebuild", "error: No profiles for 'dev.burstport.bench' were found", "provisioning profile. Check"),
        ("xcodebuild", 'error: No signing certificate "iOS Development" found', "no signing certificate. Make"),
        ("xcodebuild", "BurstportBench.app: errSecInternalComponent", "unlock-keychain"),
        ("xcodebuild", "Phone.swift:3:1: error: something new\n** BUILD FAILED **", r"something new\. The whole log"),
        ("launch", "ERROR: its profile has not been explicitly trusted by the user", "Device Management"),
        ("launch", "ERROR: Unable to launch it because the device was not, or could not be, unlocked", "Unlock the"),
        ("install", "ERROR: CoreDeviceService was unable to locate a device matching the identifier", "cable"),
    ],
)
def test_xcodes_errors_are_explained(own_tools, monkeypatch, tmp_path, step, error, remedy):
    monkeypatch.setenv("BURSTPORT_APPLE_TEAM", stand_ins.TEAM.lower())
    write_xcrun(own_tools, [iphone()], fails={step: error})
    (tmp_path / "net.pte").touch()
    with pytest.raises(BurstportError, match=remedy):
        run_artifact(open_device("ios"), Artifact("executorch", tmp_path / "net.pte"), [[np.zeros(1)]], Plan())


def test_the_android_build_names_each_missing_part_in_turn(own_tools, tmp_path):
    ndk, source, sdk = tmp_path / "my ndk", tmp_path / "executorch", tmp_path / "qairt"

    def settings():
        return configure("android-aarch64", source, ndk=ndk, vulkan=True, qnn=sdk, profiler=False)

    for cause, part in (
        ("Android NDK", ndk / "build/cmake/android.toolchain.cmake"),
        ("git clone", source / "CMakeLists.txt"),
        ("Vulkan SDK", own_tools / "glslc"),
        ("libQnnHtp", sdk / "lib/aarch64-android/libQnnHtp.so"),
    ):
        with pytest.raises(BurstportError, match=cause):
            settings()
        part.parent.mkdir(parents=True, exist_ok=True)
        write_tool(part, "")
    assert (
        settings().items() >= {"ANDROID_ABI": "arm64-v8a", "EXECUTORCH_BUILD_VULKAN": "ON", "QNN_SDK_ROOT": sdk}.items()
    )


def test_cores():
    assert parse_cores("0, 4-6") == [0, 4, 5, 6]
    for text in ("", "big", "7-4", "1,,2", "0-99999999999"):
        with pytest.raises(BurstportError, match="such as 4-7"):
            parse_cores(text)
