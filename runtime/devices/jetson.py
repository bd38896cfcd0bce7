"""A Jetson's power mode and energy, from nvpmodel and tegrastats. Both are only read."""

import re
from dataclasses import dataclass
from statistics import fmean

from .protocol import TIMING_BEGINS, TIMING_ENDS, Reply

POWER_MODE_COMMAND = "PATH=$PATH:/usr/sbin nvpmodel -q 2>/dev/null"
MIN_SAMPLES = 5
# Rails that together feed the module. Any others lie inside these, and would be counted twice.
SUPPLIES = (
    ("VDD_IN",),  # Orin Nano and Orin NX
    ("VIN",),  # Thor
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
)


@dataclass(frozen=True)
class Energy:
    """What the whole module drew during the timed runs, its idle power included."""

    watts: float
    millijoules_per_run: float
    rails: list[str]
    samples: int


def with_tegrastats(command: str) -> str:
    """Run tegrastats beside `command`. They share one output, so the runner's markers delimit the timed samples."""
    return f"tegrastats --interval 100 2>/dev/null & meter=$!; {command}; code=$?; kill $meter 2>/dev/null; exit $code"


def power_mode(output: str) -> str | None:
    found = re.search(r"NV Power Mode: *(.+)", output)
    return found[1].strip() if found else None


def energy(output: str, reply: Reply) -> Energy | None:
    timed = output.partition(TIMING_BEGINS)[2].partition(TIMING_ENDS)[0]
    # Each rail is "NAME NOWmW/AVERAGEmW". The first sample may be from before the runs.
    samples = [dict(re.findall(r"(\w+) (\d+)mW", line)) for line in timed.splitlines() if "RAM " in line][1:]
    for rails in SUPPLIES:
        totals = [sum(int(sample[rail]) for rail in rails) for sample in samples if set(rails) <= set(sample)]
        if len(totals) >= MIN_SAMPLES and reply.runs_ms:
            milliwatts, seconds = fmean(totals), reply.timing_ended - reply.timing_began
            return Energy(milliwatts / 1000, milliwatts * seconds / len(reply.runs_ms), list(rails), len(totals))
    return None
