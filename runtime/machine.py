"""The computer that a figure was measured on."""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    device: str
    chip: str
    system: str


def this_machine() -> Machine:
    return Machine("host", _processor(), f"{platform.system()} {platform.release()} {platform.machine()}")


def _processor() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    if platform.system() == "Linux":
        fields = dict(re.findall(r"^([\w ]+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        if "model name" in fields and "cpu family" in fields:  # a virtual machine's name alone can be vague
            return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return platform.processor() or platform.machine()
