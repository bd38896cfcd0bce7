"""Finding a device and building for it. adb, ssh and xcrun are stand-ins here; real_*.py have the real ones."""

import json
import sysconfig

import numpy as np
import pytest
import stand_ins
from stand_ins import iphone, write_runner, write_tool, write_xcrun

from burstport.android_bench.build import SUBMODULE, build, configure, find_cmake
from burstport.cli.devices import open_device
from burstport.cli.options import parse_cores
from burstport.errors import BurstportError
from burstport.runtime.devices import Artifact, Plan, RunnerFailed, native, run_artifact
from burstport.runtime.devices.staging import make_request
from burstport.runtime.runners.qualcomm import sdk_version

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
@pytest.mark.parametrize("xcode", ["16.4", "27.0"])
def test_an_iphone_that_cannot_be_used(own_tools, devices, cause, xcode):
    write_xcrun(own_tools, devices, xcode=xcode)
    with pytest.raises(BurstportError, match=cause):
        open_device("ios")


@pytest.mark.parametrize(
    ("step", "error", "remedy"),
    [
        ("build", 'error: No Account for Team "ABCDE12345".\nerror: No profiles for it', "not signed in"),
        ("build", "error: No profiles for 'dev.burstport.bench' were found", "provisioning profile. Check"),
        ("build", 'error: No signing certificate "iOS Development" found', "no signing certificate. Make"),
        ("build", "BurstportBench.app: errSecInternalComponent", "unlock-keychain"),
        ("build", "Phone.swift:3:1: error: something new\n** BUILD FAILED **", r"something new\. The whole log"),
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


@pytest.mark.parametrize(
    ("xcode", "team", "expected"),
    [
        ("15.4", stand_ins.TEAM, "Xcode 16 or later"),
        ("16.0", "", "APPLE_TEAM"),
        ("27.0", stand_ins.TEAM, "ready, with"),
    ],
)
def test_devices_checks_xcode_and_the_team(burstport, own_tools, monkeypatch, xcode, team, expected):
    monkeypatch.setenv("BURSTPORT_APPLE_TEAM", team)
    write_xcrun(own_tools, [iphone()], xcode=xcode)
    assert expected in burstport("devices")[1]


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("echo burstport-error: No model; echo burstport-status: 2", "No model"),  # devicectl loses this status
        ("/bin/sleep 1; kill -ABRT $$", "crashed with an abort"),  # and gives 0 for this
        ("/bin/sleep 1; kill -KILL $$", "want of memory"),
    ],
)
def test_only_the_apps_own_status_is_believed(own_tools, monkeypatch, tmp_path, run, cause):
    monkeypatch.setenv("BURSTPORT_APPLE_TEAM", stand_ins.TEAM)
    write_tool(tmp_path / "app", f'if [ "$2" = clean ]; then echo burstport-status: 0; else {run}; fi')
    write_xcrun(own_tools, [iphone()], app=[str(tmp_path / "app")])
    (tmp_path / "net.mlpackage/Data").mkdir(parents=True)
    (tmp_path / "net.mlpackage/Data/weights").touch()
    with pytest.raises(RunnerFailed, match=cause):
        run_artifact(open_device("ios"), Artifact("coreml", tmp_path / "net.mlpackage"), [[np.ones(1)]], Plan(False))
    sent = sorted(path.name for path in (own_tools / "container/Documents/current").iterdir())
    assert sent == ["inputs.bin", "part-0", "request.txt"], "the app could not delete a folder"


@pytest.fixture
def android(own_tools):
    """Attach a phone with this chip. Its shell is this computer's, with nothing on the PATH but getprop."""

    def attach(chip="SM8650", api_level=35):
        properties = stand_ins.GETPROP.replace("SM8650", chip).replace("[35]", f"[{api_level}]")
        write_tool(own_tools / "getprop", f"echo '{properties}'")
        write_tool(own_tools / "adb", f"""[ "$1" = devices ] && echo '{PIXEL}' || eval "/bin/$4\"""")
        return open_device("android")

    return attach


def test_devices_checks_each_target_against_the_runners_build(burstport, android):
    def states():
        status, output, _ = burstport("devices", "android", "--json")
        return status, json.loads(output)["devices"][0]["targets"]

    android()
    status, targets = states()
    assert status == 2 and "burstport build-runner android-x86_64" in targets["executorch"]["detail"]
    folder = write_runner("android-x86_64", ["--qnn"], qairt="2.37.0")
    status, targets = states()
    assert (status, [state["ready"] for state in targets.values()]) == (0, [True, False, True, False])
    assert "benchmark_model" in targets["litert"]["detail"]
    assert "with --vulkan" in targets["executorch-vulkan"]["detail"] and "2.37" in targets["executorch-qnn"]["detail"]
    (folder / native.BUILD_RECORD).unlink()  # as release 0.1.0 built it
    assert "another version" in states()[1]["executorch"]["detail"]
    with pytest.raises(BurstportError, match="needs 8 or later"):
        android(api_level=25)


@pytest.mark.parametrize(
    ("chip", "runner_qairt", "cause"),
    [
        ("SM8650", "2.53.0", None),
        ("SM8650P", "2.100.0", None),
        ("SM8650", "2.37.0", r"QAIRT 2\.53\.1, and the runner's 2\.37\.0 cannot load it"),
        ("SM8750", "2.53.0", "NPU of SM8650, and the phone's chip is SM8750"),
        ("MT8650", "2.53.0", "phone's chip is MT8650"),
        ("unknown", "2.53.0", "phone's chip is unknown"),
    ],
)
def test_a_qualcomm_program_is_checked_against_the_phone(android, tmp_path, chip, runner_qairt, cause):
    write_runner("android-x86_64", ["--qnn"], qairt=runner_qairt)
    phone, artifact = (
        android(chip),
        Artifact("executorch-qnn", tmp_path, built_with={"chip": "SM8650", "qairt": "2.53.1"}),
    )
    if cause:
        with pytest.raises(BurstportError, match=cause):
            run_artifact(phone, artifact, [[np.zeros(1)]])
    else:
        phone.check(artifact)


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("echo 3 8 0", r"has Python 3\.8.*JetPack 6\.1"),
        ("exit 127", "cannot run python3"),
        ("""[ "$1" = -c ] && echo 3 10 0 || { echo "No module named 'numpy'"; exit 1; }""", r"pip install numpy\.$"),
        (
            """[ "$1" = -c ] && echo 3 12 1 || { echo burstport-error: Run pip install cuda-bindings.; exit 2; }""",
            "^Run pip install cuda-bindings.*venv --system-site-packages",
        ),
    ],
)
def test_a_boards_python_is_checked(own_tools, tmp_path, monkeypatch, python, cause):
    monkeypatch.delenv("BURSTPORT_BOARD_PYTHON", raising=False)
    write_tool(own_tools / "python3", python)
    write_tool(own_tools / "ssh", f'for line; do :; done; cd {tmp_path}; PATH=$PATH:/usr/bin:/bin; eval "$line"')
    with pytest.raises(BurstportError, match=cause):
        open_device("ssh:jetson").describe_runner("tensorrt")
    assert not list(tmp_path.glob(".cache/burstport/jobs/*"))


@pytest.mark.parametrize(("version", "works"), [("3.25.1", False), ("3.31.6", True), ("4.1.0", False)])
def test_a_build_from_source_checks_cmake(own_tools, monkeypatch, version, works):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(own_tools))
    write_tool(own_tools / "cmake", f"echo cmake version {version}")
    assert find_cmake(from_source=False)
    if works:
        assert find_cmake(from_source=True)
    else:
        with pytest.raises(BurstportError, match=r"cmake>=3\.29,<4"):
            find_cmake(from_source=True)


def test_the_profiler_is_a_second_build_and_only_its_job_gets_it(own_tools, android, tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(own_tools))
    for part in ("executorch/CMakeLists.txt", f"executorch/{SUBMODULE}", "ndk/build/cmake/android.toolchain.cmake"):
        (tmp_path / part).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / part).touch()
    # The stand-in's program is a record of how it was configured.
    steps = f"""--version) echo cmake version 3.31.6;; -S) echo "$@" >"$4/settings";;
        --install) /bin/mkdir -p "$4"; /bin/cp "$2/settings" "$4/{native.PROGRAM}";;"""
    write_tool(own_tools / "cmake", f"case $1 in {steps} esac")
    build("android-x86_64", tmp_path / "executorch", ndk=tmp_path / "ndk", profiler=True)
    phone = android()
    assert phone.has_profiler_build("executorch")
    for profile in (False, True):
        request = make_request(phone, Artifact("executorch", tmp_path), [[np.zeros(1)]], Plan(profile=profile))
        phone._add_native_runner(job := tmp_path / f"job {profile}", request)
        assert ["EVENT_TRACER=ON" in path.read_text() for path in job.rglob(native.PROGRAM)] == [profile]


def test_the_sdks_version_is_read_from_the_sdk_and_not_its_name(tmp_path):
    with pytest.raises(BurstportError, match=r"no sdk\.yaml"):
        sdk_version(tmp_path)
    (tmp_path / "sdk.yaml").write_text("product: QAIRT\nversion: 2.37.0\nbuild_id: 250724175447_124859\n")
    assert sdk_version(tmp_path) == "2.37.0"


def test_the_android_build_names_each_missing_part_in_turn(own_tools, tmp_path):
    ndk, source, sdk = tmp_path / "my ndk", tmp_path / "executorch", tmp_path / "qairt"

    def settings():
        return configure("android-aarch64", source, ndk=ndk, vulkan=True, qnn=sdk)

    for cause, part in (
        ("Android NDK", ndk / "build/cmake/android.toolchain.cmake"),
        ("git clone", source / "CMakeLists.txt"),
        ("submodules", source / SUBMODULE),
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
