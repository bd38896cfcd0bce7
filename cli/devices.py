"""`burstport devices` and `burstport build-runner`, and what --device means."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from burstport.errors import BurstportError

from .options import Json
from .output import print_json, progress, results

if TYPE_CHECKING:
    from ..runtime.devices import Device
    from ..runtime.results import Result

UNTRIED = (
    "Note: the drivers for Android, iOS and Jetson have never run on physical hardware, and the Android runner and "
    "the iOS app have never been compiled with the NDK or Xcode."
)


def register(app: typer.Typer) -> None:
    app.command("devices")(devices)
    app.command("build-runner")(build_runner)


def devices(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[DEVICE]...", help="Check only these, such as ssh:jetson.")
    ] = None,
    json: Json = False,
) -> None:
    """List the attached devices, and check what each needs for each target."""
    from ..android_bench import attached_android
    from ..ios_bench import attached_ios
    from ..runtime.devices import Attached, Host
    from ..runtime.devices.board import SSH_REMEDY
    from ..runtime.devices.device import examine
    from ..runtime.devices.tools import find_tool

    def boards() -> list[Attached]:
        find_tool("ssh", SSH_REMEDY)
        return [Attached("ssh:HOST", "any Linux board that ssh reaches; check one with `burstport devices ssh:HOST`")]

    # Checking the host imports every runtime, which takes seconds.
    found = [] if names else [Attached("host", f"{Host().machine.chip}; check it with `burstport devices host`")]
    searches = {"android": attached_android, "ios": attached_ios, "ssh": boards}
    for name in names or searches:
        try:
            found += [examine(open_device(name))] if names else searches[name]()
        except BurstportError as error:
            found.append(Attached(name, "", str(error)))
    if json:
        print_json({"devices": [asdict(device) for device in found]})
    else:
        for device in found:
            results.print(f"{device.name}: {'. '.join(filter(None, [device.model, device.problem]))}", soft_wrap=True)
            for target, state in device.targets.items():
                verdict = "ready, with" if state.ready else "not ready."
                results.print(f"  {target}: {verdict} {state.detail}", soft_wrap=True)
    if not names:
        progress.print(UNTRIED)
    raise typer.Exit(2 if names and any(device.problem for device in found) else 0)


def build_runner(
    platform: Annotated[str, typer.Argument(help="android-aarch64, android-x86_64, linux-aarch64 or linux-x86_64.")],
    executorch: Annotated[
        Path | None, typer.Option(help="ExecuTorch's source. For Linux, an unpacked wheel's folder will do.")
    ] = None,
    ndk: Annotated[Path | None, typer.Option(envvar="ANDROID_NDK_HOME", help="The Android NDK.")] = None,
    vulkan: Annotated[bool, typer.Option("--vulkan", help="Include the GPU delegate. It needs glslc.")] = False,
    qnn: Annotated[Path | None, typer.Option(help="Qualcomm's QAIRT SDK, to include the NPU delegate.")] = None,
    profiler: Annotated[bool, typer.Option("--profiler", help="Add a second build that times operators.")] = False,
) -> None:
    """Build the C++ runner that runs ExecuTorch bundles on phones and boards."""
    from ..android_bench.build import build

    if platform.startswith("android"):
        progress.print(UNTRIED)
    with progress.status("Building the runner"):
        folder = build(platform, executorch, ndk=ndk, vulkan=vulkan, qnn=qnn, profiler=profiler)
    results.print(f"Built the runner for {platform} in {folder}.", soft_wrap=True)


def open_device(name: str) -> Device:
    """Connect to the device that --device names."""
    from ..android_bench import Android, Qemu
    from ..ios_bench import IPhone
    from ..runtime.devices import Board, Host

    if name.startswith(("android", "ios", "ssh:")):
        progress.print(UNTRIED)
    match name.split(":", 1):
        case ["host"]:
            return Host()
        case ["qemu"]:
            return Qemu()
        case ["android", *serial]:
            return Android(*serial)
        case ["ios", *udid]:
            return IPhone(*udid)
        case ["ssh", host]:
            return Board(host)
    raise BurstportError(f"There is no device {name!r}. Give host, android[:SERIAL], ios[:UDID] or ssh:[USER@]HOST.")


@contextmanager
def working_on(name: str) -> Iterator[tuple[Device, Callable[[str], object]]]:
    """Open a device under a progress spinner. Yields it, and a function that sets the spinner's text."""
    try:
        with progress.status(Text(f"Connecting to {name}")) as status:
            yield open_device(name), lambda step: status.update(Text(step))
    except KeyboardInterrupt:
        progress.print("Interrupted. The runner was told to stop, and earlier results are kept.")
        raise typer.Exit(130) from None


def describe_result(result: Result) -> str:
    machine = result.machine
    place = machine.chip if machine.device == "host" else f"{machine.device} ({machine.chip}, {machine.system})"
    threads = f", threads: {result.threads}" if result.threads else ""
    return (
        f"{result.name} in {result.precision}, with {result.runtime} on {place}{threads}. Evidence: {result.evidence}."
    )


def describe_plan(plan: dict[str, int]) -> str:
    return "Operators: " + ", ".join(f"{count} on {unit}" for unit, count in sorted(plan.items()))


def print_notes(result: Result, bundle: Path) -> None:
    for warning in result.warnings:
        progress.print(f"Warning: {warning}", soft_wrap=True)
    if result.saved_as:
        progress.print(f"Saved {bundle / result.saved_as}", soft_wrap=True)
