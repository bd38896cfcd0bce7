"""Xcode's devicectl: running it, and reading its list of devices."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..runtime.devices.device import ANSWER_SECONDS, TRANSFER_SECONDS
from ..runtime.devices.tools import as_text, run_tool
from . import xcode

MIN_IOS = [17, 4]  # the first with MLComputePlan


@dataclass(frozen=True)
class ListedPhone:
    udid: str
    model: str
    product_type: str  # such as iPhone16,1
    ios_version: str
    problem: str | None  # why it cannot be used, and the remedy


def run(action: str, *arguments: str | Path, timeout: float = TRANSFER_SECONDS) -> None:
    """Run devicectl. `action` names what failed, if it does."""
    done = run_tool([xcode.xcrun(), "devicectl", *arguments], timeout)
    if done.returncode:
        raise xcode.explain(action, as_text(done.stdout + done.stderr))


def list_phones() -> list[ListedPhone]:
    """List the iPhones and iPads in reach. devicectl also lists watches, simulators, and all that were ever paired."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "devices.json")
        run("Listing the iPhones", "list", "devices", "--json-output", listing, timeout=ANSWER_SECONDS)
        devices = json.loads(listing.read_bytes())["result"]["devices"]
    return [phone for device in devices if (phone := _parse(device))]


def _parse(device: dict[str, Any]) -> ListedPhone | None:
    """Xcode 27 moves each field under `properties`, and deprecates the three objects that held them."""

    def field(path: str, path_before_xcode_27: str) -> Any:
        return _lookup(device, f"properties.{path}") or _lookup(device, path_before_xcode_27) or ""

    def hardware(name: str) -> str:
        return field(f"hardware.{name}", f"hardwareProperties.{name}")

    is_phone = hardware("platform") == "iOS" and hardware("reality") != "simulated" and hardware("udid")
    if not is_phone or field("connection.state", "connectionProperties.tunnelState") == "unavailable":
        return None
    version = field("software.osVersionNumber.stringValue", "deviceProperties.osVersionNumber")
    problem = None
    if field("connection.pairingState", "connectionProperties.pairingState") != "paired":
        problem = "It is not paired with this Mac. Unlock it, and choose Trust."
    # The status is a string, or since Xcode 27 the one key of an object.
    elif "disabled" in field("state.developerModeStatus", "deviceProperties.developerModeStatus"):
        problem = xcode.REMEDIES["Developer Mode"]
    elif version and [int(part) for part in re.findall(r"\d+", version)] < MIN_IOS:
        problem = "It needs iOS 17.4 or later. Update it."
    product_type = hardware("productType") or "iPhone"
    return ListedPhone(hardware("udid"), hardware("marketingName") or product_type, product_type, version, problem)


def _lookup(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
