"""Android's own account of its battery and heat."""

import re
from dataclasses import replace

from ..runtime.devices.protocol import Condition

DUMPSYS_COMMAND = "dumpsys battery; dumpsys thermalservice"
THERMAL_STATES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")
UNKNOWN, CPU = -1, 0
# CPU, GPU, battery, skin, NPU, TPU and the whole chip. Types 6 to 8 are volts, amperes and per cent.
TEMPERATURE_TYPES = {CPU, 1, 2, 3, 9, 10, 13}
NOT_TEMPERATURES = re.compile(r"^socd?$|bcl|[iv]bat|ocp", re.IGNORECASE)  # the battery's charge, current and voltage


def add_dumpsys(condition: Condition, output: str) -> Condition:
    """Fill in the temperature, thermal status and battery from the output of `DUMPSYS_COMMAND`.

    Android 9 and earlier have no thermal service, and some phones' has no sensors. Only the battery's is then read.
    """
    battery = {key: int(value) for key, value in re.findall(r"^  (level|scale|temperature): (-?\d+)$", output, re.M)}
    chargers = re.findall(r"^  \w+ powered: (true|false)$", output, re.MULTILINE)
    status = re.search(r"^Thermal Status: ([0-6])$", output, re.MULTILINE)
    temperatures = _temperatures(output.partition("from HAL:")[2])  # the cached list before that can be hours old
    temperatures += [battery["temperature"] / 10] if "temperature" in battery else []
    return replace(
        condition,
        temperature_c=max((value for value in temperatures if 0 < value < 150), default=None),
        thermal_state=THERMAL_STATES[int(status[1])] if status else None,
        throttling=status[1] != "0" if status else None,
        battery_percent=100 * battery["level"] / (battery.get("scale") or 100) if "level" in battery else None,
        charging="true" in chargers if chargers else None,
    )


def _temperatures(listing: str) -> list[float]:
    """Sensors of unknown type count only on a phone that gives its CPU no type, since they can be anything."""
    readings = re.findall(r"\bTemperature\{mValue=(\d+\.\d+), mType=(-?\d+), mName=([^,\n]*)", listing)
    types = TEMPERATURE_TYPES if any(int(kind) == CPU for _, kind, _ in readings) else TEMPERATURE_TYPES | {UNKNOWN}
    return [
        float(value)
        for value, kind, name in readings
        if int(kind) in types and not (int(kind) == UNKNOWN and NOT_TEMPERATURES.search(name))
    ]
