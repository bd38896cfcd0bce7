"""An iPhone or iPad, through Xcode's devicectl. This has never driven a real one: see docs/ios.md."""

import json
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from burstport.errors import BurstportError
from burstport.machine import Machine

from ..runtime.devices import protocol
from ..runtime.devices.device import GRACE_SECONDS, Attached, Device, Exit, as_text, choose, find_tool, run_tool
from ..runtime.devices.protocol import Condition, Request
from ..runtime.devices.remote import ANSWER_SECONDS, CLEANING_SECONDS, TRANSFER_SECONDS
from . import xcode

TARGETS = ("coreml", "executorch", "executorch-coreml")
JOB = "Documents/job"  # in the app's container; iOS runs one copy of an app, so there is one job at a time
CONDITION = "burstport-condition: "
OLDEST_SYSTEM = [17, 4]  # the first with MLComputePlan
NONE_ATTACHED = "No iPhone is attached. Plug one in, unlock it, and choose Trust."


class IPhone(Device):
    can_be_watched = False  # a second launch would end the first, so the app reads its own sensors

    def __init__(self, udid: str | None = None) -> None:
        listed = _listed()
        wanted = None if udid is None else f"ios:{udid}"
        chosen = choose(list(listed), wanted, none_attached=NONE_ATTACHED)
        hardware, system = listed[chosen]["hardwareProperties"], listed[chosen]["deviceProperties"]
        self.name, self.udid, self.team = chosen.name, hardware["udid"], xcode.find_team()
        # devicectl names no chip, but the product type fixes it.
        chip = f"the chip of {hardware.get('productType', chosen.model)}"
        self.machine = Machine(chosen.model, chip, f"iOS {system.get('osVersionNumber', '')}")
        self.installed = False

    def condition(self) -> Condition:
        ended = self._launch("condition", ANSWER_SECONDS)
        if not (found := re.search(f"{CONDITION}(.+)", ended.output)):
            raise xcode.explain("Reading the iPhone's sensors", ended.output)
        return TypeAdapter(Condition).validate_json(found[1])

    def send(self, job: Path, request: Request) -> None:
        if request.target not in TARGETS:
            raise BurstportError(f"An iPhone runs bundles for {', '.join(TARGETS)}, not for {request.target}.")
        if request.threads or request.cores:
            raise BurstportError("iOS chooses the threads and cores itself. Leave out --threads and --cores.")
        if request.target == "coreml":
            _make_integers_32_bit(job, request)
        if not self.installed:
            app = xcode.build_app(self.team, self.udid)
            _devicectl("Installing the app", "device", "install", "app", "--device", self.udid, app)
            self.installed = True
        if (cleaned := self._launch("clean", ANSWER_SECONDS)).status:
            raise xcode.explain("Starting the app", cleaned.output)
        for path in job.iterdir():
            self._copy("to", path, f"{JOB}/{path.name}")

    def launch(self, job: Path, request: Request) -> Exit:
        return self._launch("run", request.timeout + GRACE_SECONDS)

    def fetch(self, job: Path) -> None:
        for name in (protocol.REPLY, protocol.OUTPUTS):
            self._copy("from", f"{JOB}/{name}", job / name)

    def discard(self, job: Path) -> None:
        if self.installed:
            with suppress(BurstportError):
                self._launch("clean", CLEANING_SECONDS)

    def _launch(self, command: str, timeout: float) -> Exit:
        """The app's status is only in what devicectl prints."""
        arguments = ["device", "process", "launch", "--console", "--terminate-existing", "--device", self.udid]
        done = run_tool([_xcrun(), "devicectl", *arguments, xcode.app_identifier(self.team), command], timeout)
        output = as_text(done.stdout + done.stderr)
        ending = re.search(
            r"^.*pp terminated (?:with the exit code (\d+)|(?:due to|with) signal (\d+)).*$", output, re.M
        )
        if ending is None:
            raise xcode.explain("Running the app", output)
        return Exit(int(ending[1]) if ending[1] else 128 + int(ending[2]), output[: ending.start()])

    def _copy(self, direction: str, source: str | Path, destination: str | Path) -> None:
        container = ["--domain-type", "appDataContainer", "--domain-identifier", xcode.app_identifier(self.team)]
        files = ["--source", source, "--destination", destination]
        _devicectl(
            f"Copying {direction} the iPhone", "device", "copy", direction, "--device", self.udid, *container, *files
        )


def attached_ios() -> list[Attached]:
    """Each iPhone that Xcode sees, with what keeps it from being used."""
    found = list(_listed())
    if not found:
        raise BurstportError(NONE_ATTACHED)
    try:
        xcode.find_team()
    except BurstportError as error:
        return [replace(device, problem=device.problem or str(error)) for device in found]
    return found


def _listed() -> dict[Attached, dict[str, Any]]:
    """devicectl also lists watches, simulators, and every phone that was ever paired."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "devices.json")
        _devicectl("Listing the iPhones", "list", "devices", "--json-output", listing, timeout=ANSWER_SECONDS)
        devices = json.loads(listing.read_bytes())["result"]["devices"]
    found = {}
    for device in devices:
        hardware, connection = device.get("hardwareProperties", {}), device.get("connectionProperties", {})
        is_phone = hardware.get("platform") == "iOS" and hardware.get("reality") != "simulated" and "udid" in hardware
        if is_phone and connection.get("tunnelState") != "unavailable":
            model = hardware.get("marketingName") or hardware.get("productType", "iPhone")
            problem = _problem(connection, device.setdefault("deviceProperties", {}))
            found[Attached(f"ios:{hardware['udid']}", model, problem)] = device
    return found


def _problem(connection: dict[str, Any], system: dict[str, Any]) -> str | None:
    if connection.get("pairingState") != "paired":
        return "It is not paired with this Mac. Unlock it, and choose Trust."
    if system.get("developerModeStatus") == "disabled":
        return xcode.REMEDIES["Developer Mode"]
    version = [int(part) for part in re.findall(r"\d+", system.get("osVersionNumber", ""))]
    return "It needs iOS 17.4 or later. Update it." if version and version < OLDEST_SYSTEM else None


def _make_integers_32_bit(job: Path, request: Request) -> None:
    """Core ML has no other integer, and no boolean."""
    cases = [[x if x.dtype.kind == "f" else x.astype(np.int32) for x in case] for case in request.read_cases(job)]
    protocol.write_arrays(job / protocol.INPUTS, cases)
    inputs = (replace(spec, dtype=x.dtype.name) for spec, x in zip(request.inputs, cases[0], strict=True))
    replace(request, inputs=tuple(inputs)).write(job)


def _devicectl(action: str, *arguments: str | Path, timeout: float = TRANSFER_SECONDS) -> None:
    done = run_tool([_xcrun(), "devicectl", *arguments], timeout)
    if done.returncode:
        raise xcode.explain(action, as_text(done.stdout + done.stderr))


def _xcrun() -> str:
    return find_tool("xcrun", xcode.XCODE_REMEDY)
