"""A stand-in for xcrun, with the faults that users of the real devicectl report. See `stand_ins.write_xcrun`."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

LOST_APP = (
    "ERROR: The process identifier of the launched application could not be determined. It may have already "
    "terminated. (com.apple.dt.CoreDeviceError error 10004 (0x2714))"
)
words = sys.argv[1:]


def option(name):
    return words[words.index(name) + 1]


def main(settings):
    folder = Path(settings["folder"])
    for word, error in settings["fails"].items():
        if word in words:
            sys.exit(error)
    if words == ["xcodebuild", "-version"]:
        print(f"Xcode {settings['xcode']}\nBuild version 16F6")
    elif words[0] == "xcodebuild":
        assert Path(option("-project"), "project.pbxproj").is_file()
        Path(option("-derivedDataPath"), "Build/Products/Release-iphoneos/BurstportBench.app").mkdir(0o777, True, True)
    elif words[:3] == ["devicectl", "list", "devices"]:
        Path(option("--json-output")).write_text(json.dumps({"result": {"devices": settings["devices"]}}))
    elif words[:4] == ["devicectl", "device", "install", "app"]:
        assert Path(words[-1]).is_dir()
    elif words[:3] == ["devicectl", "device", "copy"]:
        copy(folder / "container")
    elif words[:5] == ["devicectl", "device", "process", "launch", "--console"]:
        if float(settings["xcode"]) < 16:
            sys.exit("Error: Unknown option '--console'")
        launch(settings["app"], folder)
    else:
        sys.exit(f"The stand-in does not know {words}")


def copy(container):
    """What it creates is its own user's, with mode 0755. So an app that runs as another cannot empty those folders."""
    source, destination = Path(option("--source")), Path(option("--destination"))
    source, destination = (source, container / destination) if words[3] == "to" else (container / source, destination)
    os.umask(0o022)
    destination.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, destination)


def launch(app, folder):
    """The app has a session of its own, since it lives on the phone and outlasts devicectl."""
    running = folder / "app.pid"
    if "--terminate-existing" in words and running.exists():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(running.read_text()), signal.SIGKILL)
    started = time.monotonic()
    command = [*app, folder / "container/Documents/current", words[-1]]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    running.write_text(str(process.pid))
    print(f"Launched application with {words[-2]} bundle identifier.", flush=True)
    for line in process.stdout:
        print(line.decode().rstrip("\n"), end="\r\n", flush=True)  # the console is a terminal
    status = process.wait()
    running.unlink(missing_ok=True)
    if time.monotonic() - started < 1:
        sys.exit(LOST_APP)
    if status < 0 and status != -signal.SIGABRT:
        print(f"App terminated due to signal {-status}.")
    else:
        print(f"The app terminated with the exit code {max(status, 0)}.")
