"""Building and signing the app, and saying what Xcode's errors mean."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from burstport.errors import BurstportError

from ..runtime.devices.device import ANSWER_SECONDS
from ..runtime.devices.tools import as_text, find_tool, last_line, run_tool
from ..runtime.runners import cache_folder

APP = "BurstportBench"
SOURCE = Path(__file__).parent
PARTS = ("App", "BenchKit", f"{APP}.xcodeproj")
MIN_XCODE = 16  # the first whose devicectl has --console
XCODE_REMEDY = f"An iPhone can be driven only from a Mac with Xcode {MIN_XCODE} or later."
BUILD_SECONDS = 1800

# The first sign that is found decides, so causes come before their symptoms.
REMEDIES = {
    "unable to find utility|requires Xcode|invalid active developer path": (
        "Install Xcode, and choose it with `sudo xcode-select -s /Applications/Xcode.app`."
    ),
    "Xcode(/iOS)? (and Apple SDKs )?license": "Accept Xcode's licence with `sudo xcodebuild -license`.",
    "No Accounts?\\b|Unable to log in with account": (
        "Xcode is not signed in to this team. Add your Apple ID in Xcode > Settings > Accounts, and check "
        "BURSTPORT_APPLE_TEAM."
    ),
    "PLA Update available": "Accept the new Program License Agreement in your Apple developer account.",
    "errSecInternalComponent|User interaction is not allowed": (
        "The signing key is in a locked keychain. Unlock it with `security unlock-keychain`."
    ),
    "No signing certificate|no (valid )?signing identit": (
        "This Mac has no signing certificate. Make an Apple Development one in Xcode > Settings > Accounts."
    ),
    "maximum number of (installed )?apps|maximum App ID limit": (
        "A free Apple account allows only a few apps. Delete one that you installed from Xcode, or wait a week."
    ),
    "isn.t registered in your developer account|doesn.t include the currently selected device|has no devices": (
        "The iPhone is not registered with the team. Have the team's admin add its UDID, or use your personal team."
    ),
    "No profiles for|requires a provisioning profile|requires a development team": (
        "Xcode could not make a provisioning profile. Check that BURSTPORT_APPLE_TEAM is a team of your Apple ID."
    ),
    "Developer Mode": "Turn on Developer Mode in the iPhone's Settings > Privacy & Security.",
    "explicitly trusted": "On the iPhone, trust your certificate in Settings > General > VPN & Device Management.",
    "could not be, unlocked|device is locked|passcode protected": "Unlock the iPhone, and keep it unlocked.",
    "No space left|not enough (free )?(space|storage)|Insufficient storage": "The disk is full. Free some space.",
    "Could not resolve package dependencies": "The first build fetches ExecuTorch's Swift package. Check the network.",
    "unable to locate a device|device disconnected|connection (was|to the device was) (invalidated|interrupted)": (
        "The connection was lost. Check the cable, and try again. Anything left on the iPhone is removed then."
    ),
}


def explain(action: str, output: str) -> BurstportError:
    """Make an error from the output of xcodebuild or devicectl, with a remedy where one is known."""
    remedy = next((text for sign, text in REMEDIES.items() if re.search(sign, output, re.IGNORECASE)), "")
    errors = re.findall(r"\berror: *(.+)", output, re.IGNORECASE)
    return BurstportError(f"{action} failed: {last_line(errors[0] if errors else output)}. {remedy}".strip())


def xcrun() -> str:
    return find_tool("xcrun", XCODE_REMEDY)


def find_version() -> str:
    """Return Xcode's version, and refuse one that is too old."""
    done = run_tool([xcrun(), "xcodebuild", "-version"], ANSWER_SECONDS)
    output = as_text(done.stdout + done.stderr)
    if not (found := re.search(r"^Xcode ((\d+)\S*)", output, re.MULTILINE)):
        raise explain("Finding Xcode", output)
    if int(found[2]) < MIN_XCODE:
        raise BurstportError(f"This Mac has Xcode {found[1]}. {XCODE_REMEDY} Update it.")
    return found[1]


def find_team() -> str:
    team = os.environ.get("BURSTPORT_APPLE_TEAM", "").strip().upper()
    if not re.fullmatch("[A-Z0-9]{10}", team):
        raise BurstportError(
            "An iPhone runs only signed apps. Set BURSTPORT_APPLE_TEAM to your ten-character team ID, which is the "
            "Organizational Unit of your Apple Development certificate in Keychain Access. A free account will do."
        )
    return team


def app_identifier(team: str) -> str:
    """The app's bundle identifier. It holds the team, since no two teams can register the same one."""
    return f"dev.burstport.bench.{team}"


def build_app(team: str, udid: str) -> Path:
    """Build a copy of the project, since Xcode writes into it. A later build redoes only what has changed."""
    sources = sorted(path for part in PARTS for path in (SOURCE / part).rglob("*") if _is_source(path))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    work = cache_folder() / "build" / f"ios-{digest}"
    for path in sources:
        copy = work / path.relative_to(SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    command: list[str | Path] = [xcrun(), "xcodebuild", "-project", work / PARTS[-1]]
    command += ["-scheme", APP, "-configuration", "Release", "-destination", f"platform=iOS,id={udid}"]
    command += ["-derivedDataPath", work / "derived"]
    command += ["-allowProvisioningUpdates", "-allowProvisioningDeviceRegistration"]
    command += [f"DEVELOPMENT_TEAM={team}", f"BURSTPORT_APP_IDENTIFIER={app_identifier(team)}", "build"]
    done = run_tool(command, BUILD_SECONDS)
    (work / "build.log").write_bytes(done.stdout + done.stderr)
    if done.returncode:
        raise BurstportError(
            f"{explain('Building the app', as_text(done.stdout + done.stderr))} The whole log is {work / 'build.log'}."
        )
    return work / "derived" / "Build" / "Products" / "Release-iphoneos" / f"{APP}.app"


def _is_source(path: Path) -> bool:
    return path.suffix in (".swift", ".pbxproj") and not any(p.startswith(".") for p in path.relative_to(SOURCE).parts)
