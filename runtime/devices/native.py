"""Finding the C++ runner that `burstport build-runner` built."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from burstport.errors import BurstportError

from ..runners import cache_folder, target_runtime
from . import protocol

PROGRAM, BUILD_RECORD = "burstport-runner", "build.json"
PROFILER = "profiler"  # a subfolder, for the second build that --profiler makes


@dataclass(frozen=True)
class RunnerBuild:
    """What a runner was built with. It is saved beside the program."""

    protocol: int
    flags: list[str] = field(default_factory=list)  # of build-runner, for the delegates that it holds
    tools: dict[str, str] = field(default_factory=dict)  # versions, under the names that a manifest gives them

    def save(self, folder: Path) -> None:
        (folder / BUILD_RECORD).write_bytes(msgspec.json.encode(self))

    def describe(self) -> str:
        return ", ".join(["the C++ runner", *(f"{name} {version}" for name, version in self.tools.items())])


def runner_folder(platform: str) -> Path:
    """The folder of the program and its libraries, for a platform such as android-aarch64."""
    return cache_folder() / "runners" / platform


def has_profiler_build(platform: str) -> bool:
    return (runner_folder(platform) / PROFILER / PROGRAM).is_file()


def find_build(platform: str, target: str) -> RunnerBuild:
    """Return the platform's build. If there is none that can run `target`, refuse with the command that makes one."""
    folder, flag = runner_folder(platform), target_runtime(target).build_flag
    command = f"burstport build-runner {platform}{f', with {flag}' if flag else ''}"
    if not (folder / PROGRAM).is_file():
        raise BurstportError(f"There is no runner for {platform} yet. Build it: {command}")
    try:
        build = msgspec.json.decode((folder / BUILD_RECORD).read_bytes(), type=RunnerBuild)
    except FileNotFoundError, msgspec.DecodeError:
        build = None
    if build is None or build.protocol != protocol.VERSION:
        raise BurstportError(f"The runner for {platform} is from another version of Burstport. Build it: {command}")
    if flag and flag not in build.flags:
        raise BurstportError(f"The runner for {platform} lacks the delegate of {target}. Build it: {command}")
    return build
