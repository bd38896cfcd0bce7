"""Android's own account of its battery and heat."""

import re
from dataclasses import replace

from ..runtime.devices.protocol import Condition

DUMPSYS_COMMAND = "dumpsys battery; dumpsys thermalservice"
THERMAL_STATES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")
# CPU, GPU, battery, skin, NPU, TPU and the whole chip. Types 6 to 8 are volts, amperes and per cent.
TEMPERATURE_TYPES = {0, 1, 2, 3, 9, 10, 13}


def add_dumpsys(condition: Condition, output: str) -> Condition:
    """Android 9 and earlier have no thermal service, and some phones' has no sensors. The battery's is then used."""
    battery = {key: int(value) for key, value in re.findall(r"^  (level|scale|temperature): (-?\d+)$", output, re.M)}
    chargers = re.findall(r"^  \w+ powered: (true|false)$", output, re.MULTILINE)
    status = re.search(r"^Thermal Status: ([0-6])$", output, re.MULTILINE)
    # The list of cached temperatures, which comes first, can be hours old.
    readings = re.findall(r"\bTemperature\{mValue=(\d+\.\d+), mType=(\d+)", output.partition("from HAL:")[2])
    temperatures = [float(value) for value, kind in readings if int(kind) in TEMPERATURE_TYPES]
    temperatures += [battery["temperature"] / 10] if "temperature" in battery else []
    return replace(
        condition,
        temperature_c=max((value for value in temperatures if 0 < value < 150), default=None),
        thermal_state=THERMAL_STATES[int(status[1])] if status else None,
        throttling=status[1] != "0" if status else None,
        battery_percent=100 * battery["level"] / (battery.get("scale") or 100) if "level" in battery else None,
        charging="true" in chargers if chargers else None,
    )
