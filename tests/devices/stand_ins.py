"""Stand-ins for the tools that need hardware. Their output has the real tools' form; its values are invented."""

import json
import sys

GETPROP = """\
[ro.board.platform]: [pineapple]
[ro.build.id]: [AP3A.240905.015]
[ro.build.version.release]: [15]
[ro.product.cpu.abi]: [x86_64]
[ro.product.manufacturer]: [Stand-in]
[ro.product.model]: [Phone 1]
[ro.product.name]: []
[ro.soc.manufacturer]: [QTI]
[ro.soc.model]: [SM8650]
"""
BATTERY = """\
Current Battery Service state:
  AC powered: false
  USB powered: true
  Wireless powered: false
  Max charging current: 500000
  status: 2
  health: 2
  present: true
  level: 85
  scale: 100
  voltage: 4212
  temperature: 291
  technology: Li-ion
"""
ORIN_NX = (
    "01-02-2027 10:00:00 RAM 2123/15389MB (lfb 2x4MB) SWAP 0/7694MB (cached 0MB) CPU [12%@1420,off] GR3D_FREQ 30% "
    "cpu@45.5C VDD_IN 8000mW/7615mW VDD_CPU_GPU_CV 1200mW/1200mW VDD_SOC 2000mW/2000mW"
)
AGX_ORIN = (
    "RAM 2448/30536MB (lfb 2x4MB) CPU [1%@729] GR3D_FREQ 0%@[305,305] VDD_GPU_SOC 3000mW/2389mW/3100mW "
    "VDD_CPU_CV 500mW/397mW/600mW VIN_SYS_5V0 2500mW/2015mW/2600mW VDDQ_VDD2_1V8AO 302mW/302mW/302mW"
)
THOR = "RAM 1456/125772MB (lfb 9x4MB) VDD_GPU 5517mW VDD_CPU_SOC_MSS 7484mW VIN_SYS_5V0 6309mW VIN 28000mW"
NVPMODEL = "NV Power Mode: 25W\n3\n"
UDID, TEAM = "00008130-000A11223344556E", "ABCDE12345"


def thermal_service(status=0, cpu=38.5):
    return f"""\
IsStatusOverride: false
Thermal Status: {status}
Cached temperatures:
\tTemperature{{mValue=71.0, mType=0, mName=CPU0, mStatus=0}}
HAL Ready: true
Current temperatures from HAL:
\tTemperature{{mValue={cpu}, mType=0, mName=CPU0, mStatus=0}}
\tTemperature{{mValue=85.0, mType=8, mName=socd, mStatus=0}}
\tTemperature{{mValue=31.2, mType=3, mName=skin, mStatus={status}}}
Current cooling devices from HAL:
\tCoolingDevice{{mValue=0, mType=2, mName=cpufreq-cpu0}}
Temperature static thresholds from HAL:
\tTemperatureThreshold{{mType=3, mName=skin, mHotThrottlingThresholds=[NaN, 39.0, 43.0, 45.0, 47.0, 52.0, 55.0]}}
"""


def iphone(udid=UDID, pairing="paired", tunnel="disconnected", mode="enabled", system="18.6", **hardware):
    """One entry of `devicectl list devices --json-output`."""
    model = {"marketingName": "iPhone 15 Pro", "productType": "iPhone16,1", "platform": "iOS", "reality": "physical"}
    return {
        "connectionProperties": {"pairingState": pairing, "tunnelState": tunnel},
        "deviceProperties": {"name": "Ann's iPhone", "developerModeStatus": mode, "osVersionNumber": system},
        "hardwareProperties": {"udid": udid, **model, **hardware},
    }


def write_tool(path, script, interpreter="/bin/sh"):
    path.write_text(f"#!{interpreter}\n{script}\n")
    path.chmod(0o755)


def write_xcrun(folder, devices, *, fails=None, app=None):
    """`app` is the command that plays the app, and `fails` maps a word of a command to the error that it prints."""
    settings = {"devices": devices, "fails": fails or {}, "app": app, "container": str(folder / "container")}
    write_tool(folder / "xcrun", f"SETTINGS = {json.dumps(settings)!r}\n{_XCRUN}", f"{sys.executable} -S")


_XCRUN = """
import json, shutil, subprocess, sys
from pathlib import Path

settings, words = json.loads(SETTINGS), sys.argv[1:]
container = Path(settings["container"])
option = lambda name: words[words.index(name) + 1]
for word, error in settings["fails"].items():
    if word in words:
        sys.exit(error)
if words[:3] == ["devicectl", "list", "devices"]:
    Path(option("--json-output")).write_text(json.dumps({"result": {"devices": settings["devices"]}}))
elif words[0] == "xcodebuild":
    assert Path(option("-project"), "project.pbxproj").is_file()
    Path(option("-derivedDataPath"), "Build/Products/Release-iphoneos/BurstportBench.app").mkdir(0o777, True, True)
elif words[:4] == ["devicectl", "device", "install", "app"]:
    assert Path(words[-1]).is_dir()
elif words[:3] == ["devicectl", "device", "copy"]:
    source, destination = Path(option("--source")), Path(option("--destination"))
    source, destination = (source, container / destination) if words[3] == "to" else (container / source, destination)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, destination)
elif words[:5] == ["devicectl", "device", "process", "launch", "--console"]:
    print(f"Launched application with {words[-2]} bundle identifier.", flush=True)
    status = subprocess.call([*settings["app"], container / "Documents/job", words[-1]])
    killed, exited = f"App terminated due to signal {-status}.", f"The app terminated with the exit code {status}."
    print(killed if status < 0 else exited)
else:
    sys.exit(f"The stand-in does not know {words}")
"""
