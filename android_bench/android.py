"""An Android phone, through the system's own adb. It needs no root, and no setting is changed."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from burstport.errors import BurstportError
from burstport.machine import Machine

from ..runtime.devices import benchmark_tool, native, protocol, sensors
from ..runtime.devices.device import ANSWER_SECONDS, TRANSFER_SECONDS, Attached, choose, examine
from ..runtime.devices.protocol import Condition, Request
from ..runtime.devices.remote import ShellDevice
from ..runtime.devices.tools import Command, as_text, find_tool, last_line, run_tool
from .dumpsys import DUMPSYS_COMMAND, add_dumpsys

ADB_REMEDY = "Install Android's platform tools: apt install adb, or brew install android-platform-tools."
NONE_ATTACHED = "No Android device is attached. Plug one in, and turn on USB debugging in its developer options."
STATES = {
    "unauthorized": "It has not authorized this computer. Unlock it, and allow USB debugging in the dialog.",
    "authorizing": "It is still authorizing this computer. Try again in a moment.",
    "offline": "It is offline. Plug it in again, or run `adb reconnect offline`.",
    "no permissions": "You may not open its USB port. Install android-sdk-platform-tools-common, and join plugdev.",
}
PLATFORMS = {"arm64-v8a": "android-aarch64", "x86_64": "android-x86_64"}
MIN_API_LEVEL = 26  # Android 8


class Android(ShellDevice):
    kind = "android"
    root = "/data/local/tmp/burstport"  # the one place where adb's user may run programs

    def __init__(self, serial: str | None = None) -> None:
        wanted = os.environ.get("ANDROID_SERIAL") or None if serial is None else serial
        self.name = choose(_listed(), None if wanted is None else f"android:{wanted}", none_attached=NONE_ATTACHED).name
        self.adb = [find_tool("adb", ADB_REMEDY), "-s", self.name.removeprefix("android:")]
        properties = dict(re.findall(r"^\[([\w.]+)\]: \[(.+)\]$", self.ask("getprop"), re.MULTILINE))

        def joined(*keys: str) -> str:
            return " ".join(properties[key] for key in keys if properties.get(key, "unknown") != "unknown")

        abi = joined("ro.product.cpu.abi")
        if abi not in PLATFORMS:
            raise BurstportError(f"{self.name} is {abi or 'of no known kind'}. Use a 64-bit Android device.")
        if int(joined("ro.build.version.sdk") or MIN_API_LEVEL) < MIN_API_LEVEL:
            raise BurstportError(f"{self.name} has Android {joined('ro.build.version.release')}. It needs 8 or later.")
        self.platform, self.soc_model = PLATFORMS[abi], joined("ro.soc.model")
        self.machine = Machine(
            joined("ro.product.manufacturer", "ro.product.model"),
            joined("ro.soc.manufacturer", "ro.soc.model") or joined("ro.board.platform") or abi,  # since Android 12
            f"Android {joined('ro.build.version.release', 'ro.build.id')}",
        )
        if "1" in (properties.get("ro.kernel.qemu"), properties.get("ro.boot.qemu")):
            self.evidence = "emulated"
        self.discard_leftovers()

    def condition(self) -> Condition:
        # Not the thermal zones under /sys: phones also keep voltages and currents there.
        output = self.ask(f"{sensors.shell_command(sensors.CLOCK_FILES)}; {DUMPSYS_COMMAND}")
        return add_dumpsys(sensors.parse(output), output)

    def send(self, job: Path, request: Request) -> None:
        self._add_native_runner(job, request)
        self._copy("push", job, self.folder(job))
        # adb makes files readable by every app, and from Windows it makes none executable.
        self.shell(f"cd {shlex.quote(self.folder(job))} && chmod 700 . runner/{native.PROGRAM}")

    def send_files(self, job: Path, names: Sequence[str]) -> None:
        self._copy("push", *(job / name for name in names), f"{self.folder(job)}/")

    def fetch(self, job: Path) -> None:
        tool = benchmark_tool.tool_for(Request.read(job).target)
        names = [benchmark_tool.LOG] if tool else [protocol.REPLY, protocol.OUTPUTS]
        self._copy("pull", *(f"{self.folder(job)}/{name}" for name in names), job)
        if tool:
            benchmark_tool.write_reply(tool, job)

    def _copy(self, *arguments: str | Path) -> None:
        done = run_tool([*self.adb, *arguments], TRANSFER_SECONDS)
        if done.returncode:
            self.shell("true")  # a lost connection is the better explanation
            output = as_text(done.stdout + done.stderr)
            raise self._transfer_failed("\n".join(re.findall(".*error.*", output)) or output)

    def _shell_command(self, line: str) -> Command:
        return [*self.adb, "shell", line]

    def _connection_failed(self, output: str) -> BurstportError:
        cause = f" ({last_line(output)})" if output.strip() else ""
        return BurstportError(
            f"The connection to {self.name} was lost{cause}. Check the cable, and try again. "
            "Anything left on the phone is removed then."
        )


def attached_android() -> list[Attached]:
    """List each phone that adb sees, with any prerequisite that it lacks."""
    found = [device if device.problem else _examined(device) for device in _listed()]
    if not found:
        raise BurstportError(NONE_ATTACHED)
    return found


def _examined(device: Attached) -> Attached:
    try:
        return examine(Android(device.name.removeprefix("android:")))
    except BurstportError as error:
        return replace(device, problem=str(error))


def _listed() -> list[Attached]:
    done = run_tool([find_tool("adb", ADB_REMEDY), "devices", "-l"], ANSWER_SECONDS)
    if done.returncode:
        raise BurstportError(f"adb does not work: {last_line(as_text(done.stderr))}. Try `adb kill-server`.")
    # A serial number may hold spaces, so the state is found by its name.
    states = "|".join([*STATES, "device", "connecting", "bootloader", "recovery", "rescue", "sideload", "unknown"])
    rows = re.findall(rf"^(?!List of|\*)(.+?)\s+({states})\b(.*)$", as_text(done.stdout), re.MULTILINE)
    return [
        Attached(
            f"android:{serial}",
            "".join(re.findall(r" model:(\S+)", rest)).replace("_", " ") or "unknown model",
            None if state == "device" else STATES.get(state, f"Its state is {state}. Wait for Android to start."),
        )
        for serial, state, rest in rows
    ]
