"""Stand-ins for the tools that need hardware. Their output has the real tools' form; its values are invented."""

import json
import sys
from pathlib import Path

from burstport.runtime.devices import native, protocol
from burstport.runtime.runners import cache_folder

GETPROP = """\
[ro.board.platform]: [pineapple]
[ro.build.id]: [AP3A.240905.015]
[ro.build.version.release]: [15]
[ro.build.version.sdk]: [35]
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


def since_xcode_27(device):
    """The same entry once the deprecated objects are gone."""
    connection, state = device["connectionProperties"], device["deviceProperties"]
    properties = {
        "connection": {"pairingState": connection["pairingState"], "state": connection["tunnelState"]},
        "hardware": device["hardwareProperties"],
        "software": {"osVersionNumber": {"stringValue": state["osVersionNumber"]}},
        "state": {"name": state["name"], "developerModeStatus": {state["developerModeStatus"]: {}}},
    }
    return {"properties": properties}


def write_xcrun(folder, devices, *, fails=None, app=None, xcode="16.4"):
    """`app` is the command that plays the app, and `fails` maps a word of a command to the error that it prints."""
    devices = list(map(since_xcode_27, devices)) if float(xcode) >= 27 else devices
    settings = {"devices": devices, "fails": fails or {}, "app": app, "xcode": xcode, "folder": str(folder)}
    (folder / "container/Documents").mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("xcrun_stand_in.py").read_text()
    write_tool(folder / "xcrun", f"{source}\nmain(json.loads({json.dumps(settings)!r}))", f"{sys.executable} -S")


def write_runner(platform, flags=(), **tools):
    """An empty file in place of a built C++ runner."""
    folder = native.runner_folder(platform)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / native.PROGRAM).touch()
    native.RunnerBuild(protocol.VERSION, list(flags), tools).save(folder)
    return folder


def write_benchmark_model(platform, before=""):
    """In place of LiteRT's tool. Returns the path of a file that gets the arguments of each launch.

    It runs the shell line `before`, and prints results as the tool's source does. The mean grows by 1 ms a launch.
    """
    path = cache_folder() / "tools" / platform / "benchmark_model"
    path.parent.mkdir(parents=True, exist_ok=True)
    record = path.with_name("arguments")
    record.write_text("")
    script = f"""{before}
echo "$@" >>'{record}'
[ -s "${{1#--graph=}}" ] || exit 1
echo 'INFO: STARTING!'
cat >&2 <<END
INFO: [benchmark_litert_model.h:85]\x20
========== BENCHMARK RESULTS ==========
INFO: [benchmark_litert_model.h:90] Model initialization: 45.32 ms
INFO: [benchmark_litert_model.h:91] Warmup (first):       120.45 ms
INFO: [benchmark_litert_model.h:93] Warmup (avg):         98.76 ms (2 runs)
INFO: [benchmark_litert_model.h:95] Inference (avg):      $((80 + $(wc -l <'{record}'))).25 ms (3 runs)
INFO: [benchmark_litert_model.h:99] Inference (min):      72.10 ms
INFO: [benchmark_litert_model.h:101] Inference (max):      92.45 ms
INFO: [benchmark_litert_model.h:103] Inference (std):      3.21
INFO: [benchmark_litert_model.h:111] Throughput:           12.45 MB/s
INFO: [benchmark_litert_model.h:120]\x20
Memory Usage:
INFO: [benchmark_litert_model.h:121] Init footprint:       25.60 MB
INFO: [benchmark_litert_model.h:123] Overall footprint:    32.50 MB
INFO: [benchmark_litert_model.h:130] Peak memory usage not available. (peak_mem_mb <= 0)
INFO: [benchmark_litert_model.h:134] ======================================
END"""
    write_tool(path, script)
    return record
