"""Building the C++ runner with CMake. A missing part is named, with how to get it.

A build from ExecuTorch's source for ARM needs the network: XNNPACK downloads KleidiAI while it configures.
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform as this_platform
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from burstport.errors import BurstportError
from burstport.files import whole_folder

from ..runtime.devices import native, protocol
from ..runtime.devices.device import ANSWER_SECONDS
from ..runtime.devices.tools import as_text, find_tool, last_line, run_tool
from ..runtime.runners import cache_folder
from ..runtime.runners.qualcomm import sdk_version
from .android import MIN_API_LEVEL, PLATFORMS

SOURCE = Path(__file__).parent / "runner"
ABIS = {name: abi for abi, name in PLATFORMS.items()}
LINUX = ("linux-aarch64", "linux-x86_64")
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
# Older ones fail obscurely in ExecuTorch's ARM kernels, and version 4 in its third-party projects.
MIN_CMAKE, MIN_CMAKE_FOR_SOURCE, MAX_CMAKE_FOR_SOURCE = (3, 24), (3, 29), (3, 99)
CMAKE_REMEDY = 'Install it beside Burstport: pip install "cmake>=3.29,<4".'
SUBMODULE = "backends/xnnpack/third-party/XNNPACK/CMakeLists.txt"
PROFILER_SETTINGS = {"EXECUTORCH_BUILD_DEVTOOLS": "ON", "EXECUTORCH_ENABLE_EVENT_TRACER": "ON"}
QNN_LIBRARIES = (
    "aarch64-android/libQnnHtp.so",
    "aarch64-android/libQnnSystem.so",
    "aarch64-android/libQnnHtpV*[0-9]Stub.so",
    "hexagon-v*/unsigned/libQnnHtpV*Skel.so",
)


def build(
    platform: str,
    executorch: Path | None = None,
    *,
    ndk: Path | None = None,
    vulkan: bool = False,
    qnn: Path | None = None,
    profiler: bool = False,
) -> Path:
    """Build against ExecuTorch's source or, for Linux, a wheel's libraries. Return the runner's folder."""
    settings = configure(platform, executorch, ndk=ndk, vulkan=vulkan, qnn=qnn)
    from_source = "EXECUTORCH_SOURCE" in settings
    cmake = find_cmake(from_source=from_source)
    flags = [flag for flag, wanted in (("--vulkan", vulkan), ("--qnn", qnn)) if wanted]
    record = native.RunnerBuild(protocol.VERSION, flags, {"qairt": sdk_version(qnn)} if qnn else {})
    builds = {".": settings}
    if profiler and from_source:  # a wheel's libraries always hold the event tracer
        builds[native.PROFILER] = settings | PROFILER_SETTINGS
    with whole_folder(native.runner_folder(platform)) as folder:
        for place, variables in builds.items():
            _compile(cmake, platform, variables, folder / place)
            for library in (path for pattern in QNN_LIBRARIES if qnn for path in (qnn / "lib").glob(pattern)):
                shutil.copy(library, folder / place)
        record.save(folder)
    return native.runner_folder(platform)


def find_cmake(*, from_source: bool) -> str:
    """Return a CMake of a version that works. One in this Python's environment comes first, activated or not."""
    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or find_tool("cmake", CMAKE_REMEDY)
    printed = as_text(run_tool([cmake, "--version"], ANSWER_SECONDS).stdout)
    version = tuple(int(part) for part in re.findall(r"\d+", printed)[:2])
    if not (MIN_CMAKE_FOR_SOURCE <= version <= MAX_CMAKE_FOR_SOURCE if from_source else version >= MIN_CMAKE):
        found = ".".join(map(str, version)) or "of no known version"
        raise BurstportError(f"{cmake} is {found}, and this build needs another CMake. {CMAKE_REMEDY}")
    return cmake


def _compile(cmake: str, platform: str, settings: dict[str, object], destination: Path) -> None:
    work = cache_folder() / "build" / f"{platform}-{hashlib.sha256(repr((SOURCE, settings)).encode()).hexdigest()[:8]}"
    work.mkdir(parents=True, exist_ok=True)
    log = work / "build.log"
    with log.open("w") as output:
        for step in (
            ["-S", SOURCE, "-B", work, *(f"-D{key}={value}" for key, value in settings.items())],
            ["--build", work, "--target", native.PROGRAM, "--parallel", str(os.cpu_count() or 1)],
            ["--install", work, "--prefix", destination, "--component", "runner", "--strip"],
        ):
            if subprocess.run([cmake, *map(str, step)], stdout=output, stderr=subprocess.STDOUT).returncode:
                text = log.read_text(errors="replace")
                cause = last_line(next(iter(re.findall(r".*(?:error:|Error at).*", text)), text))
                offline = " XNNPACK downloads KleidiAI: check the network." if "downloading" in cause else ""
                raise BurstportError(f"The build failed: {cause}.{offline} The whole log is {log}.")


def configure(
    platform: str, executorch: Path | None, *, ndk: Path | None, vulkan: bool, qnn: Path | None
) -> dict[str, object]:
    """Check the build's prerequisites, and return CMake's variables."""
    if platform not in (*ABIS, *LINUX):
        raise BurstportError(f"There is no platform {platform!r}. The platforms are {', '.join([*ABIS, *LINUX])}.")
    settings: dict[str, object] = {"CMAKE_BUILD_TYPE": "Release"}
    settings |= _android_toolchain(platform, ndk) if platform in ABIS else _linux_toolchain(platform)
    if executorch is None or not (executorch / "CMakeLists.txt").is_file():
        if platform in ABIS or vulkan or qnn:
            # In the working folder, a clone named executorch would be imported in place of the package.
            clone = cache_folder() / "executorch"
            raise BurstportError(
                f"This build needs ExecuTorch's source. Get it with `git clone -b v{_installed_version()} --depth 1 "
                f"--recurse-submodules https://github.com/pytorch/executorch {clone}`, and pass --executorch {clone}."
            )
        return settings | {"EXECUTORCH_WHEEL": _find_wheel(platform.removeprefix("linux-"), executorch)}
    if executorch.resolve().name != "executorch":
        raise BurstportError(f"ExecuTorch builds only in a folder named executorch. Rename {executorch}.")
    if not (executorch / SUBMODULE).is_file():
        raise BurstportError(f"{executorch} lacks its submodules. Run `git submodule update --init --recursive` in it.")
    if vulkan:
        settings["GLSLC_PATH"] = find_tool("glslc", "Install the Vulkan SDK; the NDK's own glslc is too old.")
    if qnn:
        if platform != "android-aarch64" or not (qnn / "lib" / QNN_LIBRARIES[0]).is_file():
            raise BurstportError(f"--qnn is for android-aarch64, and takes the SDK that has lib/{QNN_LIBRARIES[0]}.")
        settings["QNN_SDK_ROOT"] = qnn.resolve()
    switches = {"BUILD_VULKAN": vulkan, "BUILD_QNN": qnn}
    settings |= {f"EXECUTORCH_{name}": "ON" if wanted else "OFF" for name, wanted in switches.items()}
    return settings | {"EXECUTORCH_SOURCE": executorch.resolve(), "PYTHON_EXECUTABLE": sys.executable}


def _android_toolchain(platform: str, ndk: Path | None) -> dict[str, object]:
    toolchain = ndk and ndk.resolve() / "build" / "cmake" / "android.toolchain.cmake"
    if toolchain is None or not toolchain.is_file():
        raise BurstportError(
            "This needs the Android NDK. Install it with Android Studio's SDK Manager, and pass its folder as --ndk."
        )
    return {
        "CMAKE_TOOLCHAIN_FILE": toolchain,
        "ANDROID_ABI": ABIS[platform],
        "ANDROID_PLATFORM": f"android-{MIN_API_LEVEL}",
    }


def _linux_toolchain(platform: str) -> dict[str, object]:
    processor = platform.removeprefix("linux-")
    if platform == f"{sys.platform}-{this_platform.machine()}":
        return {}
    remedy = f"Install it: apt install g++-{processor.replace('_', '-')}-linux-gnu."
    return {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_CXX_COMPILER": find_tool(f"{processor}-linux-gnu-g++", remedy),
        "CMAKE_C_COMPILER": find_tool(f"{processor}-linux-gnu-gcc", remedy),
    }


def _find_wheel(processor: str, given: Path | None) -> Path:
    installed = importlib.util.find_spec("executorch")
    places = [given, given / "executorch"] if given else (installed and installed.submodule_search_locations) or []
    for place in map(Path, places):
        library = place / "lib" / "libexecutorch.so"
        if library.is_file() and library.read_bytes()[18] == ELF_MACHINES[processor]:
            return place.resolve()
    folder = cache_folder() / f"executorch-{processor}"
    raise BurstportError(
        f"This needs ExecuTorch's libraries for {processor}. Get them with `pip install --no-deps --target {folder} "
        f"--platform manylinux_2_28_{processor} executorch=={_installed_version()}`, and pass --executorch {folder}."
    )


def _installed_version() -> str:
    try:
        return importlib.metadata.version("executorch").partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return "VERSION"
