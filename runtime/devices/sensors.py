"""Temperature, clocks and battery, as Linux and Android show them under /sys, and what they say of throttling."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from .protocol import Condition

GPU_NODES = ("*.gpu", "gpu-gpc-*", "*kgsl-3d0", "*.mali")  # Orin, Thor, Adreno and Mali
CLOCK_FILES = (
    *(f"/sys/devices/system/cpu/cpu[0-9]*/cpufreq/{name}" for name in ("scaling_cur_freq", "scaling_max_freq")),
    *(f"/sys/class/devfreq/{node}/{name}" for node in GPU_NODES for name in ("cur_freq", "max_freq")),
)
SENSOR_FILES = (
    *CLOCK_FILES,
    *(f"/sys/class/thermal/thermal_zone*/{name}" for name in ("type", "temp")),
    *(f"/sys/class/thermal/cooling_device*/{name}" for name in ("type", "cur_state")),
    *(f"/sys/class/power_supply/BAT*/{name}" for name in ("capacity", "status")),
)
COOL_C, MIN_FALL_C, COOLING_STEP_SECONDS = 42.0, 0.5, 5.0


def shell_command(patterns: Sequence[str]) -> str:
    """A command that prints `path:value` for each file that exists and can be read."""
    return f"grep -s . {' '.join(patterns)} /dev/null"


def read_here() -> Condition:
    lines = []
    for path in (path for pattern in SENSOR_FILES for path in Path("/").glob(pattern[1:])):
        with suppress(OSError, TypeError):  # how a sensor that is switched off fails
            lines.append(f"{path}:{path.read_text().strip()}")
    return parse("\n".join(lines))


def parse(listing: str) -> Condition:
    """Read the `path:value` lines of `shell_command`."""
    folders: dict[str, dict[str, str]] = {}
    for folder, name, value in re.findall(r"^(/sys/[^:\n]+)/(\w+):(.+)$", listing, re.MULTILINE):
        folders.setdefault(folder, {})[name] = value.strip()

    def numbers(name: str, of_type: str = "") -> list[int]:
        matching = [files for files in folders.values() if re.search(of_type, files.get("type", ""), re.IGNORECASE)]
        return [int(files[name]) for files in matching if files.get(name, "").isdecimal()]

    # A Jetson's power chip reports a constant, not a temperature.
    temperatures = [value / 1000 for value in numbers("temp", "^(?!.*pmic)") if 0 < value < 150_000]
    throttlers = numbers("cur_state", "cpufreq|devfreq|processor")  # not fans, which slow nothing
    clocks, limits, charge = numbers("scaling_cur_freq"), numbers("scaling_max_freq"), numbers("capacity")
    gpu_clocks, gpu_limits = numbers("cur_freq"), numbers("max_freq")  # in Hz, where the CPU's are in kHz
    supply = [files["status"] for files in folders.values() if "status" in files]
    return Condition(
        temperature_c=max(temperatures, default=None),
        throttling=any(throttlers) if throttlers else None,
        clock_mhz=max(clocks) / 1000 if clocks else None,
        clock_limit_mhz=fmean(limits) / 1000 if limits else None,
        battery_percent=charge[0] if charge else None,
        charging=supply[0] != "Discharging" if supply else None,
        gpu_clock_mhz=max(gpu_clocks) / 1e6 if gpu_clocks else None,
        gpu_clock_limit_mhz=max(gpu_limits) / 1e6 if gpu_limits else None,
    )


def wait_to_cool(read: Callable[[], Condition], max_seconds: float, say: Callable[[str], object]) -> Condition:
    """Wait until the device neither throttles nor is still cooling down, and return its condition then.

    No one temperature will do as the goal: a Jetson idles at one that a phone reaches only under load.
    """
    now, earlier = read(), None
    for _ in range(int(max_seconds / COOLING_STEP_SECONDS)):
        heat = now.temperature_c or 0
        if not now.throttling and (heat <= COOL_C or (earlier is not None and earlier - heat < MIN_FALL_C)):
            break
        say(f"Waiting for the device to cool{f' from {heat:.0f} °C' if heat else ''}")
        time.sleep(COOLING_STEP_SECONDS)
        now, earlier = read(), heat
    return now


def was_throttled(conditions: Sequence[Condition]) -> bool:
    """Whether the system reported throttling, or lowered the CPU's or the GPU's clock ceiling."""

    def fell(readings: list[float | None]) -> bool:
        limits = [limit for limit in readings if limit]
        return any(limit < 0.98 * limits[0] for limit in limits)

    return (
        any(condition.throttling for condition in conditions)
        or fell([condition.clock_limit_mhz for condition in conditions])
        or fell([condition.gpu_clock_limit_mhz for condition in conditions])
    )
