"""Finding the C++ runner that `burstport build-runner` built."""

from pathlib import Path

from burstport.errors import BurstportError

from ..runners import cache_folder

PROGRAM = "burstport-runner"
TARGETS = ("executorch", "executorch-vulkan", "executorch-qnn")


def runner_folder(platform: str) -> Path:
    """For a platform such as android-aarch64: the program, and the libraries beside it."""
    return cache_folder() / "runners" / platform


def find_native_runner(platform: str, target: str) -> Path:
    if target not in TARGETS:
        raise BurstportError(
            f"A bundle for {target} does not run on {platform}. Export it for one of: {', '.join(TARGETS)}."
        )
    if not (runner_folder(platform) / PROGRAM).is_file():
        raise BurstportError(f"There is no runner for {platform} yet. Build it: burstport build-runner {platform}")
    return runner_folder(platform)
